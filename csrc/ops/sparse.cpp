#include "ops/sparse.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

void add_rows(const Tensor& table, const SparseRows& rows, double scale = 1) {
  if (table.numel() && rows.ids.numel())
    launch("add_rows", table,
           AddRows{row_table(table), rows.ids.numel(), rows.ids.data<int64_t>(), rows.values.data(), scale});
}

void make_dense(Storage& storage) {
  const SparseRows rows{storage.row_ids, storage.row_values};
  const int64_t width = rows.values.size(1), row_bytes = width * item_size(rows.values.dtype());
  const Tensor dense = from_rows({static_cast<int64_t>(storage.bytes) / greater(row_bytes, 1), width}, rows, false);
  if (!storage.row_ids) return;  // another thread was quicker
  std::swap(storage.data, dense.storage().data);
  storage.row_ids = storage.row_values = {};
}

}  // namespace

SparseRows rows_of(const Tensor& x) {
  if (is_sparse(x)) return {x.storage().row_ids, x.storage().row_values};
  return {arange(0, x.size(0), 1, DType::Int64, x.device()), x.alias()};
}

void set_rows(const Tensor& x, const SparseRows& rows) {
  if (!is_sparse(x)) return void(copy_(x, from_rows(x.sizes(), rows, false)));  // another thread has read it
  x.storage().row_ids = rows.ids;
  x.storage().row_values = rows.values;
}

Tensor from_rows(const Dims& sizes, const SparseRows& rows, bool sparse) {
  if (sparse) return with_rows(sizes, rows.ids, rows.values, make_dense);
  const Tensor dense = zeros(sizes, rows.values);
  add_rows(dense, rows);
  return dense;
}

SparseRows merged_rows(const Tensor& x) {
  const auto [ids, values] = rows_of(x);
  const int64_t count = ids.numel(), limit = x.size(0);
  if (count == 0) return {ids, values};
  const Tensor valid = pick(lt(ids, Tensor::number(limit)), clamp(ids, Tensor::number(-1), {}), -1);
  const Indexed sorted = sort(limit <= INT32_MAX ? to(valid, DType::Int32) : valid, 0, false, {});
  // Each new id opens a slot. Unused ones come first and share slot 0, to which nothing is added.
  const Tensor opens = zeros({count}, ids), in_order = to(sorted.values, DType::Int64);
  copy_(narrow(opens, 0, 1, count - 1), ne(narrow(in_order, 0, 1, count - 1), narrow(in_order, 0, 0, count - 1)));
  const Tensor slots = cumsum(opens, 0);
  const int64_t most = lesser(count, limit + 1);
  const Tensor slot_of = scatter_(zeros({count}, ids), 0, sorted.indices, pick(lt(in_order, 0), -1, slots), false);
  return {scatter_(full({most}, -1, DType::Int64, ids.device()), 0, slots, in_order, false),
          from_rows({most, x.size(1)}, {slot_of, values}, false)};
}

void add_sparse_(const Tensor& sum, const Tensor& term) {
  if (!sum.is_contiguous()) return void(map_(MapOp::Add, sum, from_rows(term.sizes(), rows_of(term), false), 1));
  begin_write("backward", sum);
  if (!is_sparse(sum)) return add_rows(sum, rows_of(term));
  const SparseRows a = rows_of(sum), b = rows_of(term);
  set_rows(sum, {cat(TensorList{a.ids, b.ids}, 0), cat(TensorList{a.values, b.values}, 0)});
  // However many gradients are added, the rows take no more than twice the memory of the table.
  if (is_sparse(sum) && rows_of(sum).ids.numel() > 2 * sum.size(0)) set_rows(sum, merged_rows(sum));
}

Tensor clone_sparse(const Tensor& x) {
  const SparseRows rows = rows_of(x);
  return from_rows(x.sizes(), {clone(rows.ids), clone(rows.values)}, true);
}

bool steps_by_rows(OptimizerKind kind, const OptimizerOptions& options) {
  static constexpr const char* kNames[] = {"SGD", "Adagrad", "Adadelta", "RMSprop", "Adam"};
  PYDL_CHECK(Type, kind == OptimizerKind::Sgd || kind == OptimizerKind::Adagrad, kNames[static_cast<int>(kind)],
             options.decoupled ? "W" : "", " does not take sparse gradients; use SGD or Adagrad, or sparse=False");
  return options.momentum == 0 && options.weight_decay == 0;
}

void step_rows(OptimizerKind kind, OptimizerOptions options, const Tensor& lr, const Tensor& parameter,
               const Tensor& gradient, const Tensor& sums, const Tensor& step) {
  const Tensor rate = lr.device().is_cpu() ? Tensor() : to(lr, DType::Float32, parameter.device());
  if (!rate) options.lr = item(lr).as<double>();
  if (kind == OptimizerKind::Sgd) {
    const SparseRows rows = rows_of(gradient);
    const double sign = options.maximize ? 1 : -1;
    return rate ? add_rows(parameter, {rows.ids, rows.values * reshape(rate, {})}, sign)
                : add_rows(parameter, rows, sign * options.lr);
  }
  const SparseRows rows = merged_rows(gradient);
  map_(MapOp::Add, step, Tensor::number(1), 1);
  if (parameter.numel() && rows.ids.numel())
    launch("optimizer step", parameter,
           AdagradRows{row_table(parameter), rows.ids.numel(), rows.ids.data<int64_t>(), rows.values.data(),
                       sums.data(), options, static_cast<float*>(data_or_null(rate)), step.data<float>()});
}

}  // namespace pydl
