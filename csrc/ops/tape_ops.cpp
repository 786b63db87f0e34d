// The ops that the tape itself needs.
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/strided.h"

namespace pydl {

const TapeOps tape_ops = {
    .add = [](const Tensor& a, const Tensor& b) { return a + b; },
    .add_in_place = [](const Tensor& sum, const Tensor& term) { map_(MapOp::Add, sum, term, 1); },
    .ones_like = [](const Tensor& x) { return full(x.sizes(), 1, x.dtype(), x.device()); },
    .conform =
        [](const Tensor& gradient, const TensorSpec& spec) {
          PYDL_CHECK(Value, broadcasts_to(spec.sizes, gradient.sizes()), "backward: a gradient of shape ",
                     gradient.sizes(), " was returned for a tensor of shape ", spec.sizes);
          return to(sum_to(gradient, spec.sizes), spec.dtype, spec.device);
        },
    .copy_like = [](const Tensor& gradient, const Tensor& like) { return copy_(empty_like(like), gradient); },
    .view_node = view_node,
    .view_write_node = view_write_node,
};

}  // namespace pydl
