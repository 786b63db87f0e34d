// The ops for large tables, the rows of their sparse gradients, and the losses over classes.
#include "ops/sampling.h"

#include "ops/class_losses.h"
#include "ops/linear_cross_entropy.h"
#include "ops/lookup.h"
#include "ops/sparse.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

using Maybe = const OptionalTensor&;

const Tensor& sparse(In x) {
  PYDL_CHECK(Type, is_sparse(x), "the tensor is not sparse; any op that reads a sparse gradient makes it dense");
  return x;
}

Tensor sparse_from_rows(int64_t rows, In ids, In values) {
  PYDL_CHECK(Value,
             rows >= 0 && ids.dtype() == DType::Int64 && ids.dim() == 1 && values.dim() == 2 &&
                 ids.size(0) == values.size(0) && ids.device() == values.device() && ids.is_contiguous() &&
                 values.is_contiguous() && is_floating(values.dtype()),
             "a sparse gradient takes contiguous int64 ids (n,) and real rows (n, width) on one device");
  return from_rows({rows, values.size(1)}, {ids.alias(), values.alias()}, true);
}

void bind_sparse_rows(py::module_& module) {
  property("is_sparse", is_sparse);
  function(
      module, "_sparse_rows",
      [](In x) {
        const SparseRows rows = rows_of(sparse(x));
        return Indexed{rows.values, rows.ids};
      },
      "input"_a);
  function(module, "_sparse_from_rows", sparse_from_rows, "rows"_a, "ids"_a, "values"_a);
  function(module, "_sparse_clone", [](In x) { return clone_sparse(sparse(x)); }, "input"_a);
  function(module, "_sparse_to_dense", [](In x) { return from_rows(x.sizes(), rows_of(sparse(x)), false); }, "input"_a);
  function(module, "_sparse_merge_", [](In x) { return set_rows(x, merged_rows(sparse(x))), x; }, "input"_a);
  function(
      module, "_sparse_clear_",
      [](In x) {
        const SparseRows rows = rows_of(sparse(x));
        return set_rows(x, {zeros({0}, rows.ids), zeros({0, x.size(1)}, rows.values)}), x;
      },
      "input"_a);
}

Tensor as_lengths(const py::object& given) { return is_tensor(given) ? unwrap(given) : copy_data(given, DType::Int64); }

void bind_class_losses(py::module_& module) {
  function(module, "_one_hot", one_hot, "tensor"_a, "num_classes"_a);
  function(
      module, "_nll_loss",
      [](In x, In target, Maybe weight, int64_t ignore_index, std::string_view reduction) {
        return nll_loss(x, target, weight, ignore_index, reduction);
      },
      "input"_a, "target"_a, "weight"_a, "ignore_index"_a, "reduction"_a);
  function(
      module, "_multi_margin_loss",
      [](In x, In target, Maybe weight, double power, double margin, std::string_view reduction) {
        return multi_margin_loss(x, target, weight, power, margin, reduction);
      },
      "input"_a, "target"_a, "weight"_a, "p"_a, "margin"_a, "reduction"_a);
  function(
      module, "_soft_cross_entropy",
      [](In x, In target, Maybe weight, double smoothing, std::string_view reduction) {
        return soft_cross_entropy(x, target, weight, smoothing, reduction);
      },
      "input"_a, "target"_a, "weight"_a, "label_smoothing"_a, "reduction"_a);
  function(
      module, "_ctc_loss",
      [](In x, In targets, const py::object& frames, const py::object& lengths, int64_t blank,
         std::string_view reduction, bool zero_infinity) {
        return ctc_loss(x, targets, as_lengths(frames), as_lengths(lengths), blank, reduction, zero_infinity);
      },
      "log_probs"_a, "targets"_a, "input_lengths"_a, "target_lengths"_a, "blank"_a, "reduction"_a, "zero_infinity"_a);
}

}  // namespace

// Here, modes and reductions come as their positions.
void bind_sampling(py::module_& module) {
  bind_class_losses(module);
  bind_sparse_rows(module);
  function(module, "_sparse_embedding", sparse_embedding, "input"_a, "weight"_a, "padding_idx"_a);
  function(
      module, "_embedding_bag",
      [](In ids, In weight, In offsets, Maybe factors, int mode, bool last_offset, int64_t padding, bool sparse) {
        return embedding_bag(ids, weight, offsets, factors, {static_cast<BagMode>(mode), last_offset, padding, sparse});
      },
      "input"_a, "weight"_a, "offsets"_a, "per_sample_weights"_a, "mode"_a, "include_last_offset"_a, "padding_idx"_a,
      "sparse"_a);
  function(module, "_negative_sampling", negative_sampling, "input"_a, "weight"_a, "target"_a, "noise"_a,
           "ignore_index"_a, "sparse"_a);
  function(
      module, "_linear_cross_entropy",
      [](In x, In weight, Maybe bias, In targets, Maybe class_weight, int64_t ignore_index, int reduction,
         double smoothing) {
        return linear_cross_entropy(x, weight, bias, targets, class_weight, ignore_index,
                                    static_cast<Reduction>(reduction), smoothing);
      },
      "input"_a, "linear_weight"_a, "linear_bias"_a, "target"_a, "weight"_a, "ignore_index"_a, "reduction"_a,
      "label_smoothing"_a);
}

}  // namespace pydl::python
