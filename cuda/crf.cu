// The conditional random field: a block walks a whole sequence, so each pass is one launch. Every sum is taken around
// its own largest term, so no spread of the scores can make it underflow.
#include "cuda/fast_exp.cuh"
#include "cuda/fault.cuh"
#include "cuda/threads.cuh"
#include "kernels/crf.h"

namespace pydl::cuda {
namespace {

// It drops a NaN, which the sums that follow then find.
struct Higher {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct HigherOrNan {
  __device__ __forceinline__ float operator()(float a, float b) const { return a > b || a != a ? a : b; }
};
struct Plus {
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
};

struct Choice {
  float score;
  int tag;
};
struct Better {
  __device__ __forceinline__ Choice operator()(Choice a, Choice b) const {
    return a.score > b.score || (a.score == b.score && a.tag < b.tag) ? a : b;
  }
};

// What can be subtracted from terms whose largest is `top`.
__device__ __forceinline__ float origin(float top) { return top == -INFINITY ? 0 : top; }

// Calls f(j) for this thread's tags, which are the same in every call.
template <class F>
__device__ __forceinline__ void own_tags(int tags, F f) {
  for (int j = threadIdx.x; j < tags; j += blockDim.x) f(j);
}

// Combines term(j) over all tags, for the whole block.
template <class T, class Combine, class Term>
__device__ __forceinline__ T over_tags(int tags, T value, Combine combine, Term term) {
  own_tags(tags, [&](int j) { value = combine(value, term(j)); });
  return combine_group(value, 1, blockDim.x, combine);
}

// The inflow of the path's end.
__device__ __forceinline__ float finish(int tags, const float* alpha, const float* exits, bool maxima) {
  const float highest = over_tags(tags, -INFINITY, HigherOrNan{}, [&](int j) { return alpha[j] + exits[j]; });
  if (maxima) return highest;
  const float top = origin(highest);
  return top + logf(over_tags(tags, 0.0f, Plus{}, [&](int j) { return expf(alpha[j] + exits[j] - top); }));
}

// How a block shares out the pairs of tags: `span` neighbouring lanes take the pairs of one tag. If it fits, a matrix
// of them is kept in shared memory, with a row of `pitch` for each of those tags.
struct Pairs {
  int span, pitch, threads;

  Pairs(const Context& context, const CrfChains& c) {
    // Many lanes to a tag shorten a step, but few do less work in all.
    const int64_t room = lesser(kThreads, resident_threads(context) / 2 / c.batch);
    span = 1;
    while (2 * span * c.tags <= room && 4 * span < c.tags) span *= 2;
    pitch = static_cast<int>(ceil_div(c.tags, span) | 1) * span;  // an odd multiple, to spread a warp over the banks
    threads = power_of_two(greater(span * c.tags, kWarpSize), kThreads);
  }

  __device__ __forceinline__ int part() const { return threadIdx.x & (span - 1); }

  // Calls f(tag, exists) for the tags of this thread's lanes, the same number of times in a whole warp.
  template <class F>
  __device__ __forceinline__ void own_tags(int tags, F f) const {
    const int shift = __ffs(span) - 1, own = threadIdx.x % kWarpSize >> shift;
    for (int first = (threadIdx.x >> shift) - own; first < tags; first += blockDim.x >> shift)
      f(min(first + own, tags - 1), first + own < tags);
  }

  // Combines term(other) over all tags.
  template <class Combine, class Term>
  __device__ __forceinline__ float over(int tags, float value, Combine combine, Term term) const {
#pragma unroll 4
    for (int other = part(); other < tags; other += span) value = combine(value, term(other));
    for (int mask = 1; mask < span; mask *= 2) value = combine(value, exchange(value, mask));
    return value;
  }
};

// The score of the gold path of a sequence whose last kept step is `last`.
__device__ __forceinline__ double gold_score(const CrfChains& c, int64_t first, int64_t last, FaultReporter faults) {
  const float *moves = static_cast<const float*>(c.moves), *emissions = static_cast<const float*>(c.emissions);
  double score = 0;
  for (int64_t at = first + threadIdx.x; at <= last; at += blockDim.x) {
    if (!c.keeps(at)) continue;
    const int64_t tag = c.gold_at(at), before = c.kept_before(at, first),
                  from = before < 0 ? c.tags : c.gold_at(before);
    if (tag != c.gold[at]) faults.report(Fault::Label, c.gold[at], c.tags);
    score += static_cast<double>(moves[from * c.tags + tag]) + emissions[at * c.tags + tag];
    if (at == last) score += moves[(c.tags + 1) * c.tags + tag];
  }
  return combine_group(score, 1, blockDim.x, [](double a, double b) { return a + b; });
}

template <bool kShared>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    forward_kernel(const __grid_constant__ CrfForward crf, Pairs pairs, FaultReporter faults) {
  const CrfChains& c = crf.chains;
  const int tags = static_cast<int>(c.tags);
  const int64_t first = blockIdx.x * c.steps;
  const float *moves = static_cast<const float*>(c.moves), *exits = moves + (tags + 1) * tags;
  float *alphas = static_cast<float*>(c.alpha), *previous = dynamic_shared<float>(), *next = previous + tags;
  float* const moves_into = next + tags;
  for (int n = threadIdx.x; kShared && n < tags * tags; n += blockDim.x)
    moves_into[n % tags * pairs.pitch + n / tags] = moves[n];  // the first step does not read them
  double total = 0;  // it and the gold score grow with the length, while their difference may not
  int64_t last = -1;
  for (int64_t at = first; at < first + c.steps; ++at) {
    if (crf.best && threadIdx.x == 0) crf.best[at] = -1;
    if (!c.keeps(at)) continue;
    float top = -INFINITY;
    pairs.own_tags(tags, [&](int j, bool exists) {
      const float emitted = static_cast<const float*>(c.emissions)[at * tags + j];
      const auto path = [&](int i) {
        return previous[i] + (kShared ? moves_into[j * pairs.pitch + i] : moves[i * tags + j]);
      };
      float flow;
      if (last < 0) {
        flow = moves[tags * tags + j];
      } else if (crf.best) {
        flow = pairs.over(tags, -INFINITY, HigherOrNan{}, path);
      } else {
        const float highest = origin(pairs.over(tags, -INFINITY, Higher{}, path));
        flow = highest + logf(pairs.over(tags, 0, Plus{}, [&](int i) { return fast_exp(path(i) - highest); }));
      }
      top = HigherOrNan{}(top, flow + emitted);
      if (exists && pairs.part() == 0) static_cast<float*>(c.inflow)[at * tags + j] = flow, next[j] = flow + emitted;
    });
    top = origin(combine_group(top, pairs.span, blockDim.x, HigherOrNan{}));
    pairs.own_tags(tags, [&](int j, bool exists) {
      if (exists && pairs.part() == 0) alphas[at * tags + j] = next[j] -= top;
    });
    __syncthreads();  // `next` is complete, and `previous` may be overwritten
    float* const spare = previous;
    previous = next, next = spare;
    total += top;
    last = at;
  }
  if (last >= 0) total += finish(tags, previous, exits, crf.best);
  if (c.gold) {
    const double gold = gold_score(c, first, last, faults);
    total = gold == -INFINITY ? gold : gold - total;
  }
  if (threadIdx.x == 0) static_cast<float*>(crf.out)[blockIdx.x] = static_cast<float>(total);
  if (!crf.best) return;
  const float* onward = exits;  // the moves to the tag that was chosen last
  for (int64_t at = last, stride = 1; at >= 0; at = c.kept_before(at, first), stride = tags) {
    const Choice choice = over_tags(tags, Choice{-INFINITY, 0}, Better{}, [&](int i) {
      return Choice{fmaxf(alphas[at * tags + i] + onward[i * stride], -INFINITY), i};  // a NaN would not commute
    });
    if (threadIdx.x == 0) crf.best[at] = choice.tag;
    onward = moves + choice.tag;
  }
}

// The gradient of a move stays with one thread.
template <bool kShared>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    backward_kernel(const __grid_constant__ CrfBackward crf, Pairs pairs) {
  const CrfChains& c = crf.chains;
  const int tags = static_cast<int>(c.tags);
  const float *moves = static_cast<const float*>(c.moves), *exits = moves + (tags + 1) * tags;
  const float* alphas = static_cast<const float*>(c.alpha);
  float* dmoves = static_cast<float*>(crf.dmoves) + blockIdx.x * (c.tags + 2) * tags;
  float *p = dynamic_shared<float>(), *earlier = p + tags;  // the probabilities of the tags at two steps
  float *const moves_from = earlier + tags, *const gradients = kShared ? moves_from + tags * pairs.pitch : dmoves;
  const int pitch = kShared ? pairs.pitch : tags;
  for (int n = threadIdx.x; kShared && n < tags * tags; n += blockDim.x)
    moves_from[n / tags * pitch + n % tags] = moves[n], gradients[n / tags * pitch + n % tags] = 0;
  for (int64_t sequence = blockIdx.x; sequence < c.batch; sequence += gridDim.x) {
    const int64_t first = sequence * c.steps, last = c.kept_before(first + c.steps, first);
    if (last < 0) continue;
    const float dout = static_cast<const float*>(crf.dout)[sequence], factor = c.gold ? -dout : dout;
    const float total = origin(finish(tags, alphas + last * tags, exits, false));
    own_tags(tags, [&](int j) { p[j] = expf(alphas[last * tags + j] + exits[j] - total); });
    for (int64_t at = last, before; at >= 0; at = before) {
      before = c.kept_before(at, first);
      const int64_t tag = c.gold ? c.gold_at(at) : -1;
      // Rescaling to a sum of 1 keeps rounding from building up along the sequence.
      const float sum = over_tags(tags, 0.0f, Plus{}, [&](int j) { return p[j]; }), scale = sum == 0 ? 0 : 1 / sum;
      own_tags(tags, [&](int j) {
        const float gradient = factor * (p[j] *= scale) + (j == tag ? dout : 0);
        static_cast<float*>(crf.demissions)[at * tags + j] = gradient;
        if (at == last) dmoves[(tags + 1) * tags + j] += gradient;
        if (before < 0) dmoves[tags * tags + j] += gradient;
      });
      if (before < 0) break;
      __syncthreads();  // `p` is complete
      const float* into = static_cast<const float*>(c.inflow) + at * tags;
      const int64_t from = c.gold ? c.gold_at(before) : -1;
      pairs.own_tags(tags, [&](int i, bool exists) {
        const float alpha = alphas[before * tags + i], *row = (kShared ? moves_from : moves) + i * pitch;
        const int chosen = i == from ? static_cast<int>(tag) : -1;
        const float share = pairs.over(exists ? tags : 0, 0, Plus{}, [&](int j) {
          const float pair = p[j] * fast_exp(alpha + row[j] - origin(into[j]));
          gradients[i * pitch + j] += factor * pair + (j == chosen ? dout : 0);
          return pair;
        });
        if (exists && pairs.part() == 0) earlier[i] = share;
      });
      __syncthreads();  // `earlier` is complete, and `p` may be overwritten
      float* const spare = p;
      p = earlier, earlier = spare;
    }
  }
  for (int n = threadIdx.x; kShared && n < tags * tags; n += blockDim.x)
    dmoves[n] = gradients[n / tags * pitch + n % tags];
}

// For two vectors and `matrices` matrices.
size_t shared_bytes(const CrfChains& c, const Pairs& pairs, int matrices) {
  return (2 + matrices * pairs.pitch) * c.tags * sizeof(float);
}

constexpr size_t kMostShared = 36 << 10;  // beside combine_group's, within what a block gets without asking

}  // namespace

template <>
void Backend::run(const Context& context, const CrfForward& crf) {
  const CrfChains& c = crf.chains;
  const Pairs pairs(context, c);
  const bool shared = shared_bytes(c, pairs, 1) <= kMostShared;
  launch(context, shared ? forward_kernel<true> : forward_kernel<false>, blocks_for(context, c.batch, 1), pairs.threads,
         shared_bytes(c, pairs, shared), crf, pairs, FaultReporter(context));
}

template <>
void Backend::run(const Context& context, const CrfBackward& crf) {
  const CrfChains& c = crf.chains;
  Pairs pairs(context, c);
  const bool shared = shared_bytes(c, pairs, 2) <= kMostShared;
  if (!shared) pairs.span = kWarpSize, pairs.threads = kThreads;  // so that a warp reads whole lines
  launch(context, shared ? backward_kernel<true> : backward_kernel<false>, blocks_for(context, crf.parts, 1),
         pairs.threads, shared_bytes(c, pairs, 2 * shared), crf, pairs);
}

}  // namespace pydl::cuda
