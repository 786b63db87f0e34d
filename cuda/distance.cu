// Distances. A group of neighbouring threads takes a pair of points, and sums in double, where no square overflows.
#include "cuda/items.cuh"
#include "cuda/reduce.cuh"
#include "kernels/distance.h"

namespace pydl::cuda {
namespace {

__global__ void __launch_bounds__(kThreads)
    distances_kernel(const __grid_constant__ Awaited<Distances> given, int span) {
  const Distances& job = given.get();
  const int64_t index = thread_index() >> (__ffs(span) - 1);
  const int member = threadIdx.x & (span - 1);
  const auto p = static_cast<float>(job.p);
  const auto combine = [p](double a, double b) { return p != INFINITY ? a + b : a > b || a != a ? a : b; };
  // Threads past the end repeat the last pair, because whole warps exchange their totals.
  const Distances::Pair pair = job.pair(lesser(index, job.pairs() - 1));
  const float* a = static_cast<const float*>(job.a) + pair.of_a * job.depth;
  const float* b = static_cast<const float*>(job.b) + pair.of_b * job.depth;
  double total = 0;
  for (int64_t i = member; i < job.depth; i += span) {
    const float gap = fabsf(a[i] - b[i]);
    double term = gap;
    if (p == 2)
      term *= term;
    else if (p == 0)
      term = gap != 0;
    else if (p != 1 && p != INFINITY)
      term = powf(gap, p);
    total = combine(total, term);
  }
  for (int mask = 1; mask < span; mask *= 2) total = combine(total, exchange(total, mask));
  if (member > 0 || index >= job.pairs()) return;
  auto result = static_cast<float>(p == 2 ? sqrt(total) : total);
  if (p != 0 && p != 1 && p != 2 && p != INFINITY) result = powf(result, 1 / p);
  static_cast<float*>(job.out)[index] = result;
}

// A lane is one coordinate of a point, and its positions are the other points.
struct GradientReducer {
  static constexpr int kLoads = 1;
  using State = double;
  DistanceGradient job;
  WideDivisor by_rows;

  template <int>
  struct Reader {
    const DistanceGradient& job;
    int64_t batch, own;
    float coordinate;
    const float* others;

    __device__ Reader(const GradientReducer& reducer, int64_t outer, int64_t column)
        : job(reducer.job), batch(outer), own(reducer.by_rows.peel(batch)) {
      coordinate = static_cast<const float*>(job.own_points())[outer * job.forward.depth + column];
      others = static_cast<const float*>(job.other_points()) + batch * job.others() * job.forward.depth + column;
    }
    __device__ float load(int64_t, int64_t other) const {
      const int64_t at = job.place(batch, own, other);
      if (at < 0) return 0;
      const float gap = coordinate - others[other * job.forward.depth];
      return static_cast<const float*>(job.grad)[at] *
             formula::norm_slope(gap, static_cast<const float*>(job.forward.out)[at],
                                 static_cast<float>(job.forward.p));
    }
    __device__ State state(float pull, int, int64_t) const { return pull; }
  };

  __device__ State identity() const { return 0; }
  __device__ State combine(State a, State b) const { return a + b; }
  __device__ void finish(int64_t lane, State total) const {
    static_cast<float*>(job.out)[lane] = static_cast<float>(total);
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const DistanceGradient& job) {
  launch_reduction<1>(context, {job.forward.batch * job.rows(), job.others(), job.forward.depth},
                      GradientReducer{job, WideDivisor(job.rows())});
}

template <>
void Backend::run(const Context& context, const Distances& job) {
  constexpr int kShare = 8;  // coordinates that make a thread worth its start
  const int span = power_of_two(job.depth / kShare, kWarpSize);
  launch(context, distances_kernel, blocks_for(context, job.pairs(), kThreads / span), kThreads, 0, job, span);
}

template <>
void Backend::run(const Context& context, const DistancesFromProducts& job) {
  run_items<float>(context, job);
}

}  // namespace pydl::cuda
