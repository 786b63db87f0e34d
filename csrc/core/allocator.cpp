#include "core/allocator.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <mutex>

#include "core/error.h"

namespace pydl {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMapped = size_t{256} << 10;  // from here on, blocks come straight from the system
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSlack = size_t{64} << 20;
constexpr size_t kCacheLimit = size_t{2} << 30;
constexpr size_t kLargest = size_t{1} << 46;
constexpr int kClasses = 4 * 42;

// Sizes are multiples of 64 bytes, with four classes to each doubling.
int class_of(size_t bytes) {
  const size_t units = (bytes - 1) / kAlignment;
  if (units < 4) return static_cast<int>(units);
  const int shift = static_cast<int>(std::bit_width(units)) - 3;
  return 4 * shift + static_cast<int>(units >> shift);
}

size_t size_of(int size_class) {
  if (size_class < 4) return (size_class + 1) * kAlignment;
  return (size_t{5} + size_class % 4) * kAlignment << (size_class / 4 - 1);
}

void* system_allocate(size_t bytes) {
  if (bytes < kMapped) return std::aligned_alloc(kAlignment, bytes);
  // Huge pages need an aligned address, so map one more and give back both ends.
  const size_t extra = bytes >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, bytes + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!extra) return mapped;
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* data = static_cast<char*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(data + bytes, extra - head);
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

void system_release(void* data, size_t bytes) {
  if (bytes < kMapped)
    std::free(data);
  else
    munmap(data, bytes);
}

struct FreeBlock {
  FreeBlock* next;
};

std::mutex mutex;
FreeBlock* free_blocks[kClasses];
HostMemory memory;

// A child of fork() must not inherit the mutex from a thread that it does not have.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

void* pop(int size_class) {
  FreeBlock* block = free_blocks[size_class];
  if (block) {
    free_blocks[size_class] = block->next;
    memory.cached -= size_of(size_class);
  }
  return block;
}

void trim_cache(size_t limit) {
  for (int size_class = kClasses - 1; size_class >= 0 && memory.cached > limit; --size_class)
    while (memory.cached > limit && free_blocks[size_class]) system_release(pop(size_class), size_of(size_class));
}

}  // namespace

void* host_allocate(size_t bytes) {
  PYDL_CHECK(Memory, bytes <= kLargest, "out of memory: cannot allocate ", bytes, " bytes");
  const int size_class = class_of(bytes);
  const size_t size = size_of(size_class);
  const std::lock_guard lock(mutex);
  const size_t live = memory.live + size, peak = std::max(memory.peak, live);
  void* data = pop(size_class);
  if (!data) {
    // Sizes that no longer recur must not pile up: the total stays within 1.5 times the peak need.
    trim_cache(peak + peak / 2 + kSlack - live);
    data = system_allocate(size);
  }
  if (!data) {
    trim_cache(0);
    data = system_allocate(size);
  }
  PYDL_CHECK(Memory, data, "out of memory: cannot allocate ", bytes, " bytes");
  memory.live = live;
  memory.peak = peak;
  return data;
}

void host_release(void* data, size_t bytes) noexcept {
  const int size_class = class_of(bytes);
  const size_t size = size_of(size_class);
  const std::lock_guard lock(mutex);
  memory.live -= size;
  memory.cached += size;
  free_blocks[size_class] = new (data) FreeBlock{free_blocks[size_class]};
  if (memory.cached > kCacheLimit) trim_cache(kCacheLimit);
}

HostMemory host_memory() {
  const std::lock_guard lock(mutex);
  return memory;
}

void empty_host_cache() {
  const std::lock_guard lock(mutex);
  trim_cache(0);
}

}  // namespace pydl
