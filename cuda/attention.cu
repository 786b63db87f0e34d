// Dot-product attention, a square tile of scores at a time, on the warp products of the matrix kernel.
//
// Forward, a block keeps a tile of queries and walks over the keys. Backward, it keeps a tile of keys and walks over
// the queries. Either way it has registers for kSide columns of one result, and computes the scores for itself. The
// blocks that make the keys' gradient also add to the queries', atomically.
#include "cuda/attention_tile.cuh"
#include "cuda/threads.cuh"
#include "kernels/attention.h"

namespace pydl::cuda {
namespace attention {
namespace {

// Between products, four neighbouring lanes share a row of the scores, in quads of four keys.
constexpr int kRowLanes = 4, kQuads = kSide / 4 / kRowLanes, kPasses = kSide * kRowLanes / kBlockThreads;
using Quad = Pack<4>;

__device__ __forceinline__ int own_row(int pass) { return threadIdx.x / kRowLanes + pass * (kSide / kPasses); }
__device__ __forceinline__ int own_column(int quad) { return (quad * kRowLanes + threadIdx.x % kRowLanes) * 4; }

__device__ __forceinline__ float row_sum(float x) {
  x += exchange(x, 1);
  return x + exchange(x, 2);
}
__device__ __forceinline__ float row_max(float x) {
  x = fmaxf(x, exchange(x, 1));
  return fmaxf(x, exchange(x, 2));
}

// The queries of one head, and what they attend to.
struct Head {
  const AttentionInput& in;
  int batch, head;

  __device__ __forceinline__ Rows by_query(const Heads& array, int64_t width) const {
    return {array.at<float>(batch, head), array.row_stride, static_cast<int>(in.queries), static_cast<int>(width)};
  }
  __device__ __forceinline__ Rows by_key(const Heads& array, int64_t width) const {
    return {array.at<float>(batch, head / static_cast<int>(in.group)), array.row_stride, static_cast<int>(in.keys),
            static_cast<int>(width)};
  }
  __device__ __forceinline__ int64_t row_index(int query) const {
    return (batch * in.heads + head) * in.queries + query;
  }
  __device__ __forceinline__ int64_t normaliser_offset(int query) const { return 2 * row_index(0) + query; }

  // The scores of a query and the four keys from `key`, given their dot products.
  __device__ __forceinline__ Quad scores(Quad dots, int query, int key) const {
    const int seen = query < in.queries ? static_cast<int>(in.keys_seen(query + 1)) - key : 0;
    Quad terms = Quad::all(0);
    if (in.mask.data) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i >= seen) continue;
        if (in.boolean)
          terms[i] = in.mask.at<uint8_t>(batch, head, query)[key + i] ? 0 : -INFINITY;
        else
          terms[i] = in.mask.at<float>(batch, head, query)[key + i];
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      dots[i] =
          i < seen && terms[i] != -INFINITY ? __fmaf_rn(dots[i], static_cast<float>(in.scale), terms[i]) : -INFINITY;
    return dots;
  }

  // Their weights after dropout.
  __device__ __forceinline__ Quad dropped(Quad weights, int query, int key) const {
    if (!in.ticket) return weights;
    const uint64_t counter = in.ticket->offset + in.counter(batch, head, query, key / 4);
    uint32_t words[4] = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0};
    formula::philox(words, in.ticket->seed);
    const auto p = static_cast<float>(in.dropout), scale = __frcp_rn(static_cast<float>(1 - in.dropout));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float unit = static_cast<float>(words[i] >> formula::kUnitShift) * static_cast<float>(formula::kUnitScale);
      weights[i] = formula::dropout(weights[i], unit, p, scale);
    }
    return weights;
  }
};

// The dot products of the rows from `query` of one array with those from `key` of another.
template <Method kMethod>
__device__ __forceinline__ Product<kMethod, Plain, Plain> dot_products(Buffer& a, const Rows& queries, int query,
                                                                       Buffer& b, const Rows& keys, int key) {
  Product<kMethod, Plain, Plain> dots;
#pragma unroll 1
  for (int column = 0; column < queries.width; column += kSide) {
    a.want(queries, query, column);
    b.want(keys, key, column);
    await_tiles();
    dots.add(a.tile, b.tile, queries.count - query, keys.count - key, queries.width - column);
    __syncthreads();  // the buffers may be filled again
  }
  return dots;
}

// Which tile of which head a block has, and which columns of the results.
struct Place {
  int tile, unit, column;

  __device__ __forceinline__ Place(int units, int chunks)
      : tile(blockIdx.x / chunks / units), unit(blockIdx.x / chunks % units), column(blockIdx.x % chunks * kSide) {}
};

constexpr size_t kForwardShared = (3 * kTileSize + kSide) * sizeof(float);

template <Method kMethod>
__global__ void __launch_bounds__(kBlockThreads, 2)
    forward_kernel(const __grid_constant__ Attention a, int units, int chunks) {
  const AttentionInput& in = a.input;
  const Place place(units, chunks);
  const Head head{in, place.unit / static_cast<int>(in.heads), place.unit % static_cast<int>(in.heads)};
  // Under a causal mask the last queries take longest, so they go first.
  const int first = (static_cast<int>(ceil_div(in.queries, kSide)) - 1 - place.tile) * kSide;
  const int rows = static_cast<int>(lesser(kSide, in.queries - first));
  const int columns = static_cast<int>(in.value_depth) - place.column;
  const int seen = static_cast<int>(in.keys_seen(first + rows));

  float* const shared = dynamic_shared<float>();
  Buffer queries(shared), others(shared + kTileSize);
  float *const weights = shared + 2 * kTileSize, *const factors = shared + 3 * kTileSize;
  using Mix = Product<kMethod, Plain, Transposed>;
  float sums[Mix::kSums] = {}, peaks[kPasses] = {-INFINITY, -INFINITY}, totals[kPasses] = {};

  for (int key = 0; key < seen; key += kSide) {
    others.forget();  // keys and values may start at one address and differ in stride
    dot_products<kMethod>(queries, head.by_query(in.query, in.depth), first, others, head.by_key(in.key, in.depth), key)
        .store(weights);
    others.forget();
    others.want(head.by_key(in.value, in.value_depth), key, place.column);
    __syncthreads();  // the dot products are stored
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = own_row(pass);
      Quad scores[kQuads];
      float peak = peaks[pass];
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        scores[q] = head.scores(Quad::load(weights, tile_offset(row, own_column(q))), first + row, key + own_column(q));
        for (const float score : scores[q].values) peak = fmaxf(peak, score);
      }
      peak = row_max(peak);
      const float top = peak == -INFINITY ? 0 : peak, decay = expf(peaks[pass] - top);
      peaks[pass] = peak, totals[pass] *= decay;
      if (threadIdx.x % kRowLanes == 0) factors[row] = decay;
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        for (float& score : scores[q].values) totals[pass] += score = expf(score - top);
        head.dropped(scores[q], first + row, key + own_column(q)).store(weights, tile_offset(row, own_column(q)));
      }
    }
    await_tiles();  // the weights, the factors and the values
    Mix mix;
    mix.add(weights, others.tile, rows, columns, seen - key);
    mix.for_each([&](int n, int row, int, float sum) { sums[n] = sums[n] * factors[row] + sum; });
    __syncthreads();  // all three may be overwritten
  }

#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int row = own_row(pass);
    const float total = row_sum(totals[pass]), factor = total == 0 ? 0 : __frcp_rn(total);
    if (threadIdx.x % kRowLanes) continue;
    factors[row] = factor;
    if (row >= rows || place.column) continue;
    float* normaliser = static_cast<float*>(a.normaliser) + head.normaliser_offset(first + row);
    normaliser[0] = peaks[pass] == -INFINITY ? 0 : peaks[pass];
    normaliser[in.queries] = factor;
  }
  __syncthreads();  // the factors are stored
  float* out = a.out.at<float>(head.batch, head.head, first) + place.column;
  Mix().for_each([&](int n, int row, int column, float) {
    if (row < rows && column < columns) out[row * a.out.row_stride + column] = sums[n] * factors[row];
  });
}

// means [batch, heads, queries] = the dot product of out and dout: the mean gradient of a query's weights.
__global__ void __launch_bounds__(kThreads) means_kernel(const __grid_constant__ AttentionBackward a, float* means) {
  const AttentionInput& in = a.input;
  const int64_t index = thread_index() / kRowLanes, query = index % in.queries;
  const int64_t head = index / in.queries % in.heads, batch = index / in.queries / in.heads;
  const float *out = a.out.at<float>(batch, head, query), *dout = a.dout.at<float>(batch, head, query);
  float sum = 0;
  for (int64_t i = threadIdx.x % kRowLanes; batch < in.batch && i < in.value_depth; i += kRowLanes)
    sum += out[i] * dout[i];
  sum = row_sum(sum);
  if (batch < in.batch && threadIdx.x % kRowLanes == 0) means[index] = sum;
}

// Turns a tile of dot products into weights after dropout, which multiplies those that it takes by `lost`.
__device__ __forceinline__ void make_weights(const Head& head, const float* normalisers, int first, int key, float lost,
                                             float* tile) {
#pragma unroll 1
  for (int pass = 0; pass < kPasses; ++pass) {
    const int row = own_row(pass), query = first + row;
    const float* normaliser = normalisers + head.normaliser_offset(query);
    const bool exists = query < head.in.queries;
    const float top = exists ? normaliser[0] : 0, factor = exists ? normaliser[head.in.queries] : 0;
#pragma unroll 2
    for (int q = 0; q < kQuads; ++q) {
      const int at = tile_offset(row, own_column(q));
      Quad weights = head.scores(Quad::load(tile, at), query, key + own_column(q));
      const Quad kept = head.dropped(Quad::all(1), query, key + own_column(q));
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[i] = expf(weights[i] - top) * factor * (kept[i] == 0 ? lost : kept[i]);
      weights.store(tile, at);
    }
  }
}

// All that sm_75 has, so keys and values take turns in one tile, and the weights and their gradients in another.
constexpr size_t kBackwardShared = 4 * kTileSize * sizeof(float);

template <Method kMethod>
__global__ void __launch_bounds__(kBlockThreads, 2)
    backward_kernel(const __grid_constant__ AttentionBackward a, const float* means, int units, int chunks) {
  const AttentionInput& in = a.input;
  const Place place(units, chunks);
  const int group = static_cast<int>(in.group), key_heads = static_cast<int>(in.heads) / group;
  const int batch = place.unit / key_heads, key_head = place.unit % key_heads, key = place.tile * kSide;
  const int count = static_cast<int>(lesser(kSide, in.keys - key));
  const int key_columns = static_cast<int>(round_up(in.depth, kSide));
  const bool values = place.column >= key_columns;  // whose gradient this block makes
  const int column = values ? place.column - key_columns : place.column;
  const int columns = static_cast<int>(values ? in.value_depth : in.depth) - column;
  const int first_query = static_cast<int>(greater(0, key - in.reach)) / kSide * kSide;

  float* const shared = dynamic_shared<float>();
  Buffer queries(shared), others(shared + kTileSize), douts(shared + 2 * kTileSize);
  float* const work = shared + 3 * kTileSize;
  Product<kMethod, Transposed, Transposed> sums;

  for (int h = key_head * group; h < (key_head + 1) * group; ++h) {
    for (int first = first_query; first < in.queries; first += kSide) {
      const Head head{in, batch, h};
      const int rows = static_cast<int>(lesser(kSide, in.queries - first));
      dot_products<kMethod>(queries, head.by_query(in.query, in.depth), first, others, head.by_key(in.key, in.depth),
                            key)
          .store(work);
      douts.want(head.by_query(a.dout, in.value_depth), first, values ? column : 0);
      if (!values) {
        others.forget();
        others.want(head.by_key(in.value, in.value_depth), key, 0);
      }
      __syncthreads();  // the dot products are stored
      make_weights(head, static_cast<const float*>(a.normaliser), first, key, values ? 0 : -1, work);
      if (!values) {
        // The barriers within publish the weights.
        const auto dweights = dot_products<kMethod>(douts, head.by_query(a.dout, in.value_depth), first, others,
                                                    head.by_key(in.value, in.value_depth), key);
        others.forget();
        others.want(head.by_key(in.key, in.depth), key, column);
        queries.want(head.by_query(in.query, in.depth), first, column);
        const float* own_means = means + head.row_index(first);
        const auto scale = static_cast<float>(in.scale), survival = static_cast<float>(1 - in.dropout);
        dweights.for_each([&](int, int row, int k, float dweight) {
          float& weight = work[tile_offset(row, k)];
          const float mean = row < rows ? __ldg(own_means + row) : 0;
          weight *= scale * (weight < 0 ? mean : dweight - mean * survival);
        });
      }
      await_tiles();  // the weights or the gradients of the dot products, and what they multiply
      sums.add(work, values ? douts.tile : queries.tile, count, columns, rows);
      if (values) {
        __syncthreads();  // every tile may be overwritten
        continue;
      }
      Product<kMethod, Plain, Transposed> dquery;
      dquery.add(work, others.tile, rows, columns, count);
      douts.forget();
      dquery.store(douts.tile);
      write_tile(douts.tile, a.dquery.at<float>(batch, h, first) + column, a.dquery.row_stride, rows, columns,
                 [](float* to, float sum) { atomicAdd(to, sum); });
    }
  }

  const Heads& result = values ? a.dvalue : a.dkey;
  sums.store(work);
  write_tile(work, result.at<float>(batch, key_head, key) + column, result.row_stride, count, columns,
             [](float* to, float sum) { *to = sum; });
}

// Calls use(constant) with the method that the scores would get as a matrix product, but TF32 in place of bf16.
// Planning it also refuses sizes that 32-bit indices cannot reach.
template <class Use>
void with_method(const Context& context, const AttentionInput& in, Use use) {
  const int64_t depth = greater(in.depth, in.value_depth);
  switch (gemm::choose_method(properties(context.device.index), {1, in.queries, in.keys, depth})) {
    case Method::Fma: return use(gemm::Constant<Method::Fma>{});
    case Method::SplitTf32: return use(gemm::Constant<Method::SplitTf32>{});
    default: return use(gemm::Constant<Method::Tf32>{});
  }
}

}  // namespace
}  // namespace attention

template <>
void Backend::run(const Context& context, const Attention& a) {
  using namespace attention;
  const AttentionInput& in = a.input;
  const int64_t units = in.batch * in.heads, chunks = ceil_div(in.value_depth, kSide);
  const dim3 grid = blocks_for(context, ceil_div(in.queries, kSide) * units * chunks, 1);
  with_method(context, in, [&](auto method) {
    launch(context, forward_kernel<decltype(method)::kValue>, grid, kBlockThreads, kForwardShared, a,
           static_cast<int>(units), static_cast<int>(chunks));
  });
}

template <>
void Backend::run(const Context& context, const AttentionBackward& a) {
  using namespace attention;
  const AttentionInput& in = a.input;
  const int64_t rows = in.batch * in.heads * in.queries, units = in.batch * in.heads / in.group;
  const int64_t chunks = ceil_div(in.depth, kSide) + ceil_div(in.value_depth, kSide);
  const dim3 grid = blocks_for(context, ceil_div(in.keys, kSide) * units * chunks, 1);
  const Scratch means(context, rows * sizeof(float));
  check(cudaMemsetAsync(a.dquery.data, 0, rows * in.depth * sizeof(float), static_cast<cudaStream_t>(context.stream)),
        context.op);
  launch(context, means_kernel, blocks_for(context, rows, kThreads / kRowLanes), kThreads, 0, a, means.as<float>());
  with_method(context, in, [&](auto method) {
    launch(context, backward_kernel<decltype(method)::kValue>, grid, kBlockThreads, kBackwardShared, a,
           means.as<const float>(), static_cast<int>(units), static_cast<int>(chunks));
  });
}

}  // namespace pydl::cuda
