// Dot-product attention on tensor cores, with the scores in registers, for depths up to 128.
//
// Forward, blocks own queries and walk over the keys. Backward, some do the same for the queries' gradient, while
// others own keys and walk over the queries. Both make the scores again, and so no sum is shared between blocks.
#include "cuda/attention_walk.cuh"
#include "cuda/divisor.cuh"
#include "cuda/fast_exp.cuh"
#include "cuda/trials.h"

namespace pydl::cuda {
namespace attention {
namespace {

// Rows are padded to kDepth, a tile has kRows of them, and sums are made kPiece columns at a time. With the
// products of ptx::together, a multiprocessor has the registers for kWarps.
template <int kDepth_, int kRows_, int kPiece_, int kWarps_>
struct Shape {
  static constexpr int kDepth = kDepth_, kRows = kRows_, kPiece = kPiece_, kWarps = kWarps_;
  using Own = OwnRows<kDepth>;
  using Passing = Tiles<kDepth, kRows>;
};

struct Plan {
  // Heads run in waves, whose arrays stay in the cache. A wave's longest walks under a causal mask go first.
  Divisor wave_blocks, wave_heads, heads, group;
  int all_heads, query_blocks;  // the second for each head
  bool vectors, mask_vectors;
};

template <class Contract>
struct Job {
  Contract contract;
  Plan plan;
  const float* means;  // backward
};

struct Place {
  int unit, rank;  // the head among those of all batches, and which block of its rows

  __device__ __forceinline__ Place(const Plan& plan, int index) {
    const int wave = plan.wave_blocks.divide(index), rest = index - wave * plan.wave_blocks.value;
    rank = plan.wave_heads.divide(rest);
    unit = rest + (wave - rank) * static_cast<int>(plan.wave_heads.value);
  }

  __device__ __forceinline__ Head head(const AttentionInput& in, const Plan& plan) const {
    const int batch = plan.heads.divide(unit), head = unit - batch * plan.heads.value;
    return {in, batch, head, plan.group.divide(head)};
  }
};

__device__ __forceinline__ int block_rows() { return blockDim.x / kWarpSize * kStripRows; }

template <class S, class M>
__global__ void __launch_bounds__((M::kTogether ? S::kWarps : 2 * kTeamWarps) * kWarpSize, 1)
    forward_kernel(const __grid_constant__ Awaited<Job<Attention>> given) {
  if (M::kTogether && !ptx::together::kCompiled) return;
  const Job<Attention>& job = given.get();
  const Attention& a = job.contract;
  const Plan& plan = job.plan;
  using Passing = typename S::Passing;
  const AttentionInput& in = a.input;
  const Place place(plan, blockIdx.x);
  if (place.unit >= plan.all_heads) return;
  const Head head = place.head(in, plan);
  const int warp = warp_index(), first = (plan.query_blocks - 1 - place.rank) * block_rows();
  const int row = first + warp * kStripRows + lane_row();
  const int seen = static_cast<int>(in.keys_seen(lesser(first + block_rows(), in.queries)));

  typename S::Own queries{dynamic_shared<uint32_t>(), {}};
  uint32_t* const stages = queries.words + block_rows() * S::kDepth;
  const auto fetch = [&](const Passing& tiles, int key) {
    tiles.fetch(head.by_key(in.key, in.depth), head.by_key(in.value, in.value_depth), warp, key, plan.vectors);
  };
  queries.fetch(head.by_query(in.query, in.depth), warp, row, plan.vectors);
  fetch({stages}, 0);
  Passing{stages}.template split<M>(warp);
  queries.template split<M>(warp);
  const auto scale = static_cast<float>(in.scale);
  const float factors[2] = {queries.down[0] * scale, queries.down[1] * scale};

  Strip<S::kDepth> sums = {};
  float peaks[2] = {-INFINITY, -INFINITY}, tops[2] = {}, totals[2] = {};
#pragma unroll 1
  for (int key = 0, stage = 0; key < seen; key += S::kRows, stage ^= 1) {
    const Passing tiles{stages + stage * Passing::kWords}, next{stages + (stage ^ 1) * Passing::kWords};
    const bool more = key + S::kRows < seen;
    change_tiles<M>();
    Strip<S::kRows> scores;
    start_dots<M, false, S::kDepth>(scores, queries.words, warp, tiles.tile(0));
    if (more) fetch(next, key + S::kRows);
    Meeting<false, S::kRows> meeting(head, row, key, plan.mask_vectors);
    M::template wait<0>(scores.values);
    meeting.score(scores, factors, tiles.notes(Passing::kFirstDown));

    float decays[2] = {peaks[0], peaks[1]};
    scores.for_each([&](int r, int, float score) { peaks[r] = fmaxf(peaks[r], score); });
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      peaks[r] = row_max(peaks[r]);
      tops[r] = peaks[r] == -INFINITY ? 0 : peaks[r];
      totals[r] *= decays[r] = fast_exp(decays[r] - tops[r]);
    }
    scores.for_each([&](int r, int, float& score) { totals[r] += score = fast_exp(score - tops[r]); });
    meeting.drop(scores);
    const Weights<M, S::kRows> weights(scores, tiles.notes(Passing::kSecondDown));
    weights.template mix<S::kPiece>(sums, tiles.tile(1), in.value_depth,
                                    [&] { sums.for_each([&](int r, int, float& sum) { sum *= decays[r]; }); });
    if (more) next.template split<M>(warp);
  }

  float* const normaliser = static_cast<float*>(a.normaliser) + head.normaliser_offset(row);
  float shares[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float total = row_sum(totals[r]), factor = total == 0 ? 0 : __frcp_rn(total);
    shares[r] = factor * head.boost();
    if (lane_column() == 0 && row + r < in.queries) normaliser[r] = tops[r], normaliser[in.queries + r] = factor;
  }
  sums.store(head.by_query(a.out, in.value_depth), row, shares, plan.vectors);
}

// means [batch, heads, queries] = the dot product of out and dout: the mean gradient of a query's weights.
struct Means {
  Heads out, dout;
  WideDivisor queries, heads;
  int64_t rows, width;
  float* means;
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads) means_kernel(const __grid_constant__ Awaited<Means> given) {
  const Means& job = given.get();
  const int64_t index = thread_index() / kRowLanes;
  int64_t batch = index;
  const int64_t query = job.queries.peel(batch), head = job.heads.peel(batch);
  const float *out = job.out.at<float>(batch, head, query), *dout = job.dout.at<float>(batch, head, query);
  const int64_t width = index < job.rows ? job.width : 0;
  float sum = 0;
#pragma unroll 2
  for (int64_t i = threadIdx.x % kRowLanes * kWidth; i < width; i += kRowLanes * kWidth) {
    const auto x = Pack<kWidth>::load(out, i), y = Pack<kWidth>::load(dout, i);
#pragma unroll
    for (int j = 0; j < kWidth; ++j) sum += x[j] * y[j];
  }
  sum = row_sum(sum);
  if (width && lane_column() == 0) job.means[index] = sum;
}

// The gradients of a block's queries or, with kByKey, of its keys and values. Either side has two arrays: query and
// dout, or key and value.
template <class S, class M, bool kByKey>
__device__ __forceinline__ void differentiate(const AttentionBackward& a, const float* means, const Plan& plan,
                                              const Head& own_head, int first) {
  using Passing = typename S::Passing;
  const AttentionInput& in = a.input;
  const int queries = static_cast<int>(in.queries), warp = warp_index(), row = first + warp * kStripRows + lane_row();
  const auto rows_of = [&](const Head& head, bool keys, int array) {
    const int64_t width = array ? in.value_depth : in.depth;
    return keys ? head.by_key(array ? in.value : in.key, width) : head.by_query(array ? a.dout : in.query, width);
  };
  const auto note_of = [&](const Head& head, int note, int query) {
    if (note == Passing::kMean) return means + head.row_index(query);
    return static_cast<const float*>(a.normaliser) + head.normaliser_offset(query) + (note - Passing::kTop) * queries;
  };
  const auto head_at = [&](int h) { return Head{in, own_head.batch, kByKey ? h : own_head.head, own_head.key_head}; };
  const auto fetch = [&](const Passing& tiles, const Head& head, int at) {
    tiles.fetch(rows_of(head, !kByKey, 0), rows_of(head, !kByKey, 1), warp, at, plan.vectors);
    if (!kByKey || threadIdx.x >= S::kRows) return;
    const int query = at + threadIdx.x;
#pragma unroll
    for (int note = Passing::kTop; note < Passing::kNotes; ++note)
      ptx::copy_async<float>(tiles.notes(note) + threadIdx.x, note_of(head, note, query), query < queries);
  };

  // Keys walk over the queries of each head of their group.
  const int begin = kByKey ? static_cast<int>(greater(0, first - in.reach)) & -4 : 0;
  const int end = kByKey ? queries : static_cast<int>(in.keys_seen(lesser(first + block_rows(), queries)));
  const int last_head = own_head.head + (kByKey ? plan.group.value - 1 : 0);

  uint32_t* const shared = dynamic_shared<uint32_t>();
  typename S::Own own[2] = {{shared, {}}, {shared + block_rows() * S::kDepth, {}}};
  uint32_t* const stages = shared + 2 * block_rows() * S::kDepth;
#pragma unroll
  for (int array = 0; array < 2; ++array) own[array].fetch(rows_of(own_head, kByKey, array), warp, row, plan.vectors);
  fetch({stages}, own_head, begin);
  float own_notes[Passing::kNotes][2];
#pragma unroll
  for (int note = Passing::kTop; !kByKey && note < Passing::kNotes; ++note)
#pragma unroll
    for (int r = 0; r < 2; ++r) own_notes[note][r] = row + r < queries ? note_of(own_head, note, row)[r] : 0;
  Passing{stages}.template split<M>(warp);
#pragma unroll
  for (auto& rows : own) rows.template split<M>(warp);
  const float scale = static_cast<float>(in.scale), boost = own_head.boost();
  const float factors[2] = {own[0].down[0] * scale, own[0].down[1] * scale};
  const float dfactors[2] = {own[1].down[0] * boost, own[1].down[1] * boost};

  Strip<S::kDepth> sums = {}, value_sums = {};
#pragma unroll 1
  for (int h = own_head.head, at = begin, stage = 0; at < end; stage ^= 1) {
    const Passing tiles{stages + stage * Passing::kWords}, next{stages + (stage ^ 1) * Passing::kWords};
    const auto by_query = [&](int note) {
      if constexpr (kByKey)
        return ByColumn<S::kRows>(tiles.notes(note));
      else
        return [&, note](int r, int) { return own_notes[note][r]; };
    };
    change_tiles<M>();
    Strip<S::kRows> weights, slopes;
    start_dots<M, kByKey, S::kDepth>(weights, own[0].words, warp, tiles.tile(0));
    start_dots<M, kByKey, S::kDepth>(slopes, own[1].words, warp, tiles.tile(1));
    const int here = at, this_head = h;
    at += S::kRows;
    if (at >= end && h < last_head) ++h, at = begin;
    if (at < end) fetch(next, head_at(h), at);
    Meeting<kByKey, S::kRows> meeting(head_at(this_head), row, here, plan.mask_vectors);

    M::template wait<1>(weights.values);
    meeting.score(weights, factors, tiles.notes(Passing::kFirstDown));
    const auto top = by_query(Passing::kTop), factor = by_query(Passing::kFactor);
    weights.for_each([&](int r, int j, float& x) { x = fast_exp(x - top(r, j)) * factor(r, j); });

    M::template wait<0>(slopes.values);
    meeting.drop(slopes);
    const ByColumn<S::kRows> down(tiles.notes(Passing::kSecondDown));
    const auto mean = by_query(Passing::kMean);
    slopes.for_each([&](int r, int j, float& x) { x = weights(r, j) * (x * down(r, j) * dfactors[r] - mean(r, j)); });

    using Split = Weights<M, S::kRows>;
    Split split_slopes;
    const auto split = [&] { split_slopes = Split(slopes, tiles.notes(Passing::kFirstDown)); };
    if constexpr (kByKey) {
      meeting.drop(weights);
      Split(weights, tiles.notes(Passing::kSecondDown))
          .template mix<S::kPiece>(value_sums, tiles.tile(1), in.value_depth, split);
    } else {
      split();
    }
    split_slopes.template mix<S::kPiece>(sums, tiles.tile(0), in.depth, [&] {
      if (at < end) next.template split<M>(warp);
    });
  }

  const Rows result = kByKey ? own_head.by_key(a.dkey, in.depth) : own_head.by_query(a.dquery, in.depth);
  sums.store(result, row, {scale, scale}, plan.vectors);
  if (kByKey) value_sums.store(own_head.by_key(a.dvalue, in.value_depth), row, {boost, boost}, plan.vectors);
}

// Neighbouring blocks take the two sides of a head, so that one finds in the cache what the other has read.
template <class S, class M>
__global__ void __launch_bounds__((M::kTogether ? S::kWarps : 2 * kTeamWarps) * kWarpSize, 1)
    backward_kernel(const __grid_constant__ Awaited<Job<AttentionBackward>> given) {
  if (M::kTogether && !ptx::together::kCompiled) return;
  const auto& [a, plan, means] = given.get();
  const Place place(plan, blockIdx.x / 2);
  if (place.unit >= plan.all_heads) return;
  const Head head = place.head(a.input, plan);
  if (blockIdx.x % 2) {
    const int block = plan.query_blocks - 1 - place.rank;
    if (block >= 0) differentiate<S, M, false>(a, means, plan, head, block * block_rows());
  } else if (place.rank * block_rows() < a.input.keys && head.head == head.key_head * a.input.group) {
    differentiate<S, M, true>(a, means, plan, head, place.rank * block_rows());
  }
}

// Whether every row is a whole number of aligned quads.
bool has_quads(const Heads& array, int64_t width, size_t element_bytes = sizeof(float)) {
  return reinterpret_cast<uintptr_t>(array.data) % (4 * element_bytes) == 0 &&
         (array.batch_stride | array.head_stride | array.row_stride | width) % 4 == 0;
}

// `sides` is 1 forward and 2 backward. A walk of one step needs no second stage.
template <class S>
size_t shared_bytes(int sides, int warps, bool steps = true) {
  return (sides * warps * S::Own::kWarpWords + (1 + steps) * S::Passing::kWords) * sizeof(uint32_t);
}

// `vectors` is about the arrays that are not in `in`.
template <class S, class Kernel, class Contract>
void launch_walks(const Context& context, Kernel kernel, int sides, bool vectors, const Contract& a,
                  const float* means = nullptr) {
  constexpr int64_t kWaveBytes = 16 << 20;
  const AttentionInput& in = a.input;
  const Properties& card = properties(context.device.index);
  const int64_t heads = in.batch * in.heads, longest = greater(in.queries, in.keys);
  const int64_t rows = sides == 1 ? in.queries : longest;

  // Two teams to a block halve the work of copying and splitting tiles, if both have rows and blocks are plenty.
  const int64_t teams = ceil_div(rows, kTeamWarps * kStripRows);
  const int plenty = (2 * shared_bytes<S>(sides, kTeamWarps) <= card.shared_bytes ? 4 : 2) * card.multiprocessors;
  const bool pairs = (teams % 2 == 0 || teams > 6) && sides * heads * teams >= plenty &&
                     shared_bytes<S>(sides, 2 * kTeamWarps) <= card.shared_bytes;
  const int warps = pairs ? 2 * kTeamWarps : kTeamWarps;
  const int64_t ranks = ceil_div(rows, warps * kStripRows);
  const int64_t head_bytes = sides * longest * (in.depth + in.value_depth) * sizeof(float);
  const int64_t waves = ceil_div(heads, greater(1, kWaveBytes / head_bytes));
  const int64_t wave_heads = ceil_div(heads, waves);
  const dim3 grid = blocks_for(context, waves * wave_heads * ranks * sides, 1);
  const Plan plan{
      Divisor(wave_heads * ranks),
      Divisor(wave_heads),
      Divisor(in.heads),
      Divisor(in.group),
      static_cast<int>(heads),
      static_cast<int>(ceil_div(in.queries, warps * kStripRows)),
      vectors && has_quads(in.query, in.depth) && has_quads(in.key, in.depth) && has_quads(in.value, in.value_depth),
      has_quads(in.mask, in.keys, in.boolean ? 1 : sizeof(float))};
  const bool steps = in.keys > S::kRows || (sides == 2 && (in.queries > S::kRows || in.group > 1));
  launch(context, kernel, grid, warps * kWarpSize, shared_bytes<S>(sides, warps, steps), Job<Contract>{a, plan, means});
}

// Calls use(forward shape, backward shape, products), unless it is a case for the general kernels.
template <class Use>
bool with_shapes(const Context& context, const AttentionInput& in, Use use) {
  constexpr int64_t kMostRows = 1 << 29;  // so that sums of positions fit 32 bits
  const Properties& card = properties(context.device.index);
  const int64_t depth = greater(in.depth, in.value_depth);
  const auto attempt = [&](auto forward, auto backward) {
    using S = decltype(backward);
    if (depth > S::kDepth || shared_bytes<S>(2, kTeamWarps) > card.shared_bytes) return false;
    const auto with_precision = [&](auto together) {
      if (matmul_precision() == Precision::Highest)
        use(forward, backward, Products<true, decltype(together)::value>{});
      else
        use(forward, backward, Products<false, decltype(together)::value>{});
    };
    if (uses_trial(card, Trial::Wgmma))
      with_precision(std::bool_constant<ptx::together::kPossible>{});
    else
      with_precision(std::false_type{});
    return true;
  };
  return card.architecture >= 80 && greater(in.queries, in.keys) <= kMostRows &&
         (attempt(Shape<32, 64, 32, 16>{}, Shape<32, 32, 32, 16>{}) ||
          attempt(Shape<64, 64, 64, 16>{}, Shape<64, 64, 64, 8>{}) ||
          attempt(Shape<128, 32, 64, 8>{}, Shape<128, 32, 32, 8>{}));
}

}  // namespace
}  // namespace attention

template <>
void Backend::run(const Context& context, const Attention& a) {
  using namespace attention;
  const bool done = with_shapes(context, a.input, [&](auto shape, auto, auto products) {
    using S = decltype(shape);
    launch_walks<S>(context, forward_kernel<S, decltype(products)>, 1, has_quads(a.out, a.input.value_depth), a);
  });
  if (!done) run_general(context, a);
}

template <>
void Backend::run(const Context& context, const AttentionBackward& a) {
  using namespace attention;
  const AttentionInput& in = a.input;
  const int64_t rows = in.batch * in.heads * in.queries;
  const Scratch means(context, rows * sizeof(float));
  const bool vectors = has_quads(a.out, in.value_depth) && has_quads(a.dout, in.value_depth) &&
                       has_quads(a.dquery, in.depth) && has_quads(a.dkey, in.depth) &&
                       has_quads(a.dvalue, in.value_depth);
  launch(context, vectors ? means_kernel<4> : means_kernel<1>, blocks_for(context, rows, kThreads / kRowLanes),
         kThreads, 0,
         Means{a.out, a.dout, WideDivisor(in.queries), WideDivisor(in.heads), rows, in.value_depth, means.as<float>()});
  const bool done = with_shapes(context, in, [&](auto, auto shape, auto products) {
    using S = decltype(shape);
    launch_walks<S>(context, backward_kernel<S, decltype(products)>, 2, vectors, a, means.as<const float>());
  });
  if (!done) run_general(context, a, means.as<const float>());
}

}  // namespace pydl::cuda
