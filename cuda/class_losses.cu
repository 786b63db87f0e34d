// The losses that pick one of several classes, and connectionist temporal classification.
#include "cuda/arrival.cuh"
#include "cuda/fault.cuh"
#include "cuda/items.cuh"
#include "kernels/class_losses.h"
#include "kernels/ctc.h"

namespace pydl::cuda {
namespace {

struct Sums {
  double loss, weight;
};

struct LabelJob {
  LabelLoss loss;
  FaultReporter faults;
  int span;    // the threads that share a sample: one, or a warp
  Sums* sums;  // of each block
  unsigned* arrivals;
};

// The last block to finish adds up those of all, in a fixed order.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    label_loss_kernel(const __grid_constant__ Awaited<LabelJob> given) {
  const LabelJob& job = given.get();
  const LabelLoss& loss = job.loss;
  const Samples& samples = loss.samples;
  const bool leads = threadIdx.x % job.span == 0;
  const int64_t first = (blockIdx.x * kThreads + threadIdx.x) / job.span, step = gridDim.x * kThreads / job.span;
  Sums sums{};
  samples.each(first, samples.count, step, [&](int64_t sample, int64_t at) {
    const int64_t label = samples.labels[sample];
    const bool ignored = samples.is_ignored(label), counts = !ignored && samples.has(label);
    if (!ignored && !counts) job.faults.report(Fault::Label, label, samples.classes);
    const float* own = static_cast<const float*>(loss.scores) + at;
    const float weight = counts ? samples.weight<float>(label) : 0;
    float value = 0;
    if (counts && loss.power)
      value = weight * (Team::sum(loss.hinges<float>(own, label, Team::member(), kWarpSize)) / samples.classes);
    else if (counts)
      value = -weight * own[label * samples.class_stride];
    if (!leads) return;
    sums.loss += value, sums.weight += loss.power ? 1 : weight;
    if (loss.losses) static_cast<float*>(loss.losses)[sample] = value;
  });
  if (loss.losses) return;
  const auto add = [](Sums a, Sums b) { return Sums{a.loss + b.loss, a.weight + b.weight}; };
  sums = combine_group(sums, 1, kThreads, add);
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) job.sums[blockIdx.x] = sums;
    if (!block_arrives_last(job.arrivals, gridDim.x)) return;
    sums = {};
    for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads) sums = add(sums, job.sums[block]);
    sums = combine_group(sums, 1, kThreads, add);
  }
  if (threadIdx.x == 0) loss.finish<float>(sums.loss, sums.weight);
}

// A warp for each piece, or a thread for each if they are single elements.
struct SoftJob : SoftLoss {
  __device__ __forceinline__ float term(int64_t i) const {
    return formula::soft_loss(static_cast<const float*>(logs)[i], static_cast<const float*>(shares)[i]);
  }
  __device__ __forceinline__ void operator()(int64_t i) const { static_cast<float*>(out)[i] = term(i); }

  template <class T>
  __device__ __forceinline__ void work(int64_t item, Team team) const {
    T sum = 0;
#pragma unroll 4
    for (int64_t i = item * length + team.member(); i < lesser((item + 1) * length, count); i += kWarpSize)
      sum += term(i);
    sum = team.sum(sum);
    if (team.member() == 0) static_cast<T*>(out)[item] = sum;
  }
};

struct FloatRun {
  using Real = float;
  using Value = float;
  static constexpr int kWidth = 1;

  PYDL_INLINE static float load(const float* from) { return *from; }
  PYDL_INLINE static void store(float* to, float value) { *to = value; }
  PYDL_INLINE static float lane(float value) { return value; }
};

struct CheckedCtc : Ctc {
  FaultReporter faults;

  template <class Run>
  __device__ __forceinline__ void work(int64_t sequence, Team team) const {
    sequences.check(sequence, team, [&](int64_t label) { faults.report(Fault::Label, label, sequences.classes); });
    Ctc::work<Run>(sequence, team);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const LabelLoss& loss) {
  const int span = loss.power ? kWarpSize : 1;
  const int64_t blocks = lesser(ceil_div(loss.samples.count * span, kThreads), resident_threads(context) / kThreads);
  const Scratch sums(context, blocks * sizeof(Sums));
  launch(context, label_loss_kernel, blocks, kThreads, 0,
         LabelJob{loss, FaultReporter(context), span, sums.as<Sums>(), arrival_counters(context)});
}

template <>
void Backend::run(const Context& context, const PickedLossBackward& backward) {
  run_items<float>(context, backward);
}

template <>
void Backend::run(const Context& context, const SoftLoss& soft) {
  soft.length == 1 ? launch_each(context, soft.count, SoftJob{soft}) : run_items<float>(context, SoftJob{soft});
}

template <>
void Backend::run(const Context& context, const Ctc& ctc) {
  run_items<FloatRun>(context, CheckedCtc{ctc, FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const CtcBackward& backward) {
  run_items<FloatRun>(context, backward);
}

}  // namespace pydl::cuda
