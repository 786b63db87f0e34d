// The ops that the tape itself needs.
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/sparse.h"
#include "ops/strided.h"

namespace pydl {
namespace {

// Under create_graph=True, the sum has to be recorded, which takes an ordinary op.
bool adds_by_rows(const Tensor& term) { return is_sparse(term) && !grad_enabled() && !requires_grad(term); }

void add_in_place(const Tensor& sum, const Tensor& term) {
  adds_by_rows(term) ? add_sparse_(sum, term) : void(map_(MapOp::Add, sum, term, 1));
}

Tensor add(const Tensor& a, const Tensor& b) {
  if (!adds_by_rows(a) && !adds_by_rows(b)) return a + b;
  if (!adds_by_rows(b)) return add(b, a);
  const Tensor sum = is_sparse(a) ? clone_sparse(a) : clone(a);
  add_sparse_(sum, b);
  return sum;
}

Tensor copy_like(const Tensor& gradient, const Tensor& like) {
  return adds_by_rows(gradient) ? clone_sparse(gradient) : copy_(empty_like(like), gradient);
}

}  // namespace

const TapeOps tape_ops = {
    .add = add,
    .add_in_place = add_in_place,
    .ones_like = [](const Tensor& x) { return full(x.sizes(), 1, x.dtype(), x.device()); },
    .conform =
        [](const Tensor& gradient, const TensorSpec& spec) {
          PYDL_CHECK(Value, broadcasts_to(spec.sizes, gradient.sizes()), "backward: a gradient of shape ",
                     gradient.sizes(), " was returned for a tensor of shape ", spec.sizes);
          return to(sum_to(gradient, spec.sizes), spec.dtype, spec.device);
        },
    .copy_like = copy_like,
    .view_node = view_node,
    .view_write_node = view_write_node,
};

}  // namespace pydl
