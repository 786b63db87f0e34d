#include "core/arena.h"

#include <sys/mman.h>

#include <algorithm>

namespace pydl {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kReservation = size_t{256} << 20;

}  // namespace

void Arena::add_free(char* start, size_t bytes) {
  if (!bytes) return;
  by_address_.emplace(start, bytes);
  by_size_.emplace(bytes, start);
  cached_ += bytes;
}

void Arena::remove_free(char* start, size_t bytes) {
  by_address_.erase(start);
  by_size_.erase({bytes, start});
  cached_ -= bytes;
}

void* Arena::reuse(size_t bytes) {
  const auto found = by_size_.lower_bound({bytes, nullptr});
  if (found == by_size_.end()) return nullptr;
  const auto [size, start] = *found;
  remove_free(start, size);
  add_free(start + bytes, size - bytes);
  return start;
}

bool Arena::reserve(size_t bytes) {
  // Huge pages need an aligned address, so map one more and give back both ends.
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  if (untouched_bytes_) munmap(untouched_, untouched_bytes_);
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  untouched_ = static_cast<char*>(mapped) + head;
  untouched_bytes_ = bytes;
  if (head) munmap(mapped, head);
  munmap(untouched_ + bytes, kHugePage - head);
#ifdef MADV_HUGEPAGE
  madvise(untouched_, bytes, MADV_HUGEPAGE);
#endif
  return true;
}

void* Arena::grow(size_t bytes) {
  size_t kept = 0;  // a free block that ends where the new pages begin becomes the start of this one
  if (auto last = by_address_.lower_bound(untouched_); last != by_address_.begin()) {
    --last;
    if (last->first + last->second == untouched_) kept = last->second;
  }
  if (bytes - kept > untouched_bytes_) {
    if (!reserve(std::max(bytes, kReservation)) && !reserve(bytes)) return nullptr;
    kept = 0;
  }
  char* start = untouched_ - kept;
  if (kept) remove_free(start, kept);
  untouched_ += bytes - kept;
  untouched_bytes_ -= bytes - kept;
  return start;
}

void Arena::release(void* data, size_t bytes) {
  char* start = static_cast<char*>(data);
  if (const auto next = by_address_.find(start + bytes); next != by_address_.end()) {
    bytes += next->second;
    remove_free(next->first, next->second);
  }
  if (auto previous = by_address_.lower_bound(start); previous != by_address_.begin()) {
    const auto [before, size] = *--previous;
    if (before + size == start) {
      remove_free(before, size);
      start = before;
      bytes += size;
    }
  }
  add_free(start, bytes);
}

void Arena::shrink(size_t bytes) {
  // The smallest blocks are the least likely to be of use again.
  for (size_t left = round_up(std::min(bytes, cached_), kGranule); left > 0;) {
    const auto [size, start] = *by_size_.begin();
    const size_t cut = std::min(size, left);
    remove_free(start, size);
    add_free(start + cut, size - cut);
    munmap(start, cut);
    left -= cut;
  }
}

}  // namespace pydl
