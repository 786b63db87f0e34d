#include "ops/order.h"

#include "kernels/order.h"
#include "ops/copy.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {

Indexed running_extremum(bool largest, const Tensor& x, int64_t axis) {
  const char* op = largest ? "cummax" : "cummin";
  const int d = wrap_axis(op, axis, x.dim());
  const Tensor input = as_contiguous(x), values = Tensor::empty(x.sizes(), x.dtype(), x.device());
  const Tensor indices = Tensor::empty(x.sizes(), DType::Int64, x.device());
  if (x.numel())
    launch(op, x,
           RunningExtreme{largest, x.dtype(), input.data(), values.data(), indices.data<int64_t>(),
                          lanes_of(x.sizes(), d)});
  record(op, values, {x}, {indices}, [d](Backward& b) {
    b.give(0, scatter(Into::Own, zeros(b.input_sizes(0), b.grad), d, b.saved(0), b.grad, true));
  });
  return {values, indices};
}

Tensor randperm(int64_t count, Device device, Generator* generator) {
  const Tensor keys = Tensor::empty({count}, DType::Int64, device), out = empty_like(keys);
  random_integers_(keys, 0, int64_t{1} << Shuffle::kBits, generator);
  if (count) launch("randperm", out, Shuffle{keys.data<int64_t>(), out.data<int64_t>(), count});
  return out;
}

}  // namespace pydl
