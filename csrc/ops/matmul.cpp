#include "ops/matmul.h"

#include "kernels/gemm.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

Tensor transposed(const Tensor& x) { return transpose(x, -2, -1); }

bool lies_by_columns(const Tensor& x) { return x.stride(-2) == 1 && x.stride(-1) != 1; }

// A tensor of up to 3 axes as the kernel reads it, copied if neither its rows nor its columns are contiguous. A vector
// is a column.
struct MatrixOperand {
  explicit MatrixOperand(const Tensor& x) : values(x) {
    if (x.dim() == 1) {
      values = as_contiguous(x);
      matrix = {values.data(), 1, x.size(0), 0};
      return;
    }
    const auto unit = [&](int axis) { return values.stride(axis) == 1 || values.size(axis) == 1; };
    if (!unit(-1) && !unit(-2)) values = as_contiguous(x);
    matrix = {values.data(), values.size(-2) == 1 && !unit(-1) ? 1 : values.stride(-2),
              unit(-1) ? 1 : values.stride(-1), values.dim() == 3 ? values.stride(0) : 0};
  }

  Tensor values;
  Matrix matrix;
};

// a * b + bias for operands of 2 or 3 axes, in a new tensor of `sizes`. Not recorded.
Tensor product(const char* op, const Tensor& a, const Tensor& b, const Tensor& bias, const Dims& sizes) {
  Tensor out = Tensor::empty(sizes, a.dtype(), a.device());
  if (out.numel() == 0 || a.size(-1) == 0) {
    copy_values(out, bias ? bias : Tensor::number(0));
    return out;
  }
  const MatrixOperand left(a), right(b);
  const Tensor offsets = as_contiguous(bias);
  launch(op, out,
         Gemm{a.dim() == 3 ? a.size(0) : 1, a.size(-2), b.size(-1), a.size(-1), left.matrix, right.matrix,
              data_or_null(offsets), out.data(), false});
  return out;
}

Tensor multiply(const Tensor& a, const Tensor& b);

// The same product, laid out by columns if asked, so that the gradient of a transposed weight needs no copy.
Tensor multiply_as(bool by_columns, const Tensor& a, const Tensor& b) {
  return by_columns ? transposed(multiply(transposed(b), transposed(a))) : multiply(a, b);
}

// Both have 2 axes, or both 3.
Tensor multiply(const Tensor& a, const Tensor& b) {
  const char* op = a.dim() == 2 ? "mm" : "bmm";
  const Tensor out = product(op, a, b, {}, a.sizes().with(a.dim() - 1, b.size(-1)));
  return record(op, out, {a, b}, {requires_grad(b) ? a : Tensor(), requires_grad(a) ? b : Tensor()},
                [a_columns = lies_by_columns(a), b_columns = lies_by_columns(b)](Backward& call) {
                  if (call.needs(0)) call.give(0, multiply_as(a_columns, call.grad, transposed(call.saved(1))));
                  if (call.needs(1)) call.give(1, multiply_as(b_columns, transposed(call.saved(0)), call.grad));
                });
}

// A matrix or vector times a vector, or a vector times a matrix, as one row times a matrix.
Tensor multiply_vector(const Tensor& a, const Tensor& b) {
  const char* op = a.dim() == b.dim() ? "dot" : "mv";
  const bool vector_first = a.dim() == 1;
  const Tensor &vector = vector_first ? a : b, &other = vector_first ? b : a;
  const Tensor out = Tensor::empty(other.dim() == 1 ? Dims{} : Dims{other.size(vector_first)}, a.dtype(), a.device());
  if (other.numel() == 0) {
    copy_values(out, Tensor::number(0));
  } else {
    const int64_t depth = vector.size(0);
    const Tensor row = as_contiguous(vector);
    const MatrixOperand right(other);
    Matrix matrix = right.matrix;
    if (!vector_first) std::swap(matrix.row_stride, matrix.column_stride);
    launch(op, out, Gemm{1, 1, out.numel(), depth, {row.data(), depth, 1, 0}, matrix, nullptr, out.data(), false});
  }
  const bool by_columns = other.dim() == 2 && lies_by_columns(other);
  return record(op, out, {vector, other},
                {requires_grad(other) ? vector : Tensor(), requires_grad(vector) ? other : Tensor()},
                [=](Backward& call) {
                  const Tensor& grad = call.grad;
                  if (call.needs(0))
                    call.give(0, grad.dim() == 0 ? call.saved(1) * grad
                                 : vector_first  ? multiply_vector(call.saved(1), grad)
                                                 : multiply_vector(grad, call.saved(1)));
                  if (!call.needs(1)) return;
                  if (grad.dim() == 0) return call.give(1, call.saved(0) * grad);
                  const Tensor outer = vector_first != by_columns ? unsqueeze(call.saved(0), 1) * grad
                                                                  : unsqueeze(grad, 1) * call.saved(0);
                  call.give(1, by_columns ? transposed(outer) : outer);
                });
}

Dims leading(const Tensor& x, int dropped) { return x.sizes().slice(0, x.dim() - dropped); }

Tensor as_rows(const Tensor& x) { return x.dim() == 2 ? x : reshape(x, {leading(x, 1).product(), x.size(-1)}); }

// There is no integer matrix kernel: the products are summed a block of the inner axis at a time.
Tensor integer_matmul(const Tensor& a, const Tensor& b, const Dims& sizes) {
  const Tensor total = full(sizes, 0, DType::Int64, a.device());
  const int64_t depth = a.size(-1), block = greater((1 << 18) / greater(total.numel(), 1), 1);
  for (int64_t start = 0; start < depth; start += block) {
    const int64_t count = lesser(block, depth - start);
    const Tensor terms = unsqueeze(narrow(a, -1, start, count), -1) * unsqueeze(narrow(b, -2, start, count), -3);
    map_(MapOp::Add, total, sum(terms, Dims{-2}), 1);
  }
  return to(total, a.dtype());
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  PYDL_CHECK(Value, a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(b.dim() > 1 ? -2 : 0), "matmul: shapes ",
             a.sizes(), " and ", b.sizes(),
             " cannot be multiplied; the columns of one must match the rows of the other");
  if (a.dim() + b.dim() < 4 && is_floating(a.dtype())) {
    check_real_operands("matmul", a, {b});
    return multiply_vector(a, b);
  }
  if (b.dim() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), Dims{-1});
  if (a.dim() == 1) return squeeze(matmul(unsqueeze(a, 0), b), Dims{-2});
  const Dims batch = broadcast_sizes("matmul", leading(a, 2), leading(b, 2));
  Dims sizes = batch;
  sizes.append({a.size(-2), b.size(-1)});
  if (category(a.dtype()) == 1 && a.dtype() == b.dtype()) return integer_matmul(a, b, sizes);
  check_real_operands("matmul", a, {b});
  if (b.dim() == 2) return a.dim() == 2 ? multiply(a, b) : view(multiply(as_rows(a), b), sizes);
  const auto stacked = [&](const Tensor& x) {
    if (x.dim() == 3 && leading(x, 2) == batch) return x;
    Dims full_sizes = batch;
    full_sizes.append({x.size(-2), x.size(-1)});
    return reshape(expand(x, full_sizes), {batch.product(), x.size(-2), x.size(-1)});
  };
  const Tensor out = multiply(stacked(a), stacked(b));
  return batch.size() == 1 ? out : view(out, sizes);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_real_operands("linear", x, {weight, bias});
  PYDL_CHECK(Value, weight.dim() == 1 || weight.dim() == 2, "linear: weight must be (out, in), got shape ",
             weight.sizes());
  PYDL_CHECK(Value, x.dim() > 0 && x.size(-1) == weight.size(-1), "linear: weight ", weight.sizes(), " needs ",
             weight.size(-1), " input features on the last axis, but the input has shape ", x.sizes());
  if (weight.dim() == 1) return bias ? matmul(x, weight) + bias : matmul(x, weight);
  if (bias && !(bias.sizes() == Dims{weight.size(0)})) return linear(x, weight, {}) + bias;
  const Tensor out = product("linear", x.dim() == 2 ? x : as_rows(x.alias()), transposed(weight.alias()), bias,
                             x.sizes().with(x.dim() - 1, weight.size(0)));
  return record("addmm", out, {x, weight, bias},
                {requires_grad(weight) ? x : Tensor(), requires_grad(x) ? weight : Tensor()}, [](Backward& b) {
                  const Tensor rows = contiguous(as_rows(b.grad));
                  if (b.needs(0)) b.give(0, view(multiply(rows, b.saved(1)), b.input_sizes(0)));
                  if (b.needs(1)) b.give(1, multiply(transposed(rows), as_rows(b.saved(0))));
                  b.give(2, rows);
                });
}

}  // namespace pydl
