// Checking probabilities, and drawing by them: a thread sums each stretch of weights, a scan runs over those sums, and
// a thread searches for each sample.
#include "cuda/fault.cuh"
#include "cuda/scan.cuh"
#include "cuda/threads.cuh"
#include "kernels/choice.h"

namespace pydl::cuda {
namespace {

struct CheckBody {
  const float* x;
  float low, high;
  Fault fault;
  int64_t limit;
  FaultReporter reporter;

  __device__ void operator()(int64_t i) const {
    if (x[i] >= low && x[i] <= high) return;
    const double value = x[i];
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    reporter.report(fault, bits, limit);
  }
};

struct StretchBody {
  Choose job;
  double* sums;

  __device__ void operator()(int64_t i) const {
    sums[i] = job.weight_of<float>(i / job.stretches(), i % job.stretches());
  }
};

struct SampleBody {
  Choose job;
  const double* totals;
  FaultReporter reporter;

  __device__ void operator()(int64_t i) const {
    const int64_t row = i / job.samples;
    const double* own = totals + row * job.stretches();
    if (!(own[job.stretches() - 1] > 0)) reporter.report(Fault::TooFewWeights, 0, 1);
    job.place<float, 1>(row, own, i);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const CheckRange& check) {
  launch_each(context, check.count,
              CheckBody{static_cast<const float*>(check.x), static_cast<float>(check.low),
                        static_cast<float>(check.high), check.fault, check.limit, FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const Choose& job) {
  const int64_t count = job.rows * job.stretches();
  const Scratch sums(context, count * sizeof(double)), totals(context, count * sizeof(double));
  launch_each(context, count, StretchBody{job, sums.as<double>()});
  scan(context, false, DType::Float64, sums.as<void>(), DType::Float64, totals.as<void>(),
       {job.rows, job.stretches(), 1});
  launch_each(context, job.rows * job.samples, SampleBody{job, totals.as<double>(), FaultReporter(context)});
}

}  // namespace pydl::cuda
