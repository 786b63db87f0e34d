// Checking probabilities, and drawing by them.
#include "kernels/choice.h"

#include "cpu/first_fault.h"
#include "cpu/simd/vec.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {

template <>
void Backend::run(const Context& context, const CheckRange& check) {
  const real* x = static_cast<const real*>(check.x);
  const Vec low(check.low), high(check.high);
  FirstFault fault;
  parallel_ranges(check.count, kLine, 0.05 * static_cast<double>(check.count), [&](int64_t begin, int64_t end) {
    Mask outside = Mask::first(0);
    for_vectors(end - begin, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      const Vec value = Vec::load(x + begin + i, n);
      outside = outside | (~((value >= low) & (value <= high)) & Mask::first(n));
    });
    for (int64_t i = begin; any(outside) && i < end; ++i)
      if (!(x[i] >= low[0] && x[i] <= high[0])) return fault.report(i, __builtin_bit_cast(int64_t, double{x[i]}));
  });
  fault.raise_if_any(context.op, check.fault, check.limit);
}

template <>
void Backend::run(const Context& context, const Choose& job) {
  const int64_t stretches = job.stretches();
  const Scratch scratch(context, job.rows * stretches * sizeof(double));
  double* totals = scratch.as<double>();
  FirstFault fault;
  const Nanoseconds per_row = 3 + 0.2 * static_cast<double>(job.count), per_sample = 20;
  parallel_ranges(job.rows, 1, per_row * static_cast<double>(job.rows), [=, &fault](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double total = 0;
      for (int64_t s = 0; s < stretches; ++s) totals[row * stretches + s] = total += job.weight_of<real>(row, s);
      if (!(total > 0)) fault.report(row, 0);
    }
  });
  fault.raise_if_any(context.op, Fault::TooFewWeights, 1);
  const int64_t keys = job.rows * job.samples;
  parallel_ranges(keys, 8, per_sample * static_cast<double>(keys), [=](int64_t begin, int64_t end) {
    constexpr int kWidth = 8;
    for (int64_t i = begin, row = begin / job.samples; i < end; ++row) {
      const int64_t last = lesser(end, (row + 1) * job.samples);
      for (; i + kWidth <= last; i += kWidth) job.place<real, kWidth>(row, totals + row * stretches, i);
      for (; i < last; ++i) job.place<real, 1>(row, totals + row * stretches, i);
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
