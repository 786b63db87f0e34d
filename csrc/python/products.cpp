// Products of vectors and matrices.
#include "ops/products.h"

#include "ops/elementwise.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

// `name` and `name_`.
void bind_added(py::module_& module, const char* name, const char* in_place, decltype(&addmm) op, const char* first,
                const char* second, const char* doc) {
  const auto apply = [op](In x, In a, In b, const Operand& beta, double alpha) { return op(x, a, b, beta, alpha); };
  both(module, name, apply, py::arg(first), py::arg(second), py::kw_only(), "beta"_a = 1, "alpha"_a = 1, doc);
  method(
      in_place,
      [=](In self, In a, In b, const Operand& beta, double alpha) {
        // The graph may save a factor that the write would spoil.
        const auto spared = [&](In x) { return grad_enabled() && &x.storage() == &self.storage() ? clone(x) : x; };
        return assign_result(in_place, self,
                             op(requires_grad(beta) ? spared(self) : self, spared(a), spared(b), beta, alpha));
      },
      "self"_a, py::arg(first), py::arg(second), py::kw_only(), "beta"_a = 1, "alpha"_a = 1);
}

Tensor sum_products(In a, In b, const py::object& dims) {
  if (int64_t count; load(dims, count)) return tensordot(a, b, count);
  Dims first, second;
  PYDL_CHECK(Type,
             PySequence_Check(dims.ptr()) && py::len(dims) == 2 && load(dims[py::int_(0)], first) &&
                 load(dims[py::int_(1)], second),
             "tensordot: dims must be a number of axes, or two lists of axes, got ", std::string(py::repr(dims)));
  return tensordot(a, b, first, second);
}

}  // namespace

void bind_composed_products(py::module_& module) {
  both(module, "dot", dot, "tensor"_a, "(n) by (n) to a number.");
  both(module, "mv", mv, "vec"_a, "(m, n) by (n) to (m).");
  both(module, "outer", outer, "vec2"_a, "(m) by (n) to (m, n).");
  both(module, "inner", inner, "other"_a, "Sums products over the last axis of each.");
  both(module, "kron", kron, "other"_a, "The Kronecker product: a block `other * x` for each element x of `input`.");
  both(module, "cross", cross, "other"_a, "dim"_a = py::none(),
       "The cross product along `dim`, by default the first axis of size 3.");
  both(module, "trace", trace, "The sum of a matrix's diagonal.");
  function(module, "tensordot", sum_products, "a"_a, "b"_a, "dims"_a = 2,
           "Sums products over the last `dims` axes of a and the first of b, or over two lists of axes.");
  bind_added(module, "addmm", "addmm_", addmm, "mat1", "mat2", "beta * input + alpha * mm(mat1, mat2).");
  bind_added(module, "addmv", "addmv_", addmv, "mat", "vec", "beta * input + alpha * mv(mat, vec).");
  bind_added(module, "addr", "addr_", addr, "vec1", "vec2", "beta * input + alpha * outer(vec1, vec2).");
  bind_added(module, "baddbmm", "baddbmm_", baddbmm, "batch1", "batch2", "beta * input + alpha * bmm(batch1, batch2).");
  bind_added(module, "addbmm", "addbmm_", addbmm, "batch1", "batch2",
             "beta * input + alpha * the sum of a batch of matrix products.");
}

}  // namespace pydl::python
