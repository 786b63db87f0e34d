// Dot-product attention for any depth and any card, a square tile of scores at a time, on the warp products of the
// matrix kernel.
//
// Forward, a block keeps a tile of queries and walks over the keys. Backward, it keeps a tile of keys and walks over
// the queries. Either way it has registers for kSide columns of one result, and computes the scores for itself. The
// blocks that make the keys' gradient also add to the queries', atomically.
#include "cuda/attention_tile.cuh"

namespace pydl::cuda::attention {
namespace {

// Between products, the lanes that share a row of the scores take it in quads of four keys.
constexpr int kQuads = kSide / 4 / kRowLanes, kPasses = kSide * kRowLanes / kBlockThreads;

__device__ __forceinline__ int own_row(int pass) { return threadIdx.x / kRowLanes + pass * (kSide / kPasses); }
__device__ __forceinline__ int own_column(int quad) { return (quad * kRowLanes + threadIdx.x % kRowLanes) * 4; }

// The scores of a query and the four keys from `key`, given their dot products.
__device__ __forceinline__ Quad scores_of(const Head& head, Quad dots, int query, int key) {
  const AttentionInput& in = head.in;
  const int seen = query < in.queries ? static_cast<int>(in.keys_seen(query + 1)) - key : 0;
  Quad terms = Quad::all(0);
  if (in.mask.data) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= seen) continue;
      terms[i] = in.boolean ? mask_term(in.mask.at<uint8_t>(head.batch, head.head, query)[key + i])
                            : in.mask.at<float>(head.batch, head.head, query)[key + i];
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    dots[i] = masked_score(dots[i], static_cast<float>(in.scale), i < seen ? terms[i] : -INFINITY);
  return dots;
}

// Their weights after dropout.
__device__ __forceinline__ Quad dropped(const Head& head, Quad weights, int query, int key) {
  if (!head.in.ticket) return weights;
  const uint32_t kept = head.kept(query, key);
  const float boost = head.boost();
#pragma unroll
  for (int i = 0; i < 4; ++i) weights[i] *= kept >> i & 1 ? boost : 0;
  return weights;
}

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
  const int h = place.unit % static_cast<int>(in.heads);
  const Head head{in, place.unit / static_cast<int>(in.heads), h, h / static_cast<int>(in.group)};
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
        scores[q] =
            scores_of(head, Quad::load(weights, tile_offset(row, own_column(q))), first + row, key + own_column(q));
        for (const float score : scores[q].values) peak = fmaxf(peak, score);
      }
      peak = row_max(peak);
      const float top = peak == -INFINITY ? 0 : peak, decay = expf(peaks[pass] - top);
      peaks[pass] = peak, totals[pass] *= decay;
      if (threadIdx.x % kRowLanes == 0) factors[row] = decay;
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        for (float& score : scores[q].values) totals[pass] += score = expf(score - top);
        dropped(head, scores[q], first + row, key + own_column(q)).store(weights, tile_offset(row, own_column(q)));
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
      Quad weights = scores_of(head, Quad::load(tile, at), query, key + own_column(q));
      const Quad kept = dropped(head, Quad::all(1), query, key + own_column(q));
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
      const Head head{in, batch, h, key_head};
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
template <class Use>
void with_method(const Context& context, const AttentionInput& in, Use use) {
  const int64_t depth = greater(in.depth, in.value_depth);
  constexpr int64_t kMost = 1 << 30;  // leaves room to step past the end in 32 bits
  PYDL_CHECK(Value, greater(greater(in.queries, in.keys), depth) <= kMost, context.op, ": ", in.queries,
             " queries and ", in.keys, " keys of depth ", depth, " are too many for the GPU, where no size may exceed ",
             kMost);
  switch (gemm::choose_method(properties(context.device.index), {1, in.queries, in.keys, depth})) {
    case Method::Fma: return use(std::integral_constant<Method, Method::Fma>{});
    case Method::SplitTf32: return use(std::integral_constant<Method, Method::SplitTf32>{});
    default: return use(std::integral_constant<Method, Method::Tf32>{});
  }
}

}  // namespace

void run_general(const Context& context, const Attention& a) {
  const AttentionInput& in = a.input;
  const int64_t units = in.batch * in.heads, chunks = ceil_div(in.value_depth, kSide);
  const dim3 grid = blocks_for(context, ceil_div(in.queries, kSide) * units * chunks, 1);
  with_method(context, in, [&](auto method) {
    launch(context, forward_kernel<decltype(method)::value>, grid, kBlockThreads, kForwardShared, a,
           static_cast<int>(units), static_cast<int>(chunks));
  });
}

void run_general(const Context& context, const AttentionBackward& a, const float* means) {
  const AttentionInput& in = a.input;
  const int64_t rows = in.batch * in.heads * in.queries, units = in.batch * in.heads / in.group;
  const int64_t chunks = ceil_div(in.depth, kSide) + ceil_div(in.value_depth, kSide);
  const dim3 grid = blocks_for(context, ceil_div(in.keys, kSide) * units * chunks, 1);
  check(cudaMemsetAsync(a.dquery.data, 0, rows * in.depth * sizeof(float), static_cast<cudaStream_t>(context.stream)),
        context.op);
  with_method(context, in, [&](auto method) {
    launch(context, backward_kernel<decltype(method)::value>, grid, kBlockThreads, kBackwardShared, a, means,
           static_cast<int>(units), static_cast<int>(chunks));
  });
}

}  // namespace pydl::cuda::attention
