// Running sums and products; declared in reduce.h.
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"

namespace pydl {
namespace {

Tensor scan(const char* op, bool product, const Tensor& x, int axis) {
  const Tensor values = as_contiguous(is_floating(x.dtype()) ? x : to(x, DType::Int64));
  Tensor out = Tensor::empty(x.sizes(), values.dtype(), x.device());
  if (out.numel()) launch(op, out, Scan{product, out.dtype(), values.data(), out.data(), lanes_of(x.sizes(), axis)});
  return out;
}

Tensor cumsum_from_end(const Tensor& x, int axis) { return flip(cumsum(flip(x, {axis}), axis), {axis}); }

}  // namespace

Tensor cumsum(const Tensor& x, int64_t axis) {
  const int d = wrap_axis("cumsum", axis, x.dim());
  return record("cumsum", scan("cumsum", false, x, d), {x}, {},
                [d](Backward& b) { b.give(0, cumsum_from_end(b.grad, d)); });
}

Tensor cumprod(const Tensor& x, int64_t axis) {
  const int d = wrap_axis("cumprod", axis, x.dim());
  const Tensor out = scan("cumprod", true, x, d);
  return record("cumprod", out, {x}, {x, out}, [d](Backward& b) {
    // Divide where that is possible. At a zero, take the products with a 1 in its place; the n-th zero of a lane
    // shows only in derivatives of order n and above.
    const Tensor input = b.saved(0), zero = eq(input, 0), rank = zero * cumsum(zero, d);
    Tensor grad = cumsum_from_end(b.grad * b.saved(1), d) / pick(zero, 1, input);
    for (int n = 1; n <= 1 + grad_enabled(); ++n) {
      const Tensor nth = eq(rank, n);
      grad = where(nth, cumsum_from_end(b.grad * cumprod(pick(nth, 1, input), d), d), grad);
    }
    b.give(0, grad);
  });
}

}  // namespace pydl
