// Large blocks of host memory, cut from one growing stretch of pages. Neighbouring free blocks merge, so the pages
// that held one layer's activations can serve another's of any size, without new page faults.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "core/compiler.h"

namespace pydl {

// Not thread-safe. All sizes are multiples of kGranule.
class Arena {
 public:
  static constexpr size_t kGranule = size_t{64} << 10;  // the largest page size of the systems supported

  // The smallest free block that is large enough, or null.
  void* reuse(size_t bytes);
  // For when reuse() found nothing: a block with new pages, or null if the system has none.
  void* grow(size_t bytes);
  void release(void* data, size_t bytes);
  // Returns at least `bytes` of free blocks to the system, or all of them.
  void shrink(size_t bytes);

  size_t cached() const { return cached_; }

 private:
  void add_free(char* start, size_t bytes);
  void remove_free(char* start, size_t bytes);
  bool reserve(size_t bytes);

  std::map<char*, size_t> by_address_;
  std::set<std::pair<size_t, char*>> by_size_;
  size_t cached_ = 0;
  char* untouched_ = nullptr;  // mapped, but never used, and so without pages
  size_t untouched_bytes_ = 0;
};

}  // namespace pydl
