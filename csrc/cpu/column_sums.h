// What the normalisation kernels share.
#pragma once

#include "cpu/fold.h"

namespace pydl::cpu::PYDL_COPY {

PYDL_INLINE const real* reals(const void* data) { return static_cast<const real*>(data); }
PYDL_INLINE real* reals(void* data) { return static_cast<real*>(data); }

PYDL_INLINE Nanoseconds cost_of_pass(int64_t elements) { return static_cast<double>(elements) * (0.05 + 0.8 / kLanes); }

// Two sums for each column. Every part of the rows has totals of its own, and they are added in order.
class ColumnSums {
 public:
  ColumnSums(const Context& context, int64_t rows, int64_t width, Nanoseconds cost)
      : rows_(rows),
        size_(2 * ceil_div(width, kLanes)),
        parts_(parts_for(ceil_div(rows, 4 * kRowsAtOnce), cost)),
        cost_(cost),
        totals_(context, parts_ * size_ * sizeof(ExactTotal)) {}

  // Calls body(totals, begin, end) for each part of the rows.
  template <class Body>
  void compute(const Body& body) {
    ExactTotal* all = totals_.as<ExactTotal>();
    parallel_tasks(parts_, cost_, threads_for(cost_), [&](int64_t part, int) {
      for (int64_t i = 0; i < size_; ++i) all[part * size_ + i] = ExactTotal::empty();
      body(all + part * size_, rows_ * part / parts_, rows_ * (part + 1) / parts_);
    });
    for (int64_t part = 1; part < parts_; ++part)
      for (int64_t i = 0; i < size_; ++i) all[i].add(all[part * size_ + i].value());
    for (int64_t i = 0; i < size_; ++i) all[i].high = all[i].value();
  }

  real at(int which, uint64_t column) const {
    return totals_.as<ExactTotal>()[column / kLanes * 2 + which].high[column % kLanes];
  }

 private:
  int64_t rows_, size_, parts_;
  Nanoseconds cost_;
  Scratch totals_;
};

}  // namespace pydl::cpu::PYDL_COPY
