// Distances, for a vector's worth of pairs at a time. A vector holds coordinates of one point, or for Euclidean
// distances in few dimensions one coordinate of several.
#include "kernels/distance.h"

#include "cpu/exports.h"
#include "cpu/fold_rows.h"
#include "cpu/items.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// |v| to the power p, with 0 for 0. It is too long to repeat in every unrolled loop.
__attribute__((noinline)) Vec raised(Vec v, real p) {
  return p == 0 ? select(v != Vec(0), Vec(1), Vec(0)) : pow(abs(v), Vec(p));
}

Vec distances(const real* const* a, const real* const* b, int64_t count, int64_t depth, real p, real offset) {
  const auto gap = [&](int64_t r, int64_t i, int64_t n)
                       PYDL_LAMBDA { return Vec::load(a[r] + i, n) - Vec::load(b[r] + i, n) + Vec(offset); };
  const auto magnitude = [&](auto... place) PYDL_LAMBDA { return abs(gap(place...)); };
  if (p == 2) return norm_rows(count, depth, gap);
  if (p == 1) return fold_rows<Sum>(count, depth, magnitude);
  if (p == INFINITY) return fold_rows<MaxOrNan>(count, depth, magnitude);
  const Vec total = fold_rows<Sum>(count, depth, [&](auto... place) PYDL_LAMBDA { return raised(gap(place...), p); });
  return p == 0 ? total : raised(total, 1 / p);
}

// The squared distances of `point` from the kLanes points that are the columns of `others` [depth, pitch].
PYDL_INLINE Vec squares_to_columns(const real* point, const real* others, int64_t depth, int64_t pitch) {
  Vec totals[4] = {Vec(0), Vec(0), Vec(0), Vec(0)};
  const auto add = [&](int64_t i, int k) PYDL_LAMBDA {
    const Vec gap = Vec::load(others + i * pitch) - Vec(point[i]);
    totals[k] = fma(gap, gap, totals[k]);
  };
  int64_t i = 0;
  for (; i + 4 <= depth; i += 4)
    for (int k = 0; k < 4; ++k) add(i + k, k);
  for (; i < depth; ++i) add(i, 0);
  return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

__attribute__((noinline)) Vec slope(Vec gap, real distance, real p) {
  return formula::norm_slope(gap, Vec(distance), p);
}

constexpr int64_t kBlock = 64;

// Adds to `out` the pulls of `count` <= kBlock points on `own`.
void add_pulls(real* out, const real* own, const real* others, int64_t count, int64_t depth, const real* grads,
               const real* distances, real p) {
  alignas(Vec) real weights[kBlock];
  bool weighs = p == 2;  // unless a distance is so small that its weight overflows
  for_vectors(count, [&](int64_t j, int64_t n) PYDL_LAMBDA {
    const Vec distance = Vec::load(distances + j, n);
    const Vec weight = select(distance == Vec(0), Vec(0), Vec::load(grads + j, n) / distance);
    weight.store(weights + j);
    weighs &= !any(abs(weight) == Vec(INFINITY));
  });
  for_vectors(depth, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    const Vec point = Vec::load(own + i, n);
    const auto gap = [&](int64_t j) PYDL_LAMBDA { return point - Vec::load(others + j * depth + i, n); };
    Vec totals[4] = {Vec(0), Vec(0), Vec(0), Vec(0)};
    int64_t j = 0;
    for (; weighs && j + 4 <= count; j += 4)
      for (int k = 0; k < 4; ++k) totals[k] = fma(gap(j + k), Vec(weights[j + k]), totals[k]);
#pragma GCC unroll 1
    for (; j < count; ++j)
      totals[0] += weighs ? gap(j) * Vec(weights[j]) : slope(gap(j), distances[j], p) * Vec(grads[j]);
    (Vec::load(out + i, n) + ((totals[0] + totals[1]) + (totals[2] + totals[3]))).store(out + i, n);
  });
}

Nanoseconds cost_of_pair(const Distances& job) {
  const bool plain = job.p == 0 || job.p == 1 || job.p == 2 || job.p == INFINITY;
  return 1 + static_cast<double>(ceil_div(job.depth, kLanes)) * (plain ? 0.4 : 15);
}

}  // namespace

template <>
void Backend::run(const Context& context, const Distances& given) {
  const bool by_columns = given.p == 2 && given.offset == 0 && given.depth <= 64 && given.m >= 4 && given.n >= 8;
  const int64_t points = given.batch * given.n, pitch = round_up(points, 2 * kLanes) + kLanes;
  const Scratch scratch(context, by_columns ? given.depth * pitch * sizeof(real) : 0);
  real* columns = scratch.as<real>();
  if (by_columns) {
    transpose_tile({given.b, columns, given.depth, pitch, points, given.depth});
    for (int64_t i = 0; i < given.depth; ++i) Vec(0).store(columns + i * pitch + points);
  }
  const Nanoseconds cost = cost_of_pair(given) * static_cast<double>(given.pairs()) / (by_columns ? 2 : 1);
  parallel_ranges(given.pairs(), given.depth > 64 ? 1 : kLanes, cost, [&](int64_t begin, int64_t end) {
    const Distances job = given;
    Distances::Pair at = job.pair(begin);
    int64_t a_end = (at.of_a / job.m + 1) * job.m, b_end = a_end / job.m * job.n;  // of the batch
    const auto advance = [&](int64_t pairs) PYDL_LAMBDA {
      if ((at.of_b += pairs) < b_end) return;
      if (++at.of_a == a_end) a_end += job.m, b_end += job.n;
      at.of_b = job.triangle ? at.of_a + 1 : b_end - job.n;
    };
    const auto point = [&](const void* all, int64_t row)
                           PYDL_LAMBDA { return static_cast<const real*>(all) + row * job.depth; };
    for (int64_t count; begin < end; begin += count) {
      real* out = static_cast<real*>(job.out) + begin;
      count = lesser(kLanes, end - begin);
      if (by_columns) {
        count = lesser(count, b_end - at.of_b);
        const Vec squares = squares_to_columns(point(job.a, at.of_a), columns + at.of_b, job.depth, pitch);
        if (!any((norm_scale(squares) != Vec(1)) & Mask::first(count))) {
          sqrt(squares).store(out, count);
          advance(count);
          continue;
        }
      }
      const real *a[kLanes], *b[kLanes];
#pragma GCC unroll 1
      for (int64_t r = 0; r < count; ++r, advance(1)) a[r] = point(job.a, at.of_a), b[r] = point(job.b, at.of_b);
      distances(a, b, count, job.depth, static_cast<real>(job.p), static_cast<real>(job.offset)).store(out, count);
    }
  });
}

template <>
void Backend::run(const Context&, const DistanceGradient& given) {
  const int64_t rows = given.rows(), others = given.others(), all = given.forward.batch * rows;
  parallel_ranges(all, 1, cost_of_pair(given.forward) * static_cast<double>(all * others),
                  [&](int64_t begin, int64_t end) {
                    const DistanceGradient job = given;
                    const int64_t depth = job.forward.depth;
                    for (int64_t row = begin; row < end; ++row) {
                      const int64_t batch = row / rows, own = row % rows;
                      real* out = static_cast<real*>(job.out) + row * depth;
                      for_vectors(depth, [&](int64_t i, int64_t n) PYDL_LAMBDA { Vec(0).store(out + i, n); });
                      for (int64_t first = 0; first < others; first += kBlock) {
                        const int64_t count = lesser(kBlock, others - first);
                        real grads[kBlock], distances[kBlock];
                        for (int64_t j = 0; j < count; ++j) {
                          const int64_t at = job.place(batch, own, first + j);
                          grads[j] = at < 0 ? 0 : static_cast<const real*>(job.grad)[at];
                          distances[j] = at < 0 ? 0 : static_cast<const real*>(job.forward.out)[at];
                        }
                        add_pulls(out, static_cast<const real*>(job.own_points()) + row * depth,
                                  static_cast<const real*>(job.other_points()) + (batch * others + first) * depth,
                                  count, depth, grads, distances, static_cast<real>(job.forward.p));
                      }
                    }
                  });
}

template <>
void Backend::run(const Context&, const DistancesFromProducts& job) {
  run_items<real>(job, static_cast<double>(job.batch * job.m) * (5 + 0.2 * static_cast<double>(job.n)));
}

}  // namespace pydl::cpu::PYDL_COPY
