// Matrix products, and the choice of method, tile and split for every user of gemm.cuh.
#include "core/error.h"
#include "cuda/backend.h"
#include "cuda/gemm.cuh"
#include "kernels/gemm.h"

namespace pydl::cuda {
namespace gemm {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 30;  // leaves room to step past the end in 32 bits
constexpr int64_t kMinTensorCoreVolume = 32 * 32 * 32;
constexpr int64_t kMinPartDepth = 4 * kDepth;

Method choose_method(const Properties& card, const Sizes& sizes) {
  // Tensor cores pad the depth to a whole tile.
  const bool small = sizes.k < kDepth / 2 || sizes.m * sizes.n < ceil_div(kMinTensorCoreVolume, sizes.k);
  if (card.architecture < 80 || small) return Method::Fma;
  switch (matmul_precision()) {
    case Precision::High: return Method::Tf32;
    case Precision::Medium: return Method::Bf16;
    default:
      // Three TF32 products beat FMA only on the largest chips, which are the ones with a minor version of 0.
      return card.geforce || card.architecture % 10 ? Method::Fma : Method::SplitTf32;
  }
}

struct RowMajor {
  int64_t row_stride, batch_stride;

  __device__ __forceinline__ int64_t offset(int batch, int row, int column) const {
    return batch * batch_stride + row * row_stride + column;
  }
};

// Calls use(order, source) for an operand whose rows are those of the result's m or n.
template <class Use>
void with_source(const Matrix& matrix, int64_t rows, int64_t row_stride, int64_t depth, int64_t depth_stride, Use use) {
  if (depth_stride == 1)
    use(Constant<Order::DepthInner>{}, MatrixSource(matrix.data, rows, depth, row_stride, matrix.batch_stride));
  else
    use(Constant<Order::RowInner>{}, MatrixSource(matrix.data, depth, rows, depth_stride, matrix.batch_stride));
}

}  // namespace

Plan make_plan(const Context& context, const Sizes& sizes) {
  const auto [batch, m, n, k] = sizes;
  const auto tiles_of = [&](int extent) { return sizes.batch * ceil_div(sizes.m, extent) * ceil_div(sizes.n, extent); };
  PYDL_CHECK(Value, greater(greater(m, n), greater(k, tiles_of(64))) <= kMaxSize, context.op, ": a product of ", batch,
             " x (", m, ", ", k, ") and (", k, ", ", n, ") is too large for the GPU, where no size may exceed ",
             kMaxSize, "; split it up");
  const Properties& card = properties(context.device.index);

  // Large tiles read half as much, and are worth it if they are mostly full and there are enough to go round.
  const int64_t most_parts = greater(1, k / kMinPartDepth);
  const bool mostly_full = 3 * tiles_of(128) <= tiles_of(64);
  const int extent = mostly_full && tiles_of(128) * greater(1, most_parts / 8) >= card.multiprocessors ? 128 : 64;

  const int64_t room = card.multiprocessors * (extent == 128 ? 1 : 3);
  const int64_t wanted_parts = lesser(most_parts, greater(1, room / tiles_of(extent)));
  const int64_t part_depth = round_up(greater(1, ceil_div(k, wanted_parts)), kDepth);

  Plan plan;
  plan.batch = batch, plan.m = m, plan.n = n, plan.k = k;
  plan.method = choose_method(card, sizes);
  plan.extent = extent;
  plan.row_tiles = ceil_div(m, extent);
  plan.column_tiles = ceil_div(n, extent);
  plan.stages = card.architecture < 80 ? 2 : 3;  // without asynchronous copies a third has no use, and no room
  plan.parts = greater(1, ceil_div(k, part_depth));
  plan.part_depth = part_depth;
  return plan;
}

}  // namespace gemm

template <>
void Backend::run(const Context& context, const Gemm& g) {
  using namespace gemm;
  const Plan plan = make_plan(context, {g.batch, g.m, g.n, g.k});
  const Result<RowMajor> result{static_cast<float*>(g.c),
                                {g.n, g.m * g.n},
                                is_vector_aligned(g.c, g.n),
                                static_cast<const float*>(g.bias),
                                0,
                                g.accumulate};
  with_source(g.a, g.m, g.a.row_stride, g.k, g.a.column_stride, [&](auto order_a, const MatrixSource& a) {
    with_source(g.b, g.n, g.b.column_stride, g.k, g.b.row_stride, [&](auto order_b, const MatrixSource& b) {
      multiply<decltype(order_a)::kValue, decltype(order_b)::kValue>(context, plan, a, b, result);
    });
  });
}

}  // namespace pydl::cuda
