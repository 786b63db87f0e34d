// Evenly spaced values, and powers of them.
#include "kernels/spaced.h"

#include "cpu/generic/backend.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {

template <>
void Backend::run(const Context&, const Spaced& job) {
  constexpr int kStretch = 256;
  // Within a stretch, a power is the first one times a ratio. Only float32 hides the error of that.
  const bool by_ratios = job.powers && job.dtype == DType::Float32 &&
                         (std::abs(job.start) + std::abs(job.end)) * std::abs(std::log(job.base)) < 600;
  double ratios[kStretch];
  if (by_ratios) {
    const double ratio = std::pow(job.base, job.span / job.steps);
    for (int i = 0; i < lesser(kStretch, job.count); ++i) ratios[i] = i ? ratios[i - 1] * ratio : 1;
  }
  const Nanoseconds cost = (job.powers && !by_ratios ? 10 : 0.3) * static_cast<double>(job.count);
  parallel_ranges(job.count, kStretch, cost, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin; start < end; start += kStretch) {
      const auto count = static_cast<int>(lesser(kStretch, end - start));
      double buffer[kStretch], *values = buffer;
      if (by_ratios) {
        vectorised([=, ratios = +ratios, first = std::pow(job.base, job.value(start))] {
          for (int i = 0; i < count; ++i) values[i] = first * ratios[i];
        });
      } else {
        vectorised([=, first = static_cast<double>(start)] {
          for (int i = 0; i < count; ++i) values[i] = job.inner_value(first + i);
        });
        values[count - 1] = job.value(start + count - 1);
        for (int i = 0; job.powers && i < count; ++i) values[i] = std::pow(job.base, values[i]);
      }
      with_type(job.dtype, [&]<class T>(T) {
        vectorised([=, out = static_cast<T*>(job.out) + start] {
          for (int i = 0; i < count; ++i) out[i] = formula::convert<T>(values[i]);
        });
      });
    }
  });
}

}  // namespace pydl::cpu::generic
