#include "ops/pointwise.h"

#include <algorithm>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

constexpr int64_t kGlance = 256;

bool start_alike(const Tensor& a, const Tensor& b, int64_t count) {
  return with_type(a.dtype(), [&]<class T>(T) { return std::equal(a.data<T>(), a.data<T>() + count, b.data<T>()); });
}

Tensor half_of(const Tensor& x, int axis, int which) {
  const int64_t half = x.size(axis) / 2;
  return slice(x, axis, which * half, half, 1);
}

}  // namespace

bool equal(const Tensor& a, const Tensor& b) {
  if (!(a.sizes() == b.sizes())) return false;
  if (a.device().is_cpu() && b.device().is_cpu() && a.dtype() == b.dtype() && physical(a).is_dense() &&
      same_layout(a, b)) {
    // A look at the start settles it for small tensors, and for most that differ.
    const int64_t count = lesser(a.numel(), kGlance);
    if (!start_alike(physical(a), physical(b), count)) return false;
    if (count == a.numel()) return true;
  }
  const GradMode untracked(false);
  if (is_floating(result_type(a, b))) return item(map_total(MapOp::Apart, a, b, 0, 0, false)).real == 0;
  return item(truth(false, eq(a, b), {}, false)).integer;
}

Tensor signbit(const Tensor& x) {
  if (!is_floating(x.dtype())) return lt(x, 0);
  const Tensor out = empty_result(x.sizes(), DType::Bool, x.device(), {x});
  if (out.numel() == 0) return out;
  // Read as an integer, a number is negative just if it has the bit.
  const DType bits = x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64;
  LoopBuilder loop(x.sizes());
  launch("signbit", out, Compare{CompareOp::Less, bits, loop.add(out).add(x).add_input(Term(0)).finish()});
  return out;
}

Tensor glu(const Tensor& x, int64_t axis) {
  using enum MapOp;
  PYDL_CHECK(Index, x.dim() > 0, "glu: input must have an axis to halve");
  const int d = wrap_axis("glu", axis, x.dim());
  PYDL_CHECK(Value, x.size(d) % 2 == 0, "glu: axis ", axis, " of input ", x.sizes(), " must have an even size");
  const Tensor plain = x.alias(), out = map(Gate, half_of(plain, d, 0), half_of(plain, d, 1));
  return record("glu", out, {x}, {x}, [d](Backward& b) {
    const Tensor input = b.saved(0), values = half_of(input, d, 0), gates = half_of(input, d, 1);
    if (grad_enabled())
      return b.give(0, cat(TensorList{map(Gate, b.grad, gates), map3(GateGrad, b.grad, values, gates)}, d));
    const Tensor grad = Tensor::empty(input.sizes(), input.dtype(), input.device());
    map_into(half_of(grad, d, 0), Gate, b.grad, gates);
    map_into(half_of(grad, d, 1), GateGrad, b.grad, values, gates);
    b.give(0, grad);
  });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  Dims sizes;
  if (weight.numel() != 1) {
    PYDL_CHECK(Value, x.dim() >= 2, "prelu: input must be (N, C, ...) with 2 or more axes, not ", x.sizes());
    sizes.push_back(x.size(1));
    PYDL_CHECK(Value, weight.sizes() == sizes, "prelu: weight has shape ", weight.sizes(), ", but input ", x.sizes(),
               " needs ", sizes);
    PYDL_CHECK(Type, weight.dtype() == x.dtype(), "prelu: input is ", x.dtype(), ", but weight is ", weight.dtype());
    while (sizes.size() < x.dim() - 1) sizes.push_back(1);
  }
  return map(MapOp::Prelu, x, reshape(weight, sizes));
}

}  // namespace pydl
