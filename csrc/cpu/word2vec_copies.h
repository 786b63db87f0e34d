// A thread's own copies of the commonest rows of a table. Fetching a row that a core on another die wrote last takes
// longer than training on it, and most rows that a thread meets are those of common words.
#pragma once

#include "cpu/word2vec_tile.h"

namespace pydl::cpu::PYDL_COPY {

// The table as one thread sees it. A copy is merged into the table after every so many uses.
class OwnRows {
 public:
  // For the first `count` rows.
  PYDL_INLINE OwnRows(const RowTable& table, int64_t count, int threads, int32_t uses_per_merge, Carver& carver)
      : table_(table),
        count_(count),
        copies_(carver.take<real>(count * table.width)),
        origins_(carver.take<real>(count * table.width)),
        bases_{static_cast<real*>(table.data), copies_},
        uses_(carver.take<int32_t>(count + 1)),
        due_(carver.take<int32_t>(count)),
        uses_per_merge_(uses_per_merge),
        // Each thread corrects a row's main error by itself, so their changes must add up to less than twice that.
        weight_(real(1.5) / static_cast<real>(threads)) {}

  PYDL_INLINE void start() const {
    __builtin_memcpy(copies_, table_.data, count_ * table_.width * sizeof(real));
    __builtin_memcpy(origins_, copies_, count_ * table_.width * sizeof(real));
    __builtin_memset(uses_, 0, (count_ + 1) * sizeof *uses_);
  }
  PYDL_INLINE void finish(int64_t begin, int64_t end) const {
    for (int64_t id = begin; id < end; ++id) merge(id);
  }

  // Whether a row is copied cannot be predicted, so these two do not branch on it.
  PYDL_INLINE real* row(int64_t id) const { return bases_[id < count_] + id * table_.width; }

  PYDL_INLINE void count_use(int32_t id) {
    if ((uses_[lesser(id, count_)] += id < count_) == uses_per_merge_) due_[due_count_++] = id;
  }

  PYDL_INLINE void merge_due() {
    constexpr int64_t kAhead = 3;
    for (int64_t i = -kAhead; i < due_count_; ++i) {
      if (i + kAhead < due_count_)
        for (int64_t at = due_[i + kAhead] * table_.width, end = at + table_.width; at < end; at += kLine)
          prefetch_line(static_cast<real*>(table_.data) + at), prefetch_line(origins_ + at);
      if (i >= 0) merge(due_[i]), uses_[due_[i]] = 0;
    }
    due_count_ = 0;
  }

 private:
  PYDL_INLINE void merge(int64_t id) const {
    real* shared = static_cast<real*>(table_.data);
    for (int64_t at = id * table_.width, end = at + table_.width; at < end; at += kLanes) {
      const Vec merged = fma(Vec(weight_), Vec::load(copies_ + at) - Vec::load(origins_ + at), Vec::load(shared + at));
      merged.store(shared + at), merged.store(copies_ + at), merged.store(origins_ + at);
    }
  }

  RowTable table_;
  int64_t count_;
  real *copies_, *origins_;  // [count, width]: now, and after the last merge
  real* bases_[2];
  int32_t *uses_, *due_;  // the last of `uses_` stands for all other rows, and stays 0
  int64_t due_count_ = 0;
  int32_t uses_per_merge_;
  real weight_;
};

}  // namespace pydl::cpu::PYDL_COPY
