// How a block of attention walks: its warps own a strip of rows each, of the queries or (kByKey) of the keys, and
// tiles of the other side's rows pass through shared memory.
#pragma once

#include "cuda/attention_strip.cuh"

namespace pydl::cuda::attention {

// The block's own rows of one array. Each warp copies and splits its strip.
template <int kDepth>
struct OwnRows {
  static constexpr int kWarpWords = kStripRows * kDepth;

  uint32_t* words;
  float down[2];  // scales the lane's rows back

  __device__ __forceinline__ void fetch(const Rows& from, int warp, int row, bool vectors) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) band(warp, r).fetch(from, row + r, vectors);
  }

  template <class M>
  __device__ __forceinline__ void split(int warp) {
#pragma unroll
    for (int r = 0; r < 2; ++r) down[r] = band(warp, r).template split<M>();
  }

 private:
  __device__ __forceinline__ Band<kDepth> band(int warp, int r) const {
    return {words + (2 * warp + r) * Band<kDepth>::kWords};
  }
};

// The same kRows rows of two arrays, and some numbers for each row. The block's warps share out the bands.
template <int kDepth, int kRows>
struct Tiles {
  // The first two scale the rows of the arrays back. The rest are for queries, backward.
  enum Note { kFirstDown, kSecondDown, kTop, kFactor, kMean, kNotes };
  static constexpr int kWords = (2 * kDepth + kNotes) * kRows;

  uint32_t* words;

  __device__ __forceinline__ uint32_t* tile(int array) const { return words + array * kRows * kDepth; }
  __device__ __forceinline__ float* notes(int note) const { return reinterpret_cast<float*>(tile(2)) + note * kRows; }

  __device__ __forceinline__ void fetch(const Rows& first, const Rows& second, int warp, int row, bool vectors) const {
    own_bands(warp, [&](int band, int offset) {
      Band<kDepth>{tile(0) + band * Band<kDepth>::kWords}.fetch(first, row + offset, vectors);
      Band<kDepth>{tile(1) + band * Band<kDepth>::kWords}.fetch(second, row + offset, vectors);
    });
  }

  // Waits for this thread's copies.
  template <class M>
  __device__ __forceinline__ void split(int warp) const {
    ptx::commit_copies();
    ptx::wait_copies<0>();
    own_bands(warp, [&](int band, int offset) {
#pragma unroll
      for (int array = 0; array < 2; ++array) {
        const float down = Band<kDepth>{tile(array) + band * Band<kDepth>::kWords}.template split<M>();
        if (threadIdx.x % kRowLanes == 0) notes(array)[offset] = down;
      }
    });
  }

 private:
  // Calls visit(band, the lane's row). The rows are dealt out as the columns of a Strip are.
  template <class Visit>
  static __device__ __forceinline__ void own_bands(int warp, Visit visit) {
    const int g = threadIdx.x % kWarpSize / kRowLanes;
#pragma unroll 1
    for (int band = warp; band < kRows / 8; band += blockDim.x / kWarpSize)
      visit(band, (band >> 1) * 16 + g / 2 * 4 + (band & 1) * 2 + g % 2);
  }
};

// The barrier between two steps: the tiles of the next are split, and those of the last may be overwritten.
template <class M>
__device__ __forceinline__ void change_tiles() {
  if constexpr (M::kTogether) ptx::together::publish_squares();
  __syncthreads();
}

// Where a warp's strip meets a tile: which pairs of query and key count, and by how much. Making one reads the mask
// and draws the dropout, which is best done while the dot products are under way.
template <bool kByKey, int kRows>
class Meeting {
 public:
  // `row` is the lane's first own row, and `first` the tile's first row.
  __device__ __forceinline__ Meeting(const Head& head, int row, int first, bool mask_vectors)
      : in_(head.in), row_(row), first_(first), kept_(in_.ticket ? draw(head) : 0) {
    if (in_.mask.data && in_.boolean) read_mask<uint8_t>(head, mask_vectors);
    if (in_.mask.data && !in_.boolean) read_mask<float>(head, mask_vectors);
  }

  // Turns the dot products into scores. `factors` are the scale times what scales the own rows back.
  // They are rounded in the same way whichever side owns them, as backward must find the bits that forward had.
  __device__ __forceinline__ void score(Strip<kRows>& dots, const float (&factors)[2], const float* downs) {
    const ByColumn<kRows> down(downs);
    if (in_.mask.data)
      dots.for_each([&](int r, int j, float& dot) { dot = masked_score(dot * down(r, j), factors[r], terms_(r, j)); });
    else
      dots.for_each([&](int r, int j, float& dot) { dot = __fmul_rn(dot * down(r, j), factors[r]); });

    // The lane's first row sees the columns up to `edge` or, if it is a key, is seen by those from there on.
    const int reach = static_cast<int>(in_.reach), end = columns() - column();
    const int edge = (kByKey ? row_ - reach : row_ + reach) - column();
    constexpr int kLast = kRows - 13;  // of a lane's columns
    if (__all_sync(kFullWarp, end > kLast && (kByKey ? edge < 0 : edge >= kLast))) return;
    dots.for_each([&](int r, int j, float& score) {
      const int c = dots.column(j);
      if (c >= end || (kByKey ? c < edge + r : c > edge + r)) score = -INFINITY;
    });
  }

  // Multiplies by 0 where dropout does.
  __device__ __forceinline__ void drop(Strip<kRows>& x) const {
    if (in_.ticket) x.for_each([&](int r, int j, float& value) { value *= kept_ >> bit(r, j) & 1 ? 1.0f : 0.0f; });
  }

 private:
  __device__ __forceinline__ int column() const { return first_ + lane_column(); }
  __device__ __forceinline__ int columns() const { return static_cast<int>(kByKey ? in_.queries : in_.keys); }

  // Four neighbouring keys share one draw.
  static __device__ __forceinline__ int bit(int r, int j) {
    return j / 4 * 8 + (kByKey ? j % 2 * 4 + j % 4 / 2 * 2 + r : r * 4 + j % 4);
  }

  __device__ __forceinline__ uint32_t draw(const Head& head) const {
    uint32_t bits = 0;
#pragma unroll 1
    for (int n = 0; n < kRows / 16; ++n)
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int at = column() + 16 * n;
        bits |= (kByKey ? head.kept(at + (row_ & 2) + i, row_ & -4) : head.kept(row_ + i, at)) << (8 * n + 4 * i);
      }
    if (!kByKey) return bits;
    // Two lanes have the halves of four keys, and each drew for two of their four queries.
    constexpr uint32_t kLower = 0x33333333;
    const uint32_t other = exchange(bits, kRowLanes);
    return row_ & 2 ? (other >> 2 & kLower) | (bits & ~kLower) : (bits & kLower) | (other << 2 & ~kLower);
  }

  // Reads runs of neighbouring keys. With `vectors`, they are whole and aligned.
  template <class T>
  __device__ __forceinline__ void read_mask(const Head& head, bool vectors) {
    constexpr int kRun = kByKey ? 2 : 4;
    struct alignas(kRun * sizeof(T)) Run {
      T values[kRun];
    };
    const int queries = static_cast<int>(in_.queries), keys = static_cast<int>(in_.keys);
    const int first_query = kByKey ? column() : row_, first_key = kByKey ? row_ : column();
    const auto read = [&](auto load) {
      // Stepping from query to query keeps the compiler from holding an offset for each through the whole walk.
      const T* from = in_.mask.at<T>(head.batch, head.head, first_query) + first_key;
#pragma unroll
      for (int n = 0; n < kRows / 2 / kRun; ++n) {
        const int query = kByKey ? terms_.column(n) : n % 2, key = kByKey ? 0 : n / 2 * 16;
        Run run = {};
        load(run, from + (kByKey ? 0 : query * in_.mask.row_stride + key),
             query < queries - first_query ? keys - first_key - key : 0);
        if (kByKey) from = ptx::settled(from + (terms_.column(n + 1) - query) * in_.mask.row_stride);
#pragma unroll
        for (int i = 0; i < kRun; ++i)
          (kByKey ? terms_(i, n) : terms_(n % 2, n / 2 * 4 + i)) = mask_term(run.values[i]);
      }
    };
    if (vectors)
      read([](Run& run, const T* from, int count) {
        if (count > 0) run = *reinterpret_cast<const Run*>(from);
      });
    else
      read([](Run& run, const T* from, int count) {
#pragma unroll
        for (int i = 0; i < kRun; ++i)
          if (i < count) run.values[i] = from[i];
      });
  }

  const AttentionInput& in_;
  int row_, first_;
  uint32_t kept_;
  Strip<kRows> terms_ = {};
};

}  // namespace pydl::cuda::attention
