#include "ops/shapes.h"

#include "kernels/arrange.h"
#include "ops/copy.h"
#include "ops/copy_batch.h"
#include "ops/index.h"
#include "ops/view.h"

namespace pydl {
namespace {

Tensor cat_with_axes(int count, Tensors tensors, int64_t axis) {
  std::vector<Tensor> parts(tensors.begin(), tensors.end());
  for (Tensor& part : parts) part = at_least(count, part);
  return cat(parts, axis);
}

}  // namespace

Tensor at_least(int count, const Tensor& x) {
  return x.dim() >= count ? x : at_least(count, unsqueeze(x, x.dim() == 2 ? -1 : 0));
}

Tensor hstack(Tensors tensors) { return cat_with_axes(1, tensors, !tensors.empty() && tensors[0].dim() > 1); }
Tensor vstack(Tensors tensors) { return cat_with_axes(2, tensors, 0); }
Tensor dstack(Tensors tensors) { return cat_with_axes(3, tensors, 2); }

Tensor column_stack(Tensors tensors) {
  std::vector<Tensor> parts(tensors.begin(), tensors.end());
  for (Tensor& part : parts)
    if (part.dim() < 2) part = reshape(part, {part.numel(), 1});
  return cat(parts, 1);
}

std::vector<Tensor> tensor_split(const Tensor& x, int64_t sections, int64_t axis) {
  PYDL_CHECK(Index, x.dim() > 0, "tensor_split: the tensor has no axes");
  const int64_t size = x.size(wrap_axis("tensor_split", axis, x.dim()));
  PYDL_CHECK(Value, sections > 0, "tensor_split: the number of sections must be positive, got ", sections);
  std::vector<int64_t> lengths(sections, size / sections);
  std::fill_n(lengths.begin(), size % sections, size / sections + 1);
  return split(x, lengths, axis);
}

std::vector<Tensor> tensor_split(const Tensor& x, const std::vector<int64_t>& cuts, int64_t axis) {
  PYDL_CHECK(Index, x.dim() > 0, "tensor_split: the tensor has no axes");
  const int d = wrap_axis("tensor_split", axis, x.dim());
  const int64_t size = x.size(d);
  // Parts that overlap have a negative length between them.
  std::vector<int64_t> lengths(cuts.size() + 1);
  int64_t start = 0;
  for (size_t i = 0; i < lengths.size(); start += lengths[i++]) {
    const int64_t cut = i < cuts.size() ? cuts[i] : size;
    lengths[i] = std::clamp<int64_t>(cut < 0 ? cut + size : cut, 0, size) - start;
  }
  if (*std::min_element(lengths.begin(), lengths.end()) >= 0) return split(x, lengths, d);
  std::vector<Tensor> parts;
  start = 0;
  for (const int64_t length : lengths) parts.push_back(slice(x, d, start, greater(length, 0), 1)), start += length;
  return parts;
}

std::vector<Tensor> broadcast_tensors(Tensors tensors) {
  Dims sizes;
  for (const Tensor& tensor : tensors) sizes = broadcast_sizes("broadcast_tensors", sizes, tensor.sizes());
  std::vector<Tensor> views(tensors.begin(), tensors.end());
  for (Tensor& each : views) each = expand(each, sizes);
  return views;
}

std::vector<Tensor> meshgrid(Tensors vectors, bool swaps_first_two) {
  const auto axis_of = [&](int i) { return swaps_first_two && vectors.size() > 1 && i < 2 ? 1 - i : i; };
  Dims sizes = Dims::filled(vectors.size(), 1);
  const Dims ones = sizes;
  for (int i = 0; i < sizes.size(); ++i) {
    PYDL_CHECK(Value, vectors[i].dim() <= 1, "meshgrid: each tensor must be 0-D or 1-D, got shape ",
               vectors[i].sizes());
    sizes[axis_of(i)] = vectors[i].numel();
  }
  std::vector<Tensor> grids(vectors.begin(), vectors.end());
  for (int i = 0; i < sizes.size(); ++i)
    grids[i] = expand(view(grids[i], ones.with(axis_of(i), grids[i].numel())), sizes);
  return grids;
}

Tensor cartesian_prod(Tensors vectors) {
  return vectors.size() == 1 ? vectors[0] : flatten(stack(meshgrid(vectors, false), -1), 0, -2);
}

Tensor rot90(const Tensor& x, int64_t turns, const Dims& axes) {
  PYDL_CHECK(Value, axes.size() == 2, "rot90: dims must be two axes, got ", axes);
  axis_set("rot90", axes, x.dim());
  turns &= 3;
  if (turns % 2) return transpose(flip(x, {axes[turns == 1]}), axes[0], axes[1]);
  return turns ? flip(x, axes) : clone(x);
}

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t first_axis, int64_t second_axis) {
  PYDL_CHECK(Index, x.dim() > 0, "diag_embed: the tensor has no axes");
  const int i = wrap_axis("diag_embed", first_axis, x.dim() + 1), j = wrap_axis("diag_embed", second_axis, x.dim() + 1);
  PYDL_CHECK(Value, i != j, "diag_embed: dim1 and dim2 must differ, but both are ", i);
  constexpr int64_t kFar = int64_t{1} << 59;
  Dims sizes = x.sizes().slice(0, x.dim() - 1);
  for (const int d : {std::min(i, j), std::max(i, j)})
    sizes.insert(d, x.size(-1) + std::abs(std::clamp(offset, -kFar, kFar)));
  const Tensor out = zeros(sizes, x);
  copy_values(diagonal(out, offset, i, j), x);
  return record("diag_embed", out, {x}, {}, [=](Backward& b) { b.give(0, diagonal(b.grad, offset, i, j)); });
}

Tensor diag(const Tensor& x, int64_t offset) {
  PYDL_CHECK(Value, x.dim() == 1 || x.dim() == 2, "diag: input must be 1-D or 2-D, got shape ", x.sizes());
  return x.dim() == 1 ? diag_embed(x, offset, 0, 1) : clone(diagonal(x, offset, 0, 1));
}

Tensor repeat_interleave(const Tensor& x, int64_t repeats, int64_t axis) {
  PYDL_CHECK(Index, x.dim() > 0, "repeat_interleave: the tensor has no axes");
  const int d = wrap_axis("repeat_interleave", axis, x.dim());
  PYDL_CHECK(Value, repeats >= 0, "repeat_interleave: repeats must not be negative, got ", repeats);
  const Tensor slices = unsqueeze(x, d + 1);
  return flatten(clone(expand(slices, slices.sizes().with(d + 1, repeats)), MemoryFormat::Contiguous), d, d + 1);
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, int64_t axis) {
  const char* op = "repeat_interleave";
  PYDL_CHECK(Type, repeats.dtype() == DType::Int32 || repeats.dtype() == DType::Int64, op,
             ": repeats must be int32 or int64, got ", repeats.dtype());
  if (repeats.numel() == 1) return repeat_interleave(x, item(repeats).integer, axis);
  PYDL_CHECK(Index, x.dim() > 0, op, ": the tensor has no axes");
  const int d = wrap_axis(op, axis, x.dim());
  const int64_t count = x.size(d);
  PYDL_CHECK(Value, repeats.sizes() == Dims{count}, op, ": ", count, " slices need as many repeats, got shape ",
             repeats.sizes());
  const Tensor ends = to(repeats, DType::Int64, Device{}, MemoryFormat::Contiguous, true);
  int64_t total = 0;
  for (int64_t& end : std::span(ends.data<int64_t>(), count)) {
    PYDL_CHECK(Value, end >= 0, op, ": repeats must not be negative, got ", end);
    PYDL_CHECK(Memory, end < (int64_t{1} << 59) - total, op, ": the repeats add up to too many");
    end = total += end;
  }
  const Tensor index = Tensor::empty({total}, DType::Int64, x.device()), placed = to(ends, DType::Int64, x.device());
  if (total) launch(op, index, RunNumbers{placed.data<int64_t>(), count, index.data<int64_t>()});
  // A slice that is read many times is gathered once.
  return index_select(total > count ? contiguous(x) : x, d, index);
}

Tensor pad_sequence(Tensors sequences, bool batch_first, Scalar value, bool on_the_left) {
  const char* op = "pad_sequence";
  PYDL_CHECK(Value, !sequences.empty(), op, ": there are no sequences");
  const Tensor& first = sequences[0];
  int64_t steps = 0;
  for (const Tensor& part : sequences) {
    PYDL_CHECK(Value, part.dim() > 0 && part.sizes().with(0, first.size(0)) == first.sizes(), op,
               ": sequences must be (length, ...) and differ only in length, but the first has shape ", first.sizes(),
               " and sequence ", &part - &first, " has ", part.sizes());
    check_same_device(op, first, part);
    steps = greater(steps, part.size(0));
  }
  check_fits(op, value, first.dtype());
  const int axis = !batch_first;
  Dims sizes = first.sizes().with(0, steps);
  sizes.insert(axis, static_cast<int64_t>(sequences.size()));
  const Tensor out = Tensor::empty(sizes, first.dtype(), first.device()), padding = Tensor::number(value);
  Dims strides = out.strides();
  strides.erase(axis);
  CopyBatch batch(op, out);
  // One fill costs less than one for each sequence, unless memory is the limit; and on a GPU it is one launch.
  const bool fills_all = !out.device().is_cpu() || out.numel() < 1024 * sizes[axis];
  if (fills_all) copy_values(out, padding);
  int64_t place = 0;
  for (const Tensor& part : sequences) {
    const int64_t length = part.size(0), gap = steps - length;
    batch.add(place + (on_the_left ? gap * strides[0] : 0), part.sizes(), strides, part);
    if (!fills_all)
      batch.add(place + (on_the_left ? 0 : length * strides[0]), part.sizes().with(0, gap), strides, padding);
    place += out.stride(axis);
  }
  batch.flush();
  if (is_floating(out.dtype()) && tracks(sequences))
    record_always(op, out, sequences, {}, [axis, steps, on_the_left](Backward& b) {
      const std::vector<Tensor> rows = unbind(b.grad, axis);
      for (size_t i = 0; i < rows.size(); ++i) {
        if (!b.needs(i)) continue;
        const int64_t length = b.input_sizes(i)[0];
        b.give(i, narrow(rows[i], 0, on_the_left ? steps - length : 0, length));
      }
    });
  return out;
}

}  // namespace pydl
