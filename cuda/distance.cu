// Distances and their gradients, as reductions. Sums run in double, where no square overflows.
#include "cuda/items.cuh"
#include "cuda/reduce.cuh"
#include "kernels/distance.h"

namespace pydl::cuda {
namespace {

// A lane is a pair of points, and its positions are their coordinates.
struct DistanceReducer {
  static constexpr int kLoads = 2;
  using State = double;
  Distances job;
  float p;

  template <int>
  struct Reader {
    const float *a, *b;
    float offset, p;

    __device__ Reader(const DistanceReducer& reducer, int64_t outer, int64_t)
        : offset(static_cast<float>(reducer.job.offset)), p(reducer.p) {
      const Distances::Pair pair = reducer.job.pair(outer);
      a = static_cast<const float*>(reducer.job.a) + pair.of_a * reducer.job.depth;
      b = static_cast<const float*>(reducer.job.b) + pair.of_b * reducer.job.depth;
    }
    __device__ float load(int64_t, int64_t i) const { return fabsf(a[i] - b[i] + offset); }
    __device__ State state(float gap, int, int64_t) const {
      if (p == 2) return State{gap} * gap;
      if (p == 1 || p == INFINITY) return gap;
      return p == 0 ? gap != 0 : powf(gap, p);
    }
  };

  __device__ State identity() const { return 0; }
  __device__ State combine(State a, State b) const { return p != INFINITY ? a + b : a > b || a != a ? a : b; }
  __device__ void finish(int64_t lane, State total) const {
    const auto result = static_cast<float>(p == 2 ? sqrt(total) : total);
    static_cast<float*>(job.out)[lane] = p == 0 || p == 1 || p == 2 || p == INFINITY ? result : powf(result, 1 / p);
  }
};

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
  launch_reduction<1>(context, {job.pairs(), job.depth, 1}, DistanceReducer{job, static_cast<float>(job.p)});
}

template <>
void Backend::run(const Context& context, const DistancesFromProducts& job) {
  run_items<float>(context, job);
}

}  // namespace pydl::cuda
