#include "ops/recurrent.h"

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/view.h"

namespace pydl {
namespace {

// The node's inputs: three, and then four for each direction.
constexpr int kX = 0, kH0 = 1, kC0 = 2, kSharedInputs = 3;
constexpr int kWeightIh = 0, kWeightHh = 1, kBiasIh = 2, kBiasHh = 3, kWeights = 4;
// Its saved values: two, and then for each direction its two matrices and its trace.
constexpr int kRows = 0, kStarts = 1, kSharedSaved = 2;
constexpr int kGates = 2, kPrevious = 3, kMemo = 4, kSaved = 5;

// RecurrentShape::starts, on the CPU.
Tensor step_starts(const char* op, const Tensor& batch_sizes, int64_t batch, int64_t tokens) {
  PYDL_CHECK(Value, batch_sizes.dim() == 1 && batch_sizes.dtype() == DType::Int64 && batch_sizes.device().is_cpu(), op,
             ": batch_sizes must be a vector of int64 on the CPU; make it with pack_padded_sequence");
  const Tensor counts = as_contiguous(batch_sizes), result = Tensor::empty({counts.numel() + 1}, DType::Int64);
  int64_t* starts = result.data<int64_t>();
  starts[0] = 0;
  for (int64_t t = 0, most = batch; t < counts.numel(); ++t) {
    const int64_t rows = counts.data<int64_t>()[t];
    PYDL_CHECK(Value, rows > 0 && rows <= most, op, ": batch_sizes must be positive and never rise from the batch of ",
               batch, ", but step ", t, " has ", rows);
    starts[t + 1] = starts[t] + (most = rows);
  }
  PYDL_CHECK(Value, starts[counts.numel()] == tokens, op, ": batch_sizes add up to ", starts[counts.numel()],
             ", but the packed data has ", tokens, " rows");
  return result;
}

void check_weights(const char* op, const Tensor& x, Tensors weights, int64_t width, int64_t units) {
  for (size_t at = 0; at < weights.size(); at += kWeights) {
    const Tensor &ih = weights[at + kWeightIh], &hh = weights[at + kWeightHh];
    check_real_operands(op, x, {ih, hh, weights[at + kBiasIh], weights[at + kBiasHh]});
    PYDL_CHECK(Value, ih && hh && ih.dim() == 2 && ih.size(0) == width && (hh.sizes() == Dims{width, units}), op,
               ": for ", units, " units, weight_ih must be (", width, ", features) and weight_hh (", width, ", ", units,
               ")");
    PYDL_CHECK(Value, ih.size(1) == x.size(-1), op, ": input_size is ", ih.size(1), ", but the input has ", x.size(-1),
               " features on its last axis");
    check_vector(op, "bias_ih", weights[at + kBiasIh], width);
    check_vector(op, "bias_hh", weights[at + kBiasHh], width);
  }
}

// Room for a result that is `start`, or zeros without that, for an empty sequence.
Tensor result_from(const Tensor& start, const Dims& sizes, const Tensor& like, bool some_are_empty) {
  if (!some_are_empty) return Tensor::empty(sizes, like.dtype(), like.device());
  return start ? clone(start, MemoryFormat::Contiguous) : zeros(sizes, like);
}

// The shape of h and c.
Dims state_sizes(const char* op, Cell cell, const Tensor& x, bool packed, const Tensor& h0, const Tensor& c0,
                 const Tensor& weight_hh, int directions) {
  const bool one_step = x.dim() == 2 && !packed;
  PYDL_CHECK(Value, h0 || (!packed && weight_hh && weight_hh.dim() == 2), op,
             ": without a state, the input cannot be packed and weight_hh must be a matrix");
  const Dims sizes = h0         ? h0.sizes()
                     : one_step ? Dims{x.size(0), weight_hh.size(1)}
                                : Dims{directions, x.size(1), weight_hh.size(1)};
  const int axes = static_cast<int>(sizes.size());
  PYDL_CHECK(Value,
             axes == (one_step ? 2 : 3) && (one_step ? 1 : sizes[0]) == directions && sizes[axes - 1] > 0 &&
                 (packed || sizes[axes - 2] == x.size(-2)),
             op, ": a state of shape ", sizes, " does not suit an input of shape ", x.sizes());
  PYDL_CHECK(Value, cell == Cell::Lstm && h0 ? c0 && c0.sizes() == sizes : !c0, op,
             ": an LSTM, and no other cell, needs a c of the shape of h");
  return sizes;
}

void differentiate(Backward& b, RecurrentShape shape) {
  b.refuse_second_order();
  const Tensor rows = b.saved(kRows), starts = b.saved(kStarts), dy = as_contiguous(b.grads[0]);
  const auto saved = [&](int direction, int which) { return b.saved(kSharedSaved + direction * kSaved + which); };
  const bool lstm = shape.cell == Cell::Lstm;
  const Dims& state = b.node.outputs[1].sizes;
  const Tensor dh = as_contiguous(b.grads[1]), dc = lstm ? as_contiguous(b.grads[2]) : Tensor();
  const Tensor dh0 = result_from(dh, state, rows, !shape.tokens);
  const Tensor dc0 = lstm ? result_from(dc, state, rows, !shape.tokens) : Tensor();
  shape.starts = static_cast<const int64_t*>(data_or_null(starts));

  RecurrentBackward r{
      shape, {}, {}, data_or_null(dy), data_or_null(dh), data_or_null(dc), dh0.data(), data_or_null(dc0), b.needs(kH0)};
  Tensor weight[2], dprojected[2], drecurrent[2];
  for (int d = 0; d < shape.directions; ++d) {
    const Tensor gates = saved(d, kGates);
    weight[d] = as_contiguous(saved(d, kWeightHh));
    dprojected[d] = empty_like(gates);
    drecurrent[d] = shape.cell == Cell::Gru ? empty_like(gates) : dprojected[d];
    r.weight[d] = weight[d].data();
    r.trace[d] = {gates.data(), saved(d, kPrevious).data(), data_or_null(saved(d, kMemo))};
    r.dprojected[d] = dprojected[d].data(), r.drecurrent[d] = drecurrent[d].data();
    for (const int bias : {kBiasIh, kBiasHh}) {
      const int input = kSharedInputs + d * kWeights + bias;
      if (!b.needs(input)) continue;
      const Tensor dbias = result_from({}, {gates.size(1)}, rows, !shape.tokens);
      r.dbias[d][bias - kBiasIh] = dbias.data();
      b.give(input, dbias);
    }
  }
  if (shape.tokens) launch(b.node.name, rows, r);

  Tensor dx;
  for (int d = 0; d < shape.directions; ++d) {
    const int first = kSharedInputs + d * kWeights;
    if (b.needs(kX)) {
      const Tensor part = matmul(dprojected[d], saved(d, kWeightIh));
      dx = dx ? map_(MapOp::Add, dx, part, 1) : part;
    }
    if (b.needs(first + kWeightIh)) b.give(first + kWeightIh, matmul(transpose(dprojected[d], 0, 1), rows));
    if (b.needs(first + kWeightHh))
      b.give(first + kWeightHh, matmul(transpose(drecurrent[d], 0, 1), saved(d, kPrevious)));
  }
  if (dx) b.give(kX, view(dx, b.input_sizes(kX)));
  if (b.needs(kH0)) b.give(kH0, dh0);
  if (b.needs(kC0)) b.give(kC0, dc0);
}

}  // namespace

Recurrence recurrent(const char* op, Cell cell, const Tensor& x, const Tensor& batch_sizes, const Tensor& h0,
                     const Tensor& c0, Tensors weights) {
  PYDL_CHECK(Value, weights.size() == kWeights || weights.size() == 2 * kWeights, op,
             ": expected 4 weights for each of 1 or 2 directions, got ", weights.size());
  const int directions = static_cast<int>(weights.size() / kWeights);
  const bool one_step = x.dim() == 2 && !batch_sizes;
  PYDL_CHECK(Value, x.dim() == 2 || (x.dim() == 3 && !batch_sizes), op, ": expected ",
             batch_sizes ? "packed data of shape (tokens, features)" : "an input of shape (steps, batch, features)",
             ", got ", x.sizes());
  const Dims state = state_sizes(op, cell, x, bool(batch_sizes), h0, c0, weights[kWeightHh], directions);
  const int64_t batch = state[state.size() - 2], units = state[state.size() - 1];
  const int64_t tokens = x.sizes().slice(0, x.dim() - 1).product();
  check_weights(op, x, weights, gate_count(cell) * units, units);
  check_real_operands(op, x, {h0, c0});

  const int64_t steps = batch_sizes ? batch_sizes.numel() : one_step ? 1 : x.size(0);
  Tensor starts = batch_sizes ? step_starts(op, batch_sizes, batch, tokens) : Tensor();
  const bool some_are_empty = tokens == 0 || (starts && starts.data<int64_t>()[1] < batch);
  starts = tokens == steps * batch ? Tensor() : to(starts, DType::Int64, x.device());
  const RecurrentShape shape{
      cell, directions, steps, batch, tokens, units, static_cast<const int64_t*>(data_or_null(starts))};

  std::vector<Tensor> inputs{x, h0, c0};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  const bool keep = tracks(inputs);
  std::vector<Tensor> saved;
  Recurrence out;
  {
    const GradMode unrecorded(false);
    const auto empty = [&](const Dims& sizes) { return Tensor::empty(sizes, x.dtype(), x.device()); };
    out = {empty(x.sizes().with(x.dim() - 1, directions * units)), result_from(h0, state, x, some_are_empty),
           cell == Cell::Lstm ? result_from(c0, state, x, some_are_empty) : Tensor()};
    const Tensor rows = reshape(x, {tokens, x.size(-1)}), h = as_contiguous(h0), c = as_contiguous(c0);
    saved = {rows, starts};
    RecurrentForward r{shape, {}, {}, {}, data_or_null(h), data_or_null(c)};
    r.h = out.h.data(), r.c = data_or_null(out.c), r.y = out.y.data();
    Tensor weight[2], bias[2];
    for (int d = 0; d < directions; ++d) {
      const Tensors own = weights.subspan(d * kWeights);
      const Tensor gates = linear(rows, own[kWeightIh], own[kBiasIh]);
      const Tensor previous = keep ? empty({tokens, units}) : Tensor();
      const Tensor memo = keep && gate_count(cell) > 1 ? empty({tokens, units}) : Tensor();
      weight[d] = as_contiguous(own[kWeightHh]), bias[d] = as_contiguous(own[kBiasHh]);
      r.weight[d] = weight[d].data(), r.bias[d] = data_or_null(bias[d]);
      r.trace[d] = {gates.data(), data_or_null(previous), data_or_null(memo)};
      saved.insert(saved.end(), {own[kWeightIh], own[kWeightHh], gates, previous, memo});
    }
    if (tokens) launch(op, x, r);
  }
  if (!keep) return out;

  const Ref<Node> node = make_node(op, inputs, [shape](Backward& b) { differentiate(b, shape); });
  for (const Tensor& value : saved) node->save(value);
  for (const Tensor& result : {out.y, out.h, out.c})
    if (result) history_of(result).edge = {node, node->add_output(result)};
  return out;
}

}  // namespace pydl
