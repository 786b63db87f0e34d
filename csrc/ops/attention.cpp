#include "ops/attention.h"

#include "kernels/attention.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

// The values of `x`, broadcast to `sizes`, with a contiguous last axis. What a copy can leave broadcast, it does.
Tensor with_rows(const Tensor& x, const Dims& sizes) {
  if (x.sizes() == sizes && x.stride(3) == 1) return x;
  const GradMode untracked(false);
  Tensor rows = expand(x, sizes);
  if (rows.stride(3) == 1 || sizes[3] == 1) return rows;
  for (int axis = 0; axis < 3; ++axis)
    if (rows.stride(axis) == 0) rows = narrow(rows, axis, 0, 1);
  return expand(as_contiguous(rows), sizes);
}

// An array in the form that the kernels take.
struct HeadRows {
  HeadRows(const Tensor& x, const Dims& sizes) : held(x ? with_rows(x, sizes) : x) {}
  HeadRows(const Tensor& x) : HeadRows(x, x.sizes()) {}

  operator Heads() const { return held ? Heads{held.data(), held.stride(0), held.stride(1), held.stride(2)} : Heads{}; }

  Tensor held;
};

// Rows of `width` in the order that those of `like` have in memory, so that heads which were split by a view can be
// joined by one.
Tensor empty_rows(const Tensor& like, int64_t width) {
  Dims sizes = like.sizes(), strides = sizes;
  sizes[3] = width, strides[3] = 1;
  const Dims leading{like.stride(0), like.stride(1), like.stride(2)};
  const Dims order = leading[0] && leading[1] && leading[2] ? axes_by_stride(leading) : Dims{0, 1, 2};
  int64_t stride = width;
  for (int i = 2; i >= 0; --i) strides[order[i]] = stride, stride *= sizes[order[i]];
  checked_numel(sizes);
  return Tensor::empty(sizes, strides, like.dtype(), like.device());
}

struct Operands {
  Operands(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& m, const AttentionOptions& options)
      : query(q), key(k), value(v), mask(m, {q.size(0), q.size(1), q.size(2), k.size(2)}) {
    input = {.batch = q.size(0),
             .heads = q.size(1),
             .queries = q.size(2),
             .keys = k.size(2),
             .depth = q.size(3),
             .value_depth = v.size(3),
             .group = q.size(1) / k.size(1),
             .query = query,
             .key = key,
             .value = value,
             .mask = mask,
             .boolean = m && m.dtype() == DType::Bool,
             .reach = greater(-q.size(2), lesser(options.reach, k.size(2))),
             .scale = options.scale,
             .dropout = options.dropout};
  }

  HeadRows query, key, value, mask;
  AttentionInput input;
};

struct AdditiveOperands {
  AdditiveOperands(const Tensor& q, const Tensor& k, const Tensor& w)
      : query(as_contiguous(q)), key(as_contiguous(k)), weight(as_contiguous(w)) {
    input = {q.size(0), q.size(1), k.size(1), q.size(2), query.data(), key.data(), weight.data()};
  }

  Tensor empty(const Dims& sizes) const { return Tensor::empty(sizes, query.dtype(), query.device()); }

  Tensor query, key, weight;
  AdditiveInput input;
};

}  // namespace

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                 const AttentionOptions& options) {
  check_real_operands(kDotProduct, query, {key, value});
  if (mask) check_same_device(kDotProduct, query, mask);
  Operands operands(query, key, value, mask, options);
  AttentionInput& input = operands.input;
  Tensor ticket;
  if (options.dropout > 0) {
    ticket = default_generator(query.device()).ticket(input.counter(input.batch, 0, 0, 0));
    input.ticket = ticket.data<RandomState>();
  }
  const Tensor out = empty_rows(operands.query.held, input.value_depth);
  const Tensor normaliser = Tensor::empty({input.batch, input.heads, 2, input.queries}, query.dtype(), query.device());
  launch(kDotProduct, query, Attention{input, HeadRows(out), normaliser.data()});

  return record(kDotProduct, out, {query, key, value}, {query, key, value, mask, out, normaliser}, [=](Backward& b) {
    b.refuse_second_order();
    Operands saved(b.saved(0), b.saved(1), b.saved(2), b.saved(3), options);
    if (ticket) saved.input.ticket = ticket.data<RandomState>();
    const HeadRows result(b.saved(4)), dresult(b.grad);
    const Tensor dquery = empty_rows(saved.query.held, saved.input.depth);
    const Tensor dkey = empty_rows(saved.key.held, saved.input.depth);
    const Tensor dvalue = empty_rows(saved.value.held, saved.input.value_depth);
    launch(kDotProduct, dquery,
           AttentionBackward{saved.input, result, dresult, b.saved(5).data(), HeadRows(dquery), HeadRows(dkey),
                             HeadRows(dvalue)});
    b.give(0, dquery), b.give(1, dkey), b.give(2, dvalue);
  });
}

Tensor additive_scores(const Tensor& query, const Tensor& key, const Tensor& weight) {
  check_real_operands(kAdditive, query, {key, weight});
  const AdditiveOperands operands(query, key, weight);
  const Tensor scores = operands.empty({query.size(0), query.size(1), key.size(1)});
  launch(kAdditive, query, AdditiveScores{operands.input, scores.data()});

  return record(kAdditive, scores, {query, key, weight}, {query, key, weight}, [](Backward& b) {
    b.refuse_second_order();
    const AdditiveOperands saved(b.saved(0), b.saved(1), b.saved(2));
    const Tensor dscores = as_contiguous(b.grad), shares = saved.empty(saved.query.sizes());
    const Tensor dquery = saved.empty(saved.query.sizes()), dkey = saved.empty(saved.key.sizes());
    launch(kAdditive, dquery,
           AdditiveScoresBackward{saved.input, dscores.data(), dquery.data(), dkey.data(), shares.data()});
    b.give(0, dquery), b.give(1, dkey);
    if (b.needs(2)) b.give(2, sum(shares, Dims{0, 1}));
  });
}

}  // namespace pydl
