#include "core/allocator.h"

#include <pthread.h>

#include <bit>
#include <cstdlib>
#include <mutex>

#include "core/arena.h"
#include "core/error.h"

namespace pydl {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kLarge = size_t{256} << 10;  // larger blocks come from the arena
constexpr size_t kSlack = size_t{64} << 20;
constexpr size_t kCacheLimit = size_t{2} << 30;
constexpr size_t kLargest = size_t{1} << 46;

// Small sizes are multiples of 64 bytes, with four classes to each doubling.
constexpr int class_of(size_t bytes) {
  const size_t units = (bytes - 1) / kAlignment;
  if (units < 4) return static_cast<int>(units);
  const int shift = static_cast<int>(std::bit_width(units)) - 3;
  return 4 * shift + static_cast<int>(units >> shift);
}

size_t size_of(int size_class) {
  if (size_class < 4) return (size_class + 1) * kAlignment;
  return (size_t{5} + size_class % 4) * kAlignment << (size_class / 4 - 1);
}

constexpr int kClasses = class_of(kLarge) + 1;

size_t block_size(size_t bytes) { return bytes > kLarge ? round_up(bytes, Arena::kGranule) : size_of(class_of(bytes)); }

struct FreeBlock {
  FreeBlock* next;
};

std::mutex mutex;
FreeBlock* free_blocks[kClasses];
Arena& arena = *new Arena;  // never destroyed: tensors may outlive static objects
size_t live, peak, small_cached;

// A child of fork() must not inherit the mutex from a thread that it does not have.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

size_t cached() { return small_cached + arena.cached(); }

void* pop(int size_class) {
  FreeBlock* block = free_blocks[size_class];
  if (block) {
    free_blocks[size_class] = block->next;
    small_cached -= size_of(size_class);
  }
  return block;
}

void trim_cache(size_t limit) {
  for (int size_class = kClasses - 1; size_class >= 0 && cached() > limit; --size_class)
    while (cached() > limit && free_blocks[size_class]) std::free(pop(size_class));
  if (cached() > limit) arena.shrink(cached() - limit);
}

void* fresh_block(size_t size) { return size > kLarge ? arena.grow(size) : std::aligned_alloc(kAlignment, size); }

}  // namespace

void* host_allocate(size_t bytes) {
  PYDL_CHECK(Memory, bytes <= kLargest, "out of memory: cannot allocate ", bytes, " bytes");
  const size_t size = block_size(bytes);
  const std::lock_guard lock(mutex);
  const size_t need = std::max(peak, live + size);
  void* data = size > kLarge ? arena.reuse(size) : pop(class_of(bytes));
  if (!data) {
    // Blocks that no longer fit must not pile up: the total stays within 1.5 times the peak need.
    trim_cache(need + need / 2 + kSlack - (live + size));
    data = fresh_block(size);
  }
  if (!data) {
    trim_cache(0);
    data = fresh_block(size);
  }
  PYDL_CHECK(Memory, data, "out of memory: cannot allocate ", bytes, " bytes");
  live += size;
  peak = need;
  return data;
}

void host_release(void* data, size_t bytes) noexcept {
  const size_t size = block_size(bytes);
  const std::lock_guard lock(mutex);
  live -= size;
  if (size > kLarge) {
    arena.release(data, size);
  } else {
    FreeBlock*& first = free_blocks[class_of(bytes)];
    first = new (data) FreeBlock{first};
    small_cached += size;
  }
  if (cached() > kCacheLimit) trim_cache(kCacheLimit);
}

HostMemory host_memory() {
  const std::lock_guard lock(mutex);
  return {live, cached(), peak};
}

void empty_host_cache() {
  const std::lock_guard lock(mutex);
  trim_cache(0);
}

}  // namespace pydl
