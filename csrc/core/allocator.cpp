#include "core/allocator.h"

#include <pthread.h>

#include <bit>
#include <cstdlib>
#include <mutex>

#include "core/arena.h"
#include "core/error.h"
#include "core/system_memory.h"

namespace pydl {
namespace {

constexpr size_t kAlignment = 64, kPage = 4096;
constexpr size_t kLarge = size_t{256} << 10;  // larger blocks come from the arena
constexpr size_t kSlack = size_t{64} << 20;
constexpr size_t kCacheLimit = size_t{2} << 30;
constexpr size_t kLargest = size_t{1} << 46;
constexpr size_t kAskEvery = size_t{32} << 20;  // asking the system costs far less than touching this much

// Under AddressSanitizer each block has exactly its size and is never used again, so that no overrun is hidden.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCaching = false;
#else
constexpr bool kCaching = true;
#endif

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

size_t block_size(size_t bytes) {
  if (!kCaching) return bytes;
  return bytes > kLarge ? round_up(bytes, Arena::kGranule) : size_of(class_of(bytes));
}

struct FreeBlock {
  FreeBlock* next;
};

std::mutex mutex;
FreeBlock* free_blocks[kClasses];
Arena& arena = *new Arena;  // never destroyed: tensors may outlive static objects
size_t live, peak, small_cached;
size_t unasked;  // taken from the system since it last had room
const bool overcommit = std::getenv("PYDL_OVERCOMMIT");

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

// Whether `size` more bytes could be touched without the process being killed.
bool has_room(size_t size) {
  if (overcommit || (unasked += size) < kAskEvery) return true;
  const SystemMemory system = system_memory("");
  // The system counts a block as available until it is touched, so the total is checked too.
  const bool fits = size + kAskEvery <= static_cast<size_t>(system.available) &&
                    live + cached() + size <= static_cast<size_t>(system.total);
  unasked = fits ? 0 : unasked - size;
  return fits;
}

void* fresh_block(size_t size) {
  if (!has_room(size)) return nullptr;
  if (kCaching && size > kLarge) return arena.grow(size);
  // Neighbours would start 64 bytes apart within their pages, which can make a loop from one to the other four times
  // slower: its loads are mistaken for those of the stores just before them.
  const size_t alignment = size >= 4 * kPage ? kPage : kAlignment;
  void* data;
  return posix_memalign(&data, alignment, size) == 0 ? data : nullptr;
}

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
  if (!kCaching) {
    std::free(data);
  } else if (size > kLarge) {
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
