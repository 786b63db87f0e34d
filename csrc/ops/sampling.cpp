#include "ops/sampling.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/sparse.h"
#include "ops/view.h"

namespace pydl {
namespace {

constexpr const char *kBagOp = "embedding_bag", *kSamplingOp = "negative_sampling_loss";

Tensor empty(const Dims& sizes, const Tensor& like) { return Tensor::empty(sizes, like.dtype(), like.device()); }

void check_table(const char* op, const Tensor& weight) {
  PYDL_CHECK(Value, weight.dim() == 2 && weight.size(1) > 0, op,
             ": weight must be (rows, dim) with dim > 0, got shape ", weight.sizes());
}

// As contiguous int64.
Tensor checked_ids(const char* op, const char* name, const Tensor& ids, int axes, const Tensor& weight) {
  PYDL_CHECK(Type, ids.dtype() == DType::Int64 || ids.dtype() == DType::Int32, op, ": ", name,
             " must be int64 or int32, got ", ids.dtype(), "; convert with .long()");
  PYDL_CHECK(Value, ids.dim() == axes, op, ": ", name, " must have ", axes, axes == 1 ? " axis" : " axes",
             ", got shape ", ids.sizes());
  check_same_device(op, ids, weight);
  return as_contiguous(to(ids, DType::Int64));
}

// `table` may be undefined if the kernel does not read it.
Bags bags_of(const BagOptions& options, const Dims& sizes, const Tensor& table, const Tensor& ids,
             const Tensor& offsets, const Tensor& factors, const Tensor& shares, const Tensor& maxima) {
  return {options.mode,
          {data_or_null(table), sizes[0], sizes[1]},
          ids.numel(),
          offsets.numel() - options.last_offset,
          offsets.numel(),
          ids.data<int64_t>(),
          offsets.data<int64_t>(),
          options.padding,
          data_or_null(factors),
          data_or_null(shares),
          data_or_null(maxima)};
}

void bag_gradients(Backward& b, const BagOptions& options, const Dims& sizes) {
  b.refuse_second_order();
  const Bags bags = bags_of(options, sizes, b.saved(0), b.saved(1), b.saved(2), b.saved(3), b.saved(4), b.saved(5));
  const Tensor dout = as_contiguous(b.grad);
  if (!options.sparse && options.mode != BagMode::Max && !b.needs(1)) {
    const Tensor dtable = zeros(sizes, dout);
    if (bags.bags && dtable.numel())
      launch(kBagOp, dout, EmbeddingBagBackward{.bags = bags, .dout = dout.data(), .dtable = dtable.data()});
    return b.give(0, dtable);
  }
  const Tensor dfactors = b.needs(1) ? zeros({bags.count}, dout) : Tensor();
  const SparseRows rows{full({bags.count}, -1, DType::Int64, dout.device()), empty({bags.count, sizes[1]}, dout)};
  if (bags.bags)
    launch(
        kBagOp, dout,
        EmbeddingBagBackward{bags, dout.data(), rows.ids.data<int64_t>(), rows.values.data(), data_or_null(dfactors)});
  if (b.needs(0)) b.give(0, from_rows(sizes, rows, options.sparse));
  b.give(1, dfactors);
}

}  // namespace

Tensor sparse_embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding) {
  return record("embedding", embedding(ids, weight.alias(), padding), {weight}, {ids}, [padding](Backward& b) {
    b.refuse_second_order();
    const Dims& sizes = b.input_sizes(0);
    const int64_t count = b.saved(0).numel();
    Tensor used = view(to(b.saved(0), DType::Int64, b.grad.device(), MemoryFormat::Contiguous, true), {count});
    if (padding) used = pick(eq(used, Tensor::number(*padding)), -1, used);
    b.give(0, from_rows(sizes, {used, view(clone(b.grad, MemoryFormat::Contiguous), {count, sizes[1]})}, true));
  });
}

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& starts, const Tensor& sample_weights,
                     BagOptions options) {
  check_real_operands(kBagOp, weight, {sample_weights});
  check_table(kBagOp, weight);
  const Tensor ids = checked_ids(kBagOp, "input", input, 1, weight);
  const Tensor offsets = checked_ids(kBagOp, "offsets", starts, 1, weight);
  check_vector(kBagOp, "per_sample_weights", sample_weights, ids.numel());
  PYDL_CHECK(NotImplemented, !sample_weights || options.mode == BagMode::Sum, kBagOp,
             ": per_sample_weights needs mode=\"sum\"");
  const int64_t bags = offsets.numel() - options.last_offset;
  PYDL_CHECK(Value, bags >= 0, kBagOp, ": with include_last_offset, offsets cannot be empty");
  const Tensor table = as_contiguous(weight), factors = as_contiguous(sample_weights);
  const Tensor out = empty({bags, weight.size(1)}, weight);
  const Tensor shares = options.mode == BagMode::Mean ? empty({bags}, weight) : Tensor();
  if (bags)
    launch(kBagOp, out,
           EmbeddingBag{bags_of(options, table.sizes(), table, ids, offsets, factors, shares, {}), out.data()});
  if (!tracks(TensorList{weight, sample_weights})) return out;
  // The maxima are copied, so that the result may be changed in place.
  const Tensor maxima = options.mode == BagMode::Max ? clone(out) : Tensor();
  return record(kBagOp, out, {weight, sample_weights},
                {maxima || requires_grad(sample_weights) ? table : Tensor(), ids, offsets, factors, shares, maxima},
                [options, sizes = weight.sizes()](Backward& b) { bag_gradients(b, options, sizes); });
}

Tensor negative_sampling(const Tensor& x, const Tensor& weight, const Tensor& target_ids, const Tensor& noise_ids,
                         int64_t ignore_index, bool sparse) {
  check_real_operands(kSamplingOp, x, {weight});
  check_table(kSamplingOp, weight);
  const Tensor targets = checked_ids(kSamplingOp, "target", target_ids, 1, weight);
  const Tensor noise = checked_ids(kSamplingOp, "noise", noise_ids, 2, weight);
  const int64_t count = targets.numel(), each = 1 + noise.size(1);
  PYDL_CHECK(Value, (x.sizes() == Dims{count, weight.size(1)}) && noise.size(0) == count, kSamplingOp, ": input ",
             x.sizes(), ", weight ", weight.sizes(), ", target ", targets.sizes(), " and noise ", noise.sizes(),
             " do not fit (n, dim), (rows, dim), (n,) and (n, negatives)");
  const Tensor input = as_contiguous(x), table = as_contiguous(weight), loss = empty({count}, x);
  Tensor dinput, ids, slopes;
  if (tracks(TensorList{x, weight}))
    dinput = empty(x.sizes(), x), ids = empty({count * each}, targets), slopes = empty({count, each}, x);
  if (count)
    launch(kSamplingOp, x,
           NegativeSampling{row_table(table), count, noise.size(1), input.data(), targets.data<int64_t>(),
                            noise.data<int64_t>(), ignore_index, loss.data(), data_or_null(dinput),
                            static_cast<int64_t*>(data_or_null(ids)), data_or_null(slopes)});
  return record(kSamplingOp, loss, {x, weight}, {dinput, ids, slopes, input}, [sparse](Backward& b) {
    b.refuse_second_order();
    const Tensor dloss = unsqueeze(b.grad, 1);
    if (b.needs(0)) b.give(0, b.saved(0) * dloss);
    if (!b.needs(1)) return;
    const Dims& sizes = b.input_sizes(1);
    const Tensor used = clone(b.saved(1));
    const Tensor values = contiguous(unsqueeze(b.saved(2) * dloss, 2) * unsqueeze(b.saved(3), 1));
    b.give(1, from_rows(sizes, {used, view(values, {used.numel(), sizes[1]})}, sparse));
  });
}

}  // namespace pydl
