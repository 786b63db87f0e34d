#include "ops/products.h"

#include "kernels/products.h"
#include "ops/arrange.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

void check_axes(const char* op, const char* name, const Tensor& x, int axes) {
  PYDL_CHECK(Value, x.dim() == axes, op, ": ", name, " must be ", axes, "-D, got shape ", x.sizes());
}

void check_matrices(const char* op, const Tensor& a, const Tensor& b, int axes) {
  PYDL_CHECK(Value, a.dim() == axes && b.dim() == axes && (axes == 2 || a.size(0) == b.size(0)), op, ": expected two ",
             axes == 2 ? "matrices" : "equal batches of matrices", ", got shapes ", a.sizes(), " and ", b.sizes());
  PYDL_CHECK(Value, a.size(-1) == b.size(-2), op, ": shapes ", a.sizes(), " and ", b.sizes(),
             " cannot be multiplied; the columns of one must match the rows of the other");
}

Tensor times(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

// What each of two factors has to keep for the gradient of the other.
Tensor kept_for(const Tensor& other, const Tensor& factor) { return requires_grad(other) ? factor : Tensor(); }

// offset + alpha * outer(u, v) in one pass, or without an offset the product alone. All have one floating-point type.
Tensor rank_one(const char* op, const Tensor& offset, const Tensor& u, const Tensor& v, double alpha) {
  const Tensor column = u.alias({u.size(0), 1}, {u.stride(0), 1}, u.offset());
  const Tensor out = offset ? map3(MapOp::AddMul, offset.alias(), column, v.alias(), alpha) : column * v.alias();
  return record(op, out, {u, v, offset}, {kept_for(v, u), kept_for(u, v)}, [alpha](Backward& b) {
    if (b.needs(0)) b.give(0, times(mv(b.grad, b.saved(1)), alpha));
    if (b.needs(1)) b.give(1, times(mv(transpose(b.grad, 0, 1), b.saved(0)), alpha));
    b.give(2, b.grad);
  });
}

bool same_real_type(const Tensor& a, const Tensor& b) { return is_floating(a.dtype()) && a.dtype() == b.dtype(); }

bool is_constant(const Tensor& x, double value) { return !requires_grad(x) && item(x).as<double>() == value; }

// beta * input, which is to be added to a product of `sizes`.
Tensor scaled(const char* op, const Tensor& input, const Dims& sizes, const Tensor& beta) {
  PYDL_CHECK(Value, broadcasts_to(input.sizes(), sizes), op, ": an input of shape ", input.sizes(),
             " does not broadcast to the product's shape ", sizes);
  if (is_constant(beta, 0)) return masked_fill(input, Tensor::number(true), Tensor::number(0));
  return is_constant(beta, 1) ? input : input * beta;
}

// `product` is fresh, and may be overwritten.
Tensor add_product(const char* op, const Tensor& input, const Tensor& product, const Tensor& beta, double alpha) {
  const Tensor offset = scaled(op, input, product.sizes(), beta);
  return alpha == 1 && offset.dtype() == product.dtype() ? map_(MapOp::Add, product, offset, 1)
                                                         : map(MapOp::Add, offset, product, alpha);
}

// The axes of `x` that a sum over `summed` leaves, and `summed` counted from the front.
struct AxisGroups {
  AxisGroups(const Tensor& x, const Dims& axes) {
    const AxisSet set = axis_set("tensordot", axes, x.dim());
    for (int d = 0; d < x.dim(); ++d)
      if (!set[d]) kept.push_back(d), kept_sizes.push_back(x.size(d));
    for (const int64_t axis : axes) {
      PYDL_CHECK(Index, x.dim() > 0, "tensordot: dim ", axis, " was given, but the tensor has no axes");
      summed.push_back(wrap_axis("tensordot", axis, x.dim()));
      summed_sizes.push_back(x.size(axis));
    }
  }

  Dims kept, summed, kept_sizes, summed_sizes;
};

Tensor as_matrix(const Tensor& x, Dims row_axes, const Dims& column_axes, const Dims& sizes) {
  row_axes.append(column_axes);
  const Tensor ordered = std::is_sorted(row_axes.begin(), row_axes.end()) ? x : permute(x, row_axes);
  return ordered.sizes() == sizes ? ordered : reshape(ordered, sizes);
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) {
  check_axes("dot", "input", a, 1);
  check_axes("dot", "tensor", b, 1);
  return matmul(a, b);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  check_axes("mv", "input", matrix, 2);
  check_axes("mv", "vec", vector, 1);
  return matmul(matrix, vector);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  check_axes("outer", "input", a, 1);
  check_axes("outer", "vec2", b, 1);
  return same_real_type(a, b) ? rank_one("outer", {}, a, b, 1) : unsqueeze(a, 1) * b;
}

Tensor inner(const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) return a * b;
  return b.dim() == 1 ? matmul(a, b) : tensordot(a, b, {-1}, {-1});
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes, const Dims& b_axes) {
  const AxisGroups left(a, a_axes), right(b, b_axes);
  PYDL_CHECK(Value, left.summed_sizes == right.summed_sizes, "tensordot: axes ", left.summed, " of ", a.sizes(),
             " do not match axes ", right.summed, " of ", b.sizes());
  const int64_t depth = left.summed_sizes.product();
  Dims sizes = left.kept_sizes;
  sizes.append(right.kept_sizes);
  const Tensor out = matmul(as_matrix(a, left.kept, left.summed, {left.kept_sizes.product(), depth}),
                            as_matrix(b, right.summed, right.kept, {depth, right.kept_sizes.product()}));
  return out.sizes() == sizes ? out : view(out, sizes);
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count) {
  PYDL_CHECK(Value, count >= 0 && count <= lesser(a.dim(), b.dim()), "tensordot: cannot sum over ", count, " axes of ",
             a.sizes(), " and ", b.sizes());
  Dims last, first;
  for (int d = 0; d < count; ++d) last.push_back(d - count), first.push_back(d);
  return tensordot(a, b, last, first);
}

Tensor kron(const Tensor& a, const Tensor& b) {
  if (a.dim() == 1 && b.dim() == 1) return view(outer(a, b), {a.numel() * b.numel()});
  Dims left, right, sizes;
  for (int d = -std::max(a.dim(), b.dim()); d < 0; ++d) {
    const int64_t blocks = -d <= a.dim() ? a.size(d) : 1, size = -d <= b.dim() ? b.size(d) : 1;
    left.append({blocks, 1}), right.append({1, size}), sizes.push_back(blocks * size);
  }
  return reshape(reshape(a, left) * reshape(b, right), sizes);
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> axis) {
  const int64_t* three = std::find(a.sizes().begin(), a.sizes().end(), 3);
  const int d = wrap_axis("cross", axis.value_or(three == a.sizes().end() ? -1 : three - a.sizes().begin()), a.dim());
  PYDL_CHECK(Value, a.dim() > 0 && a.dim() == b.dim() && a.size(d) == 3 && b.size(d) == 3, "cross: axis ", d,
             " must have size 3, got ", a.sizes(), " and ", b.sizes());
  if (!same_real_type(a, b)) return roll(a, {-1}, {d}) * roll(b, {1}, {d}) - roll(a, {1}, {d}) * roll(b, {-1}, {d});
  check_real_operands("cross", a, {b});
  const Dims sizes = broadcast_sizes("cross", a.sizes(), b.sizes());
  const auto spread = [&](const Tensor& x) { return as_contiguous(x.sizes() == sizes ? x : expand(x.alias(), sizes)); };
  const Tensor left = spread(a), right = spread(b), out = Tensor::empty(sizes, a.dtype(), a.device());
  const Lanes lanes = lanes_of(sizes, d);
  if (out.numel()) launch("cross", out, Cross{left.data(), right.data(), out.data(), lanes.outer, lanes.inner});
  return record("cross", out, {a, b}, {kept_for(b, a), kept_for(a, b)}, [d](Backward& call) {
    if (call.needs(0)) call.give(0, cross(call.saved(1), call.grad, d));
    if (call.needs(1)) call.give(1, cross(call.grad, call.saved(0), d));
  });
}

Tensor trace(const Tensor& x) {
  check_axes("trace", "input", x, 2);
  if (!is_floating(x.dtype()) || x.numel() == 0) return sum(diagonal(x, 0, 0, 1));
  const Tensor out = Tensor::empty({}, x.dtype(), x.device());
  launch("trace", x, Trace{x.data(), out.data(), lesser(x.size(0), x.size(1)), x.stride(0) + x.stride(1)});
  return record("trace", out, {x}, {}, [](Backward& b) {
    const Tensor grad = zeros(b.input_sizes(0), b.grad);
    copy_(diagonal(grad, 0, 0, 1), b.grad);
    b.give(0, grad);
  });
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha) {
  check_matrices("addmm", a, b, 2);
  // A layer adds its bias as it multiplies, but would lay out the gradient of `b` by columns.
  const bool bias = is_constant(beta, 1) && alpha == 1 && input.sizes() == Dims{b.size(1)} && same_real_type(input, a);
  if (bias && (b.stride(0) == 1 || !tracks({&b, 1}))) return linear(a, transpose(b, 0, 1), input);
  return add_product("addmm", input, matmul(a, b), beta, alpha);
}

Tensor addmv(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha) {
  check_axes("addmv", "mat", a, 2);
  check_axes("addmv", "vec", b, 1);
  return add_product("addmv", input, matmul(a, b), beta, alpha);
}

Tensor addr(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha) {
  check_axes("addr", "vec1", a, 1);
  check_axes("addr", "vec2", b, 1);
  const Tensor offset = scaled("addr", input, {a.size(0), b.size(0)}, beta);
  if (same_real_type(a, b) && same_real_type(a, offset)) return rank_one("addr", offset, a, b, alpha);
  // The product is taken in the widest of the three types, where the vectors' own might overflow.
  const DType dtype = result_type(offset, a);
  return map(MapOp::Add, offset, outer(to(a, dtype), b), alpha);
}

Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha) {
  check_matrices("baddbmm", a, b, 3);
  return add_product("baddbmm", input, matmul(a, b), beta, alpha);
}

Tensor addbmm(const Tensor& input, const Tensor& a, const Tensor& b, const Tensor& beta, double alpha) {
  check_matrices("addbmm", a, b, 3);
  return add_product("addbmm", input, tensordot(a, b, {0, 2}, {0, 1}), beta, alpha);
}

}  // namespace pydl
