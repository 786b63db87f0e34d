#include "cuda/gemm_planes.cuh"

#ifndef PYDL_EMULATED
#include <cuda.h>
#include <dlfcn.h>
#endif

#include "cuda/threads.cuh"

namespace pydl::cuda::gemm {
namespace {

constexpr int kSide = 64, kLines = kSide * kSide / kThreads, kLineStep = kThreads / kSide;

struct Packing {
  MatrixSource b;
  Planes planes;
};

// A block takes a square of the matrix, through shared memory if it must turn it.
template <Order kOrder>
__global__ void __launch_bounds__(kThreads) pack_kernel(const __grid_constant__ Awaited<Packing> given) {
  const auto& [b, planes] = given.get();
  const int across = (planes.depth + kSide - 1) / kSide, down = (planes.rows + kSide - 1) / kSide;
  const int first_depth = blockIdx.x % across * kSide, first_row = blockIdx.x / across % down * kSide;
  const int batch = blockIdx.x / across / down, x = threadIdx.x % kSide, y = threadIdx.x / kSide;
  constexpr bool kTurns = kOrder == Order::RowInner;
  float values[kLines];
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    bool valid;
    const auto line = b.line(batch, (kTurns ? first_depth : first_row) + y + i * kLineStep);
    const float* from = b.at(line, (kTurns ? first_row : first_depth) + x, valid);
    values[i] = valid ? *from : 0.0f;
  }
  if constexpr (kTurns) {
    PYDL_SHARED(square, float[kSide][kSide + 1]);
#pragma unroll
    for (int i = 0; i < kLines; ++i) square[x][y + i * kLineStep] = values[i];
    __syncthreads();  // threads take what others have read
#pragma unroll
    for (int i = 0; i < kLines; ++i) values[i] = square[y + i * kLineStep][x];
  }
  if (first_depth + x >= planes.depth) return;
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    const int row = first_row + y + i * kLineStep;
    if (row < planes.rows) planes.store(batch, row, first_depth + x, values[i]);
  }
}

Planes lay_out(const Plan& plan, int batches) {
  // For the copy engine, each row of a box is one line of the cache.
  const int64_t row_stride = plan.engine == Engine::Warpgroups ? round_up(plan.k, kDepth) : plan.k;
  const bool split = plan.engine == Engine::Warpgroups && plan.is_split();
  return {nullptr, batches, plan.n, plan.k, row_stride, plan.n * row_stride, split};
}

}  // namespace

PlaneBuffer::PlaneBuffer(const Context& context, const Plan& plan, int batches)
    : planes_(lay_out(plan, batches)),
      memory_(context, sizeof(float) * greater(1, planes_.count() * batches * planes_.batch_stride)) {
  planes_.data = memory_.as<float>();
}

void pack(const Context& context, Order order, const MatrixSource& b, const Planes& planes) {
  const int64_t squares = planes.batches * ceil_div(planes.rows, kSide) * ceil_div(planes.depth, kSide);
  const auto kernel = order == Order::RowInner ? pack_kernel<Order::RowInner> : pack_kernel<Order::DepthInner>;
  launch(context, kernel, blocks_for(context, squares, 1), kThreads, 0, Packing{b, planes});
}

ptx::TensorMap map_matrices(const Context& context, const MatrixSource& matrices, int batches, int box_lines,
                            bool rounds) {
  const uint64_t sizes[] = {uint64_t(matrices.inners), uint64_t(matrices.outers), uint64_t(batches)};
  const uint64_t strides[] = {matrices.outer_stride * sizeof(float),
                              (batches > 1 ? matrices.batch_stride : matrices.outer_stride) * sizeof(float)};
  ptx::TensorMap map;
#ifdef PYDL_EMULATED
  const bool accepted = ::emulator::is_valid(*new (&map)::emulator::TensorMap{
      matrices.data, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1]}, uint32_t(box_lines), rounds});
#else
  // The runtime has loaded the driver, which pydl cannot link because it must import without one.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeTiled"));
  const uint32_t box[] = {kDepth, uint32_t(box_lines), 1}, steps[] = {1, 1, 1};
  const bool accepted =
      encode && encode(reinterpret_cast<CUtensorMap*>(&map),
                       rounds ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32, 3,
                       const_cast<float*>(matrices.data), sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                       CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
#endif
  PYDL_CHECK(Runtime, accepted, context.op, ": the driver cannot describe a (", matrices.outers, ", ", matrices.inners,
             ") matrix to the GPU's copy engine");
  return map;
}

}  // namespace pydl::cuda::gemm
