#include "ops/order.h"

#include "kernels/order.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {

Indexed running_extremum(bool largest, const Tensor& x, int64_t axis) {
  const char* op = largest ? "cummax" : "cummin";
  const int d = wrap_axis(op, axis, x.dim());
  const Tensor values = as_contiguous(x), indices = Tensor::empty(x.sizes(), DType::Int64, x.device());
  if (x.numel())
    launch(op, x, RunningExtreme{largest, x.dtype(), values.data(), indices.data<int64_t>(), lanes_of(x.sizes(), d)});
  return {gather(x, d, indices), indices};
}

Tensor randperm(int64_t count, Device device, Generator* generator) {
  const Tensor keys = Tensor::empty({count}, DType::Int64, device), out = empty_like(keys);
  random_integers_(keys, 0, int64_t{1} << Shuffle::kBits, generator);
  if (count) launch("randperm", out, Shuffle{keys.data<int64_t>(), out.data<int64_t>(), count});
  return out;
}

}  // namespace pydl
