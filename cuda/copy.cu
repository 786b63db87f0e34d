// Copies, fills and conversions. A plain copy moves 16 bytes a thread where it can, and one that transposes goes
// through shared memory so that both its reads and its writes are coalesced.
#include <vector>

#include "cuda/batch.cuh"
#include "cuda/loop.cuh"
#include "kernels/copies.h"

namespace pydl::cuda {
namespace {

template <class Word>
struct Move {
  static constexpr int kOperands = 2, kPoints = sizeof(Word) == 16 ? 2 : sizeof(Word) == 8 ? 4 : 8;
  Word* out;
  Input<Word> in;

  __device__ Word load(const Offsets<2>& at) const { return in[at.of[1]]; }
  __device__ void store(int64_t at, Word value) const { out[at] = value; }
};

template <class Word>
void move(const Context& context, const Loop& loop, DType type) {
  launch_loop(context, loop, Move<Word>{static_cast<Word*>(loop.operands[0].data), {loop.operands[1], type}});
}

template <class From>
struct Convert {
  static constexpr int kOperands = 2, kPoints = sizeof(From) == 8 ? 4 : 8;
  DType to;
  void* out;
  const From* in;

  __device__ From load(const Offsets<2>& at) const { return in[at.of[1]]; }
  __device__ void store(int64_t at, From value) const { store_as(to, out, at, value); }
};

// The same loop over groups of `group` neighbouring elements.
Loop grouped(Loop loop, int64_t group) {
  loop.count /= group;
  loop.sizes[0] /= group;
  for (int n = 0; n < 2; ++n)
    for (int d = 1; d < loop.ndim; ++d) loop.operands[n].strides[d] /= group;
  return loop;
}

// A tile has 64 x 64 elements, or as many in another shape if one axis is shorter.
constexpr int kTileShift = 12, kTile = 1 << kTileShift, kSide = 64, kShortestSide = 4;

// out[i + j * out_stride] = in[i * in_stride + j], for i < width and j < height, in each plane.
struct Transposition {
  uint32_t* out;
  const uint32_t* in;
  int width, height, out_stride, in_stride;
  int width_shift;  // of a tile
  Divisor tiles_across, tiles_down;
  Walk<2> planes;
};

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    transpose_kernel(const __grid_constant__ Awaited<Transposition> given) {
  const Transposition& t = given.get();
  PYDL_SHARED(tile, uint32_t[kTile + kTile / kShortestSide]);
  const int height_shift = kTileShift - t.width_shift;
  const int pitch = (1 << height_shift) + max(kWarpSize >> t.width_shift, 1);  // spreads a column over the banks
  const int line = t.tiles_across.divide(blockIdx.x), plane = t.tiles_down.divide(line);
  const int i0 = (blockIdx.x - line * t.tiles_across.value) << t.width_shift;
  const int j0 = (line - plane * t.tiles_down.value) << height_shift;
  const int width = t.width - i0, height = t.height - j0;
  Offsets<2> at[1];
  t.planes.locate(plane, 0, at);
  const uint32_t* in = t.in + at[0].of[1] + (i0 * t.in_stride + j0);
  uint32_t* out = t.out + at[0].of[0] + (j0 * t.out_stride + i0);
  uint32_t values[kTile / kThreads];
#pragma unroll
  for (int step = 0; step < kTile / kThreads; ++step) {
    const int place = step * kThreads + threadIdx.x, i = place >> height_shift, j = place - (i << height_shift);
    values[step] = i < width && j < height ? in[i * t.in_stride + j] : 0;
  }
#pragma unroll
  for (int step = 0; step < kTile / kThreads; ++step) {
    const int place = step * kThreads + threadIdx.x, i = place >> height_shift, j = place - (i << height_shift);
    tile[i * pitch + j] = values[step];
  }
  __syncthreads();  // each thread writes out what others have read in
#pragma unroll
  for (int step = 0; step < kTile / kThreads; ++step) {
    const int place = step * kThreads + threadIdx.x, j = place >> t.width_shift, i = place - (j << t.width_shift);
    if (i < width && j < height) out[j * t.out_stride + i] = tile[i * pitch + j];
  }
}

// The axis along which the input is contiguous, if the output is so along axis 0 and the two fill much of a tile; or 0.
int transposed_axis(const Loop& loop) {
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  if (!in.data || out.strides[0] != 1 || in.strides[0] <= 1) return 0;
  for (int d = 1; d < loop.ndim; ++d)
    if (in.strides[d] == 1 && loop.sizes[0] * loop.sizes[d] >= kTile / 2) return d;
  return 0;
}

void transpose(const Context& context, const Loop& loop, const Offsets<2>& origin, int axis) {
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  const int64_t width = loop.sizes[0], height = loop.sizes[axis];
  const auto side_for = [](int64_t length) { return power_of_two(greater(length, kShortestSide), kSide); };
  const int side = width <= height ? side_for(width) : kTile / side_for(height);
  const int64_t across = ceil_div(width, side), down = ceil_div(height, kTile / side);
  Loop planes = loop;
  planes.sizes[0] = planes.sizes[axis] = 1;
  launch(context, transpose_kernel, loop.count / (width * height) * across * down, kThreads, 0,
         Transposition{static_cast<uint32_t*>(out.data), static_cast<const uint32_t*>(in.data), static_cast<int>(width),
                       static_cast<int>(height), static_cast<int>(out.strides[axis]), static_cast<int>(in.strides[0]),
                       __builtin_ctz(side), Divisor(across), Divisor(down), Walk<2>(planes, origin)});
}

// A copy of rows of words: 16 bytes each if `wide`, or else 4.
struct Rectangle {
  void* out;
  const void* in;
  int count, out_pitch, in_pitch;
  Divisor width;
  bool wide;
};

constexpr int kRectanglePoints = 4;
using Rectangles = Batch<Rectangle, 64>;

template <class Word>
__device__ __forceinline__ void copy_rectangle(const Rectangle& r, int first) {
  Word values[kRectanglePoints] = {};
  const auto offset = [&](int point, int pitch) {
    const int row = r.width.divide(point);
    return row * pitch + (point - row * static_cast<int>(r.width.value));
  };
#pragma unroll
  for (int i = 0; i < kRectanglePoints; ++i)
    if (const int point = first + i * kThreads; point < r.count)
      values[i] = static_cast<const Word*>(r.in)[offset(point, r.in_pitch)];
#pragma unroll
  for (int i = 0; i < kRectanglePoints; ++i)
    if (const int point = first + i * kThreads; point < r.count)
      static_cast<Word*>(r.out)[offset(point, r.out_pitch)] = values[i];
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    rectangles_kernel(const __grid_constant__ Awaited<Rectangles> given) {
  const Rectangles& batch = given.get();
  const int i = batch.find(), first = batch.block_in(i) * kRectanglePoints * kThreads + threadIdx.x;
  const Rectangle& r = batch.items[i];
  r.wide ? copy_rectangle<uint4>(r, first) : copy_rectangle<uint32_t>(r, first);
}

// Adds the copy to `list`, if it is a rectangle.
bool add_rectangle(const Copy& copy, std::vector<Rectangle>& list) {
  const Loop& loop = copy.loop;
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  const bool runs = out.strides[0] == 1 && in.strides[0] == 1;  // or else each row is one element
  if (!in.data || copy.from != copy.to || item_size(copy.to) % 4 || loop.ndim > 1 + runs) return false;
  const int64_t words = item_size(copy.to) / 4, width = (runs ? loop.sizes[0] : 1) * words;
  const int64_t rows = loop.count * words / width;
  const int64_t out_pitch = rows > 1 ? out.strides[runs] * words : 0,
                in_pitch = rows > 1 ? in.strides[runs] * words : 0;
  if (rows * greater(width, greater(std::abs(out_pitch), std::abs(in_pitch))) >= kPieceLimit) return false;
  const bool wide = (width | out_pitch | in_pitch) % 4 == 0 && is_aligned(out.data) && is_aligned(in.data);
  const auto count = [&](int64_t size) { return static_cast<int>(wide ? size / 4 : size); };
  list.push_back(
      {out.data, in.data, count(rows * width), count(out_pitch), count(in_pitch), Divisor(count(width)), wide});
  return true;
}

}  // namespace

template <>
void Backend::run(const Context& context, const Copy& copy) {
  const Loop& loop = copy.loop;
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  if (in.data && copy.from != copy.to)
    return with_type(copy.from, [&](auto zero) {
      using From = std::conditional_t<std::is_same_v<decltype(zero), bool>, uint8_t, decltype(zero)>;
      launch_loop(context, loop, Convert<From>{copy.to, out.data, static_cast<const From*>(in.data)});
    });
  const int64_t group = sizeof(uint4) / item_size(copy.to);
  if (loop.sizes[0] % group == 0 && is_wide(loop, out, group) && is_wide(loop, in, group))
    return move<uint4>(context, grouped(loop, group), copy.to);
  if (const int axis = transposed_axis(loop); axis && item_size(copy.to) == 4)
    return for_pieces<2>(loop, [&](const Loop& piece, const Offsets<2>& at) { transpose(context, piece, at, axis); });
  with_word(copy.to, [&](auto zero) { move<decltype(zero)>(context, loop, copy.to); });
}

template <>
void Backend::run(const Context& context, const Copies& all) {
  std::vector<Rectangle> list;
  for (int64_t i = 0; i < all.count; ++i)
    if (all.ordered || !add_rectangle(all.copies[i], list)) run(context, all.copies[i]);
  Rectangles batch{};
  for_batches(
      batch, list.data(), list.size(),
      [](const Rectangle& r) { return ceil_div(r.count, kRectanglePoints * kThreads); },
      [&](bool) { launch(context, rectangles_kernel, batch.blocks(), kThreads, 0, batch); });
}

}  // namespace pydl::cuda
