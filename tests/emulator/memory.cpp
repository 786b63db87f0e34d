// Device memory is mapped without access rights. The pages that a kernel or a copy needs are opened for that long.
#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "arena.h"

namespace emulator {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

void require(bool success, const char* call) {
  if (success) return;
  std::perror(call);
  std::abort();
}

void protect(char* address, size_t bytes, int rights) { require(mprotect(address, bytes, rights) == 0, "mprotect"); }

char* map(size_t bytes, int rights) {
  void* address = mmap(nullptr, bytes, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, "mmap");
  return static_cast<char*>(address);
}

Arena map_arena() {
  char* base = map(kArenaBytes, PROT_NONE);
  protect(base, kSharedArenaBytes, kReadWrite);
  return {base, static_cast<uint8_t*>(reserve(kArenaBytes / kGranuleBytes)),
          static_cast<Page*>(reserve(kArenaBytes / kPageBytes * sizeof(Page)))};
}

size_t whole_pages(size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

void set_pages(size_t offset, size_t bytes, Page page) {
  std::fill_n(arena.pages + offset / kPageBytes, bytes / kPageBytes, page);
}

// Blocks by start, with their sizes. Never destroyed: the interpreter frees tensors while it exits.
auto& device_blocks = *new std::map<size_t, size_t>;
auto& pinned_blocks = *new std::map<const char*, size_t>;
size_t used[kDevices];
size_t first_open = kArenaBytes, end_open = 0;  // the pages between them hold all that are open

}  // namespace

const Arena arena = map_arena();

void* reserve(size_t bytes) { return map(bytes, kReadWrite); }

char* map_stack(size_t bytes) {
  char* stack = map(kPageBytes + bytes, PROT_NONE) + kPageBytes;
  protect(stack, bytes, kReadWrite);
  return stack;
}

void* allocate_device(int device, size_t bytes) {
  if (bytes > kDeviceBytes - used[device]) return nullptr;
  const size_t size = whole_pages(bytes);
  size_t offset = kSharedArenaBytes + kPageBytes;
  for (const auto& [start, length] : device_blocks) {
    if (offset + size + kPageBytes <= start) break;
    offset = start + length + kPageBytes;
  }
  if (offset + size + kPageBytes > kArenaBytes) return nullptr;
  device_blocks[offset] = size;
  used[device] += size;
  set_pages(offset, size, {static_cast<signed char>(device + 1), false});
  char* block = arena.base + offset;
  set_bounds(block, bytes, size);
  open_device_memory(block, bytes);
  std::memset(block, kFreshByte, bytes);
  close_device_memory();
  return block;
}

bool free_device(void* block) {
  const auto found = device_blocks.find(arena.offset(block));
  if (found == device_blocks.end()) return false;
  const auto [offset, size] = *found;
  device_blocks.erase(found);
  used[device_of(block)] -= size;
  set_pages(offset, size, {});
  set_bounds(block, 0, size);
  madvise(block, size, MADV_DONTNEED);
  return true;
}

size_t device_bytes_used(int device) { return used[device]; }

int device_of(const void* address) {
  const size_t offset = arena.offset(address);
  return offset < kArenaBytes ? arena.pages[offset / kPageBytes].owner - 1 : -1;
}

void* allocate_pinned(size_t bytes) {
  char* block = static_cast<char*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  if (!block) return nullptr;
  pinned_blocks[block] = bytes;
  return std::memset(block, kFreshByte, bytes);
}

bool free_pinned(void* block) {
  if (!pinned_blocks.erase(static_cast<char*>(block))) return false;
  std::free(block);
  return true;
}

bool is_pinned(const void* address, size_t bytes) {
  const char* start = static_cast<const char*>(address);
  auto block = pinned_blocks.upper_bound(start);
  if (block == pinned_blocks.begin()) return false;
  --block;
  return start + bytes <= block->first + block->second;
}

char* shared_memory(int slot) { return arena.base + slot * kSharedSlotBytes; }

bool is_shared(const void* address) { return arena.offset(address) < kSharedArenaBytes; }

void set_bounds(void* block, size_t bytes, size_t capacity) {
  uint8_t* bounds = arena.bounds + arena.offset(block) / kGranuleBytes;
  const size_t whole = bytes / kGranuleBytes;
  std::memset(bounds, kGranuleBytes, whole);
  std::memset(bounds + whole, 0, (capacity + kGranuleBytes - 1) / kGranuleBytes - whole);
  if (bytes % kGranuleBytes) bounds[whole] = bytes % kGranuleBytes;
}

bool in_bounds(const void* address, size_t bytes) {
  const size_t offset = arena.offset(address), last = offset + bytes - 1;
  if (offset >= kArenaBytes || last >= kArenaBytes) return false;
  for (size_t granule = offset / kGranuleBytes; granule < last / kGranuleBytes; ++granule)
    if (arena.bounds[granule] != kGranuleBytes) return false;
  return last % kGranuleBytes < arena.bounds[last / kGranuleBytes];
}

void open_device_memory(const void* address, size_t bytes) {
  if (device_of(address) < 0) return;
  const size_t first = arena.offset(address) / kPageBytes * kPageBytes;
  const size_t end = whole_pages(arena.offset(address) + bytes);
  protect(arena.base + first, end - first, kReadWrite);
  for (size_t offset = first; offset < end; offset += kPageBytes) arena.pages[offset / kPageBytes].open = true;
  first_open = std::min(first_open, first);
  end_open = std::max(end_open, end);
}

void close_device_memory() {
  if (first_open >= end_open) return;
  protect(arena.base + first_open, end_open - first_open, PROT_NONE);
  for (size_t offset = first_open; offset < end_open; offset += kPageBytes)
    arena.pages[offset / kPageBytes].open = false;
  first_open = kArenaBytes;
  end_open = 0;
}

}  // namespace emulator
