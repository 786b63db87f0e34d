// Copies, fills and conversions. A plain copy moves 16 bytes a thread where it can, and one that transposes goes
// through shared memory so that both its reads and its writes are coalesced.
#include "cuda/loop.cuh"

namespace pydl::cuda {
namespace {

template <class Word>
struct Move {
  static constexpr int kOperands = 2, kPoints = sizeof(Word) == 16 ? 2 : 4;
  Word* out;
  Input<Word> in;

  __device__ Word load(const Offsets<2>& at) const { return in[at.of[1]]; }
  __device__ void store(int64_t at, Word value) const { out[at] = value; }
};

template <class Word>
void move(const Context& context, const Loop& loop, DType type) {
  launch_loop(context, loop, Move<Word>{static_cast<Word*>(loop.operands[0].data), {loop.operands[1], type}});
}

template <class T>
struct Convert {
  static constexpr int kOperands = 2, kPoints = 4;
  DType to, from;
  void* out;
  const void* in;

  __device__ T load(const Offsets<2>& at) const { return load_as<T>(from, in, at.of[1]); }
  __device__ void store(int64_t at, T value) const { store_as(to, out, at, value); }
};

// The same loop over groups of `group` neighbouring elements.
Loop grouped(Loop loop, int64_t group) {
  loop.count /= group;
  loop.sizes[0] /= group;
  for (int n = 0; n < 2; ++n)
    for (int d = 1; d < loop.ndim; ++d) loop.operands[n].strides[d] /= group;
  return loop;
}

constexpr int kTile = 32, kTileRows = kThreads / kTile;

// out[i + j * out_stride] = in[i * in_stride + j], for i < width and j < height, in each tile of `tiles`.
struct Transposition {
  uint32_t* out;
  const uint32_t* in;
  int64_t width, height, out_stride, in_stride;
  WideDivisor tiles_across, tiles_down;
  Walk<2> planes;
};

__global__ void __launch_bounds__(kThreads) transpose_kernel(const __grid_constant__ Transposition t) {
  PYDL_SHARED(tile, uint32_t[kTile][kTile + 1]);  // the extra column spreads a column over all the banks
  int64_t plane = blockIdx.x;
  const int64_t i0 = t.tiles_across.peel(plane) * kTile, j0 = t.tiles_down.peel(plane) * kTile;
  const Offsets<2> at = t.planes(plane);
  const int x = threadIdx.x % kTile, y0 = threadIdx.x / kTile;
#pragma unroll
  for (int step = 0; step < kTile; step += kTileRows) {
    const int y = y0 + step;
    if (i0 + y < t.width && j0 + x < t.height) tile[y][x] = t.in[at.of[1] + (i0 + y) * t.in_stride + j0 + x];
  }
  __syncthreads();  // each thread writes out what others have read in
#pragma unroll
  for (int step = 0; step < kTile; step += kTileRows) {
    const int y = y0 + step;
    if (i0 + x < t.width && j0 + y < t.height) t.out[at.of[0] + (j0 + y) * t.out_stride + i0 + x] = tile[x][y];
  }
}

// The axis along which the input is contiguous, if the output is so along axis 0 and both fill much of a tile; or 0.
int transposed_axis(const Loop& loop) {
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  if (!in.data || out.strides[0] != 1 || in.strides[0] <= 1 || loop.sizes[0] < kTile / 2) return 0;
  for (int d = 1; d < loop.ndim; ++d)
    if (in.strides[d] == 1 && loop.sizes[d] >= kTile / 2) return d;
  return 0;
}

void transpose(const Context& context, const Loop& loop, int axis) {
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  const int64_t width = loop.sizes[0], height = loop.sizes[axis];
  const int64_t across = ceil_div(width, kTile), down = ceil_div(height, kTile);
  Loop planes = loop;
  planes.sizes[0] = planes.sizes[axis] = 1;
  launch(context, transpose_kernel, blocks_for(context, loop.count / (width * height) * across * down, 1), kThreads, 0,
         Transposition{static_cast<uint32_t*>(out.data), static_cast<const uint32_t*>(in.data), width, height,
                       out.strides[axis], in.strides[0], WideDivisor(across), WideDivisor(down), Walk<2>(planes)});
}

}  // namespace

template <>
void Backend::run(const Context& context, const Copy& copy) {
  const Loop& loop = copy.loop;
  const Operand &out = loop.operands[0], &in = loop.operands[1];
  if (in.data && copy.from != copy.to)
    return with_carrier(copy.from, [&](auto zero) {
      launch_loop(context, loop, Convert<decltype(zero)>{copy.to, copy.from, out.data, in.data});
    });
  const int64_t group = sizeof(uint4) / item_size(copy.to);
  if (loop.sizes[0] % group == 0 && is_wide(loop, out, group) && is_wide(loop, in, group))
    return move<uint4>(context, grouped(loop, group), copy.to);
  if (const int axis = transposed_axis(loop); axis && item_size(copy.to) == 4) return transpose(context, loop, axis);
  with_word(copy.to, [&](auto zero) { move<decltype(zero)>(context, loop, copy.to); });
}

}  // namespace pydl::cuda
