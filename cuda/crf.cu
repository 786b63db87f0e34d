// The conditional random field: a block walks a whole sequence, so each pass is one launch. Every sum is taken around
// its own largest term, so no spread of the scores can make it underflow.
#include "cuda/fault.cuh"
#include "cuda/threads.cuh"
#include "kernels/crf.h"

namespace pydl::cuda {
namespace {

struct Higher {
  __device__ __forceinline__ float operator()(float a, float b) const {
    return a > b || a != a ? a : b;
  }  // keeps a NaN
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
  const float highest = over_tags(tags, -INFINITY, Higher{}, [&](int j) { return alpha[j] + exits[j]; });
  if (maxima) return highest;
  const float top = origin(highest);
  return top + logf(over_tags(tags, 0.0f, Plus{}, [&](int j) { return expf(alpha[j] + exits[j] - top); }));
}

__global__ void __launch_bounds__(kThreads, 2)
    forward_kernel(const __grid_constant__ CrfForward crf, FaultReporter faults) {
  const CrfChains& c = crf.chains;
  const int tags = static_cast<int>(c.tags);
  const int64_t first = blockIdx.x * c.steps;
  const float *moves = static_cast<const float*>(c.moves), *exits = moves + (tags + 1) * tags;
  float *alphas = static_cast<float*>(c.alpha), *previous = dynamic_shared<float>(), *next = previous + tags;
  double total = 0, gold = 0;  // both grow with the length, while their difference may not
  int64_t last = -1, from = tags;
  for (int64_t at = first; at < first + c.steps; ++at) {
    if (crf.best && threadIdx.x == 0) crf.best[at] = -1;
    if (!c.keeps(at)) continue;
    const float* emitted = static_cast<const float*>(c.emissions) + at * tags;
    const float top = origin(over_tags(tags, -INFINITY, Higher{}, [&](int j) {
      float flow = moves[tags * tags + j];
      if (last >= 0) {
        flow = -INFINITY;
        for (int i = 0; i < tags; ++i) flow = Higher{}(flow, previous[i] + moves[i * tags + j]);
        if (!crf.best) {
          float sum = 0;
          flow = origin(flow);
          for (int i = 0; i < tags; ++i) sum += expf(previous[i] + moves[i * tags + j] - flow);
          flow += logf(sum);
        }
      }
      static_cast<float*>(c.inflow)[at * tags + j] = flow;
      return next[j] = flow + emitted[j];
    }));
    own_tags(tags, [&](int j) { alphas[at * tags + j] = next[j] -= top; });
    __syncthreads();  // `next` is complete, and `previous` may be overwritten
    float* const spare = previous;
    previous = next, next = spare;
    total += top;
    last = at;
    if (!c.gold || threadIdx.x != 0) continue;
    const int64_t tag = c.gold_at(at);
    if (tag != c.gold[at]) faults.report(Fault::Label, c.gold[at], tags);
    gold += static_cast<double>(moves[from * tags + tag]) + emitted[tag];
    from = tag;
  }
  if (last >= 0) total += finish(tags, previous, exits, crf.best);
  if (threadIdx.x == 0) {
    if (c.gold && last >= 0) gold += exits[from];
    static_cast<float*>(crf.out)[blockIdx.x] = static_cast<float>(!c.gold             ? total
                                                                  : gold == -INFINITY ? gold
                                                                                      : gold - total);
  }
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

// A warp takes a row of the moves at a time, so each element of `dmoves` stays with one thread.
__global__ void __launch_bounds__(kThreads, 2) backward_kernel(const __grid_constant__ CrfBackward crf) {
  const CrfChains& c = crf.chains;
  const int tags = static_cast<int>(c.tags), lane = threadIdx.x % kWarpSize;
  const float *moves = static_cast<const float*>(c.moves), *exits = moves + (tags + 1) * tags;
  const float* alphas = static_cast<const float*>(c.alpha);
  float* dmoves = static_cast<float*>(crf.dmoves) + blockIdx.x * (c.tags + 2) * tags;
  float *p = dynamic_shared<float>(), *earlier = p + tags;  // the probabilities of the tags at two steps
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
      for (int i = threadIdx.x / kWarpSize; i < tags; i += blockDim.x / kWarpSize) {
        float pairs = 0;
        for (int j = lane; j < tags; j += kWarpSize) {
          const float pair = p[j] * expf(alphas[before * tags + i] + moves[i * tags + j] - origin(into[j]));
          dmoves[i * tags + j] += factor * pair + (i == from && j == tag ? dout : 0);
          pairs += pair;
        }
        pairs = combine_group(pairs, 1, kWarpSize, Plus{});
        if (lane == 0) earlier[i] = pairs;
      }
      __syncthreads();  // `earlier` is complete, and `p` may be overwritten
      float* const spare = p;
      p = earlier, earlier = spare;
    }
  }
}

int threads_for(int64_t wanted) { return power_of_two(greater(wanted, kWarpSize), kThreads); }

}  // namespace

template <>
void Backend::run(const Context& context, const CrfForward& crf) {
  const CrfChains& c = crf.chains;
  launch(context, forward_kernel, blocks_for(context, c.batch, 1), threads_for(c.tags), 2 * c.tags * sizeof(float), crf,
         FaultReporter(context));
}

template <>
void Backend::run(const Context& context, const CrfBackward& crf) {
  const int64_t tags = crf.chains.tags;
  launch(context, backward_kernel, blocks_for(context, crf.parts, 1), threads_for(8 * tags), 2 * tags * sizeof(float),
         crf);
}

}  // namespace pydl::cuda
