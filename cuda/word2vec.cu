// word2vec with negative sampling. Each warp walks its own stretch of the text, with rows spread across its lanes. Five
// inputs and a group of six outputs make thirty scores, so each lane computes one sigmoid.
#include "cuda/word2vec_rows.cuh"

namespace pydl::cuda {
namespace {

constexpr int kWarps = 4;  // to a block
constexpr int kTile = kWarpSize / kGroup;
constexpr int kWarpsPerMultiprocessor = 8;

// Lane k has row k of a few, or -1.
struct Chosen {
  RowTable table;
  int32_t id;
  float rate;

  __device__ __forceinline__ Piece fetch(int k, int chunk) const {
    const int32_t row = __shfl_sync(kFullWarp, id, k);
    return Piece::fetch(row_of(table, row), chunk, row < 0 ? 0 : static_cast<int>(table.width));
  }
  __device__ __forceinline__ void step(int k, int chunk, const Piece& gradient) const {
    const int32_t row = __shfl_sync(kFullWarp, id, k);
    gradient.add_to(row_of(table, row), chunk, row < 0 ? 0 : static_cast<int>(table.width),
                    __shfl_sync(kFullWarp, rate, k));
  }
};

// Unless kWide, a row is one chunk, and stays in registers from its scores to its step.
template <bool kWide>
struct Walker {
  const TrainWords& train;
  float share;
  float *mean, *gradient;  // the warp's own, for CBOW on wide rows
  float lr, loss;

  __device__ __forceinline__ int end() const { return kWide ? static_cast<int>(train.descent.input.width) : kChunk; }

  __device__ __forceinline__ Chosen inputs(const TrainWords::Context& context, int first) const {
    const int i = first + lane_index();
    if (lane_index() >= kTile || i >= context.size) return {train.descent.input, -1, 0};
    const int32_t id = train.text[context[i]];
    return {train.descent.input, id, train.rate(lr, train.tolerances[id].input, share)};
  }
  __device__ __forceinline__ Chosen outputs(int32_t id) const {
    return {train.descent.output, id, id < 0 ? 0 : train.rate(lr, train.tolerances[id].output, share)};
  }

  // The slope of this lane's score with output `lane % period` of a group, if it `counts`.
  __device__ __forceinline__ float slope(float score, const Chosen& group, bool has_target, int period, bool counts) {
    const int k = lane_index() % period;
    counts &= __shfl_sync(kFullWarp, group.id, k) >= 0;
    const auto terms = formula::contrast(score, has_target && k == 0 ? -1.0f : 1.0f);
    loss += counts ? terms.loss : 0;
    return counts ? terms.slope : 0;
  }

  __device__ __forceinline__ static void fetch_group(const Chosen& group, int chunk, Piece (&y)[kGroup]) {
#pragma unroll
    for (int k = 0; k < kGroup; ++k) y[k] = group.fetch(k, chunk);
  }

  __device__ __forceinline__ void skip_gram(const TrainWords::Context& context, const Chosen& group, bool has_target) {
    Piece x[kTile], y[kGroup], dy[kGroup] = {};
    if (!kWide) fetch_group(group, 0, y);
    for (int first = 0; first < context.size; first += kTile) {
      const Chosen tile = inputs(context, first);
      const auto fetch = [&](int chunk) {
        if (kWide) fetch_group(group, chunk, y);
#pragma unroll
        for (int i = 0; i < kTile; ++i) x[i] = tile.fetch(i, chunk);
      };
      float parts[kWarpSize] = {};
      for (int chunk = 0; chunk < end(); chunk += kChunk) {
        fetch(chunk);
#pragma unroll
        for (int j = 0; j < kTile * kGroup; ++j) parts[j] = x[j / kGroup].dot(y[j % kGroup], parts[j]);
      }
      const int count = min(kTile, context.size - first);
      const float own = slope(sum_each(parts), group, has_target, kGroup, lane_index() < count * kGroup);
      for (int chunk = 0; chunk < end(); chunk += kChunk) {
        if (kWide) fetch(chunk);
#pragma unroll
        for (int i = 0; i < kTile; ++i) {
          if (i >= count) break;
          Piece dx{};
#pragma unroll
          for (int k = 0; k < kGroup; ++k) {
            const float factor = __shfl_sync(kFullWarp, own, i * kGroup + k);
            dx.add(factor, y[k]), dy[k].add(factor, x[i]);
          }
          tile.step(i, chunk, dx);
        }
        if (!kWide && first + kTile < context.size) continue;
#pragma unroll
        for (int k = 0; k < kGroup; ++k) group.step(k, chunk, dy[k]), dy[k] = {};
      }
    }
  }

  // `next` gives the ids of each group in turn.
  template <class Next>
  __device__ __forceinline__ void cbow(const TrainWords::Context& context, const Next& next) {
    constexpr int kPeriod = 8;
    Piece x, dx, y[kGroup];
    Chosen group = outputs(next());
    if (!kWide) fetch_group(group, 0, y);
    for (int chunk = 0; chunk < end(); chunk += kChunk) {
      x = dx = {};
      for (int first = 0; first < context.size; first += kTile) {
        const Chosen tile = inputs(context, first);
#pragma unroll
        for (int i = 0; i < kTile; ++i) x.add(1.0f / context.size, tile.fetch(i, chunk));
      }
      if (kWide) x.keep(mean, chunk), dx.keep(gradient, chunk);
    }
    for (int g = 0; g < train.groups(); ++g) {
      if (g) group = outputs(next());
      float parts[kPeriod] = {};
      for (int chunk = 0; chunk < end(); chunk += kChunk) {
        if (kWide) x = Piece::recall(mean, chunk);
        if (kWide || g) fetch_group(group, chunk, y);
#pragma unroll
        for (int k = 0; k < kGroup; ++k) parts[k] = x.dot(y[k], parts[k]);
      }
      const float own = slope(sum_each(parts), group, g == 0, kPeriod, lane_index() < kGroup);
      for (int chunk = 0; chunk < end(); chunk += kChunk) {
        if (kWide) x = Piece::recall(mean, chunk), dx = Piece::recall(gradient, chunk), fetch_group(group, chunk, y);
#pragma unroll
        for (int k = 0; k < kGroup; ++k) {
          const float factor = __shfl_sync(kFullWarp, own, k);
          Piece dy{};
          dx.add(factor, y[k]), dy.add(factor, x);
          group.step(k, chunk, dy);
        }
        if (kWide) dx.keep(gradient, chunk);
      }
    }
    for (int first = 0; first < context.size; first += kTile) {
      const Chosen tile = inputs(context, first);
      for (int chunk = 0; chunk < end(); chunk += kChunk) {
        if (kWide) dx = Piece::recall(gradient, chunk);
#pragma unroll
        for (int i = 0; i < kTile; ++i) tile.step(i, chunk, dx);
      }
    }
  }
};

// `vectors` is [warps, 2, pitch] for CBOW on wide rows.
template <bool kCbow, bool kWide>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
    words_kernel(const __grid_constant__ TrainWords train, int warps, float* vectors, int64_t pitch) {
  const int64_t warp = thread_index() / kWarpSize;
  if (warp >= warps) return;
  const int64_t begin = train.count * warp / warps, end = train.count * (warp + 1) / warps;
  Walker<kWide> walker{train, 1.0f / warps, vectors + 2 * warp * pitch, vectors + (2 * warp + 1) * pitch, 0, 0};
  const auto draw = [&](int64_t at, int turn, int group) {
    const int k = group * kGroup + lane_index();
    const auto negative = [&] { return train.negative(at, turn, k); };
    return lane_index() < kGroup && at < end ? train.output(at, k, negative) : -1;
  };
  float losses = 0, loss = 0;
  int32_t upcoming = draw(begin, 0, 0);
  for (int64_t start = begin; start < end; start += kWarpSize) {
    // Each lane finds the context of one position.
    const int64_t own_at = start + lane_index();
    const TrainWords::Context own = own_at < end ? train.context(own_at) : TrainWords::Context{own_at, own_at, 0};
    losses += kCbow ? own.size > 0 : own.size;
    walker.loss = 0;
    for (int64_t at = start; at < lesser(start + kWarpSize, end); ++at) {
      const int lane = static_cast<int>(at - start), before = static_cast<int>(own_at - own.first);
      const TrainWords::Context context{at - __shfl_sync(kFullWarp, before, lane), at,
                                        __shfl_sync(kFullWarp, own.size, lane)};
      walker.lr = train.descent.lr(at - begin, end - begin);
      // Each group is drawn a step early, so that the alias table is not waited for.
      const int turns = train.turns(context.size);
      int turn = 0, group = 0;
      const auto next = [&] {
        const int32_t ids = upcoming;
        if (++group == train.groups()) group = 0, ++turn;
        upcoming = draw(turn < turns ? at : at + 1, turn < turns ? turn : 0, group);
        return ids;
      };
      if (!turns) upcoming = draw(at + 1, 0, 0);
      while (turn < turns) {
        if constexpr (kCbow) {
          walker.cbow(context, next);
        } else {
          const TrainWords::Context inputs = context.turn(turn);
          const bool has_target = group == 0;
          walker.skip_gram(inputs, walker.outputs(next()), has_target);
        }
      }
    }
    loss += walker.loss;
  }
  add_totals(train.descent, loss, losses);
}

}  // namespace

template <>
void Backend::run(const Context& context, const TrainWords& train) {
  const RowTable& table = train.descent.input;
  const int64_t most = int64_t{kWarpsPerMultiprocessor} * properties(context.device.index).multiprocessors;
  const int warps = train.workers(most);
  const bool wide = table.width > kChunk;
  const int64_t pitch = wide && train.cbow ? round_up(table.width, kChunk) : 0;
  const Scratch vectors(context, greater(1, 2 * warps * pitch) * sizeof(float));
  const auto kernel = train.cbow ? (wide ? words_kernel<true, true> : words_kernel<true, false>)
                                 : (wide ? words_kernel<false, true> : words_kernel<false, false>);
  launch(context, kernel, blocks_for(context, warps, kWarps), kWarps * kWarpSize, 0, train, warps, vectors.as<float>(),
         pitch);
}

}  // namespace pydl::cuda
