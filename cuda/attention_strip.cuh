// The two products of attention, for a warp that owns 16 rows: their dot products with the rows of a tile, and sums of
// the tile's rows under weights.
//
// Tensor cores multiply float16 twice as fast as TF32, and it has as many digits, but little range. So every row, of
// an operand or of weights, is scaled by its own power of two to just below 2^15, and split into a high and a low
// float16 part. Three products of parts are as accurate as float32.
#pragma once

#include "cuda/attention.cuh"
#include "cuda/ptx_squares.cuh"

namespace pydl::cuda::attention {

inline constexpr int kStripRows = 16;
inline constexpr int kTeamWarps = 4;  // start their products together

// Unless kPrecise there is only the high part. kTogether uses the products of ptx::together.
template <bool kPrecise_, bool kTogether_>
struct Products {
  static constexpr bool kPrecise = kPrecise_, kTogether = kTogether_;

  // Completes all but the latest kLeft products that were started.
  template <int kLeft, int kCount>
  static __device__ __forceinline__ void wait([[maybe_unused]] float (&sums)[kCount]) {
    if constexpr (kTogether) ptx::wait_products<kLeft>(sums);
  }
};

// The same in all lanes, which the shuffle lets the compiler know.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kFullWarp, threadIdx.x / kWarpSize, 0); }
__device__ __forceinline__ int lane_row() { return threadIdx.x % kWarpSize / kRowLanes * 2; }
__device__ __forceinline__ int lane_column() { return threadIdx.x % kRowLanes * 4; }

// A warp's 16 rows in registers. A product does not care how rows and columns are numbered, so they are dealt out to
// give a lane neighbours: the two rows from lane_row(), and of each 16 columns the four from lane_column().
template <int kWidth>
struct Strip {
  static constexpr int kColumns = kWidth / kRowLanes;  // of a lane

  float values[2 * kColumns];  // in the tensor cores' order

  static __device__ __forceinline__ int index(int r, int j) { return j / 2 * 4 + r * 2 + j % 2; }
  // Counted from lane_column().
  static __device__ __forceinline__ int column(int j) { return j / 4 * 16 + j % 4; }

  __device__ __forceinline__ float& operator()(int r, int j) { return values[index(r, j)]; }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j)
#pragma unroll
      for (int r = 0; r < 2; ++r) visit(r, j, (*this)(r, j));
  }

  // Writes the lane's rows, times `factors`, to `row` and the next. With `vectors`, quads are whole and aligned.
  __device__ __forceinline__ void store(const Rows& to, int row, const float (&factors)[2], bool vectors) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* const start = to.data + (row + r) * to.stride + lane_column();
      const int width = row + r < to.count ? to.width - lane_column() : 0;
      const auto result = [&](int j) { return (*this)(r, j) * factors[r]; };
      if (vectors) {
#pragma unroll
        for (int j = 0; j < kColumns; j += 4)
          if (column(j) < width)
            ptx::store_quad(start + column(j), {result(j), result(j + 1), result(j + 2), result(j + 3)});
      } else {
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          if (column(j) < width) start[column(j)] = result(j);
      }
    }
  }
};

// A number for each of a lane's columns of a strip, read from shared memory.
template <int kWidth>
struct ByColumn {
  Quad quads[kWidth / 16];

  __device__ __forceinline__ explicit ByColumn(const float* shared) {
#pragma unroll
    for (int n = 0; n < kWidth / 16; ++n) quads[n] = Quad::load(shared, 16 * n + lane_column());
  }
  __device__ __forceinline__ float operator()(int, int j) const { return quads[j / 4][j % 4]; }
};

// The powers of two that take a row into float16's range and back, given its largest magnitude in this lane.
struct Scaling {
  float up, down;

  __device__ __forceinline__ explicit Scaling(float largest) {
    const uint32_t exponent = __float_as_uint(fmaxf(row_max(largest), 0x1p-112f)) & 0x7f800000;
    down = __uint_as_float(exponent - (14 << 23));
    up = __uint_as_float((268u << 23) - exponent);
  }

  template <class M>
  __device__ __forceinline__ void split(float x, float y, uint32_t& high, uint32_t& low) const {
    high = ptx::to_half_pair(x * up, y * up);
    const float2 rounded = ptx::from_half_pair(high);
    low = M::kPrecise ? ptx::to_half_pair(x * up - rounded.x, y * up - rounded.y) : 0;
  }
};

// Eight rows of a tile in shared memory. One warp copies them in as floats, and then splits them where they lie: each
// 8 columns become a square of high parts and one of low parts.
template <int kDepth>
struct Band {
  static constexpr int kWords = 8 * kDepth;
  static constexpr int kLow = ptx::kSquareWords, kPair = 2 * kLow, kStep = 2 * kPair;  // a step is 16 columns

  uint32_t* words;

  // Starts to copy the lane's `row`, with zeros past the ends.
  __device__ __forceinline__ void fetch(const Rows& from, int row, bool vectors) const {
    const float* const start = from.data + row * from.stride + lane_column();
    const int width = row < from.count ? from.width - lane_column() : 0;
    if (vectors) {
#pragma unroll
      for (int n = 0; n < kDepth / 16; ++n)
        ptx::copy_async<float4>(floats() + n * kStep, start + 16 * n, 16 * n < width);
      return;
    }
#pragma unroll 1
    for (int j = 0; j < Strip<kDepth>::kColumns; ++j) {
      const int column = Strip<kDepth>::column(j);
      ptx::copy_async<float>(floats() + j / 4 * kStep + j % 4, start + column, column < width);
    }
  }

  // Once the copies have landed. Returns what scales the lane's row back.
  template <class M>
  __device__ __forceinline__ float split() const {
    Quad quads[kDepth / 16];
    float largest = 0;
#pragma unroll
    for (int n = 0; n < kDepth / 16; ++n) {
      const Quad& quad = quads[n] = Quad::load(floats(), n * kStep);
      largest = fmaxf(largest, fmaxf(fmaxf(fabsf(quad[0]), fabsf(quad[1])), fmaxf(fabsf(quad[2]), fabsf(quad[3]))));
    }
    const Scaling scaling(largest);
    __syncwarp();  // every lane has read its floats
#pragma unroll
    for (int n = 0; n < kDepth / 16; ++n) {
      uint32_t parts[4];
      scaling.split<M>(quads[n][0], quads[n][1], parts[0], parts[1]);
      scaling.split<M>(quads[n][2], quads[n][3], parts[2], parts[3]);
      if constexpr (M::kTogether)
        ptx::together::store(words + n * kStep, parts);
      else
        ptx::store_squares(words + n * kStep, parts);
    }
    return scaling.down;
  }

 private:
  __device__ __forceinline__ float* floats() const {
    return reinterpret_cast<float*>(words) + threadIdx.x % kWarpSize * 4;
  }
};

// Calls multiply(step, part of a, part of b, add) for the terms of a product a * b, where part 1 is the low one, and
// `add` is false at first. Tensor cores round towards zero at every step, so the small terms go first, and the sums
// must be short. kSwapped gives the order that has the same bits as when a and b change places.
template <class M, bool kSwapped, int kSteps, class Multiply>
__device__ __forceinline__ void add_terms(Multiply multiply) {
  constexpr int kFirst = M::kPrecise ? 0 : 2;
  if constexpr (M::kTogether) ptx::begin_products();
#pragma unroll
  for (int term = kFirst; term < 3; ++term)
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      multiply(step, term == kSwapped, term == !kSwapped, term > kFirst || step);
  if constexpr (M::kTogether) ptx::commit_products();
}

// Starts the dot products, still scaled, of the warp's rows of `own` with all rows of `tile`.
// M::wait completes them.
template <class M, bool kSwapped, int kDepth, int kRows>
__device__ __forceinline__ void start_dots(Strip<kRows>& dots, const uint32_t* own, int warp, const uint32_t* tile) {
  using B = Band<kDepth>;
  if constexpr (M::kTogether) {
    using namespace ptx::together;
    const Squares a(own + (warp & -kTeamWarps) * 2 * B::kWords, B::kPair, B::kWords), b(tile, B::kPair, B::kWords);
    add_terms<M, kSwapped, kDepth / 16>([&](int n, int i, int j, bool add) {
      multiply(dots.values, a.at(n * B::kStep + i * B::kLow), b.at(n * B::kStep + j * B::kLow), add);
    });
  } else {
    dots = {};
#pragma unroll 1
    for (int n = 0; n < kDepth / 16; ++n) {
      uint32_t a[2][4], b[4];
#pragma unroll
      for (int i = 0; i < 1 + M::kPrecise; ++i)
        ptx::load_squares<false>(a[i], own + 2 * warp * B::kWords + n * B::kStep + i * B::kLow, B::kWords, B::kPair);
#pragma unroll
      for (int band = 0; band < kRows / 8; ++band) {
        ptx::load_squares<false>(b, tile + band * B::kWords + n * B::kStep, B::kPair, B::kLow);
        float sums[4] = {};
        add_terms<M, kSwapped, 1>([&](int, int i, int j, bool) {
          ptx::mma_half(sums, {a[i][0], a[i][1], a[i][2], a[i][3]}, {b[2 * j], b[2 * j + 1]});
        });
#pragma unroll
        for (int i = 0; i < 4; ++i) dots.values[4 * band + i] += sums[i];
      }
    }
  }
}

// A strip of weights for the kRows rows of a tile, as tensor cores take it.
template <class M, int kRows>
class Weights {
 public:
  Weights() = default;

  // `downs` scale the tile's rows back.
  __device__ __forceinline__ Weights(Strip<kRows> weights, const float* downs) {
    const ByColumn<kRows> down(downs);
    float largest[2] = {};
    weights.for_each([&](int r, int j, float& weight) { largest[r] = fmaxf(largest[r], fabsf(weight *= down(r, j))); });
    const Scaling scalings[2] = {Scaling(largest[0]), Scaling(largest[1])};
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      uint32_t &high = parts_[i / 4][0][i % 4], &low = parts_[i / 4][1][i % 4];
      scalings[i % 2].template split<M>(weights.values[2 * i], weights.values[2 * i + 1], high, low);
      high = ptx::settled(high), low = M::kPrecise ? ptx::settled(low) : 0;
    }
    downs_[0] = scalings[0].down, downs_[1] = scalings[1].down;
  }

  // Adds the tile's rows, of `width` before padding, under these weights to `sums`. It first calls meanwhile(), if
  // kTogether with the tensor cores already at work on kPiece of the columns.
  template <int kPiece, int kDepth, class Meanwhile>
  __device__ __forceinline__ void mix(Strip<kDepth>& sums, const uint32_t* tile, int64_t width,
                                      Meanwhile meanwhile) const {
    using B = Band<kDepth>;
    if constexpr (M::kTogether) {
      using namespace ptx::together;
      const Squares b(tile, B::kWords, B::kPair);
#pragma unroll
      for (int column = 0; column < kDepth; column += kPiece) {
        if (column && column >= width) break;
        Strip<kPiece> piece;
        add_terms<M, false, kRows / 16>([&](int n, int i, int j, bool add) {
          multiply(piece.values, parts_[n][i], b.at(column / 16 * B::kStep + 2 * n * B::kWords + j * B::kLow), add);
        });
        if (column == 0) meanwhile();
        M::template wait<0>(piece.values);
        piece.for_each([&](int r, int j, float sum) { sums(r, column / kRowLanes + j) += sum * downs_[r]; });
      }
    } else {
      meanwhile();
#pragma unroll
      for (int pair = 0; pair < kDepth / 8; ++pair) {
        if (pair % 2 == 0 && 8 * pair >= width) break;  // which also keeps the compiler from loading all at once
        uint32_t b[kRows / 16][4];
#pragma unroll
        for (int n = 0; n < kRows / 16; ++n)
          ptx::load_squares<true>(b[n], tile + 2 * n * B::kWords + pair * B::kPair, B::kWords, B::kLow);
        float piece[4] = {};
        add_terms<M, false, kRows / 16>([&](int n, int i, int j, bool) {
          const uint32_t* a = parts_[n][i];
          ptx::mma_half(piece, {a[0], a[1], a[2], a[3]}, {b[n][2 * j], b[n][2 * j + 1]});
        });
#pragma unroll
        for (int i = 0; i < 4; ++i) sums.values[4 * pair + i] += piece[i] * downs_[i / 2];
      }
    }
  }

 private:
  uint32_t parts_[kRows / 16][2][4];  // high and low
  float downs_[2];
};

}  // namespace pydl::cuda::attention
