#include "ops/copy.h"

#include <cmath>

#include "ops/copy_batch.h"
#include "ops/view.h"

namespace pydl {
namespace {

// Copies `parts` one after another along `axis` of `out`. With `lacks_axis`, each is one slice.
void join(const char* op, const Tensor& out, int axis, Tensors parts, bool lacks_axis) {
  CopyBatch batch(op, out, axis);
  Dims strides = batch.values().strides();
  const int64_t step = strides[axis];
  if (lacks_axis) strides.erase(axis);
  // Where nothing comes before the axis, a contiguous part is one block.
  const bool blocks = batch.values().is_contiguous() && out.sizes().slice(0, axis).product() == 1;
  int64_t place = 0;
  for (const Tensor& part : parts) {
    if (!part.numel()) continue;
    if (blocks && physical(part).is_contiguous())
      batch.add_block(place, physical(part));
    else
      batch.add(place, part.sizes(), strides, part);
    place += step * (lacks_axis ? 1 : part.size(axis));
  }
  batch.flush();
}

}  // namespace

void check_fits(const char* op, Scalar value, DType dtype) {
  if (category(dtype) != 1 || (dtype == DType::Int64 && value.type != DType::Float64)) return;
  const double number = value.as<double>();
  const double limit = dtype == DType::UInt8 ? 256 : dtype == DType::Int32 ? 0x1p31 : 0x1p63;
  PYDL_CHECK(Value, number >= -limit && number < limit, op, ": the value ", number, " does not fit in ", dtype);
}

Tensor full(const Dims& sizes, Scalar value, DType dtype, Device device) {
  check_fits("full", value, dtype);
  Tensor out = Tensor::empty(sizes, dtype, device);
  copy_values(out, Tensor::number(value));
  return out;
}

Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype, Device device) {
  const double first = start.as<double>(), last = end.as<double>(), stride = step.as<double>();
  double count = std::ceil((last - first) / stride);
  if (!is_floating(promote(promote(start.type, end.type), step.type)) && stride != 0)
    count = static_cast<double>((__int128{end.integer} - start.integer + step.integer - (stride > 0 ? 1 : -1)) /
                                step.integer);
  PYDL_CHECK(Value, (last - first) / stride >= 0 && count < 0x1p59, "arange: cannot go from ", first, " to ", last,
             " in steps of ", stride);
  Tensor out = Tensor::empty({static_cast<int64_t>(count)}, dtype, device);
  if (out.numel()) launch("arange", out, Arange{dtype, out.data(), out.numel(), start, step});
  return out;
}

Tensor empty_like(const Tensor& x, DType dtype, Device device, MemoryFormat format) {
  if (format == MemoryFormat::ChannelsLast) {
    PYDL_CHECK(Value, x.dim() == 4, "channels_last needs a tensor with 4 axes, got shape ", x.sizes());
    return Tensor::empty(x.sizes(), channels_last_strides(x.sizes()), dtype, device);
  }
  const bool preserve = format == MemoryFormat::Preserve && (device == x.device() || !x.storage().stand_in);
  return preserve ? empty_result(x.sizes(), dtype, device, {x}) : Tensor::empty(x.sizes(), dtype, device);
}

bool has_format(const Tensor& x, MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast ? is_channels_last(x) : x.is_contiguous();
}

Tensor to(const Tensor& x, DType dtype, Device device, MemoryFormat format, bool copy) {
  if (!copy && dtype == x.dtype() && device == x.device() &&
      (format == MemoryFormat::Preserve || has_format(x, format)))
    return x;
  const Tensor out = empty_like(x, dtype, device, format);
  copy_values(out, x);
  return record(copy ? "clone" : "to_copy", out, {x}, {}, [](Backward& b) { b.give(0, b.grad); });
}

Tensor copy_(const Tensor& self, const Tensor& source) {
  PYDL_CHECK(Value, broadcasts_to(source.sizes(), self.sizes()), "copy_: a value of shape ", source.sizes(),
             " does not broadcast to shape ", self.sizes());
  if (source.is_number()) check_fits("fill_", item(source), self.dtype());
  // One value may go to elements that share their place, since the order of the writes cannot matter.
  for (int d = 0; source.dim() == 0 && d < self.dim(); ++d)
    if (self.stride(d) == 0 && self.size(d) > 1) return copy_(slice(self, d, 0, 1, 1), source), self;
  begin_write("copy_", self);
  copy_values(self, may_overlap(self, source, true) ? clone(source.alias()) : source);
  return record("copy", self, {self, source}, {}, [](Backward& b) {
    if (b.needs(0)) b.give(0, expand(zeros({}, b.grad), b.grad.sizes()));
    b.give(1, b.grad);
  });
}

Tensor flip(const Tensor& x, const Dims& axes) {
  const Tensor out =
      Tensor::empty(x.sizes(), x.is_dense() ? x.strides() : contiguous_strides(x.sizes()), x.dtype(), x.device());
  const AxisSet flipped = axis_set("flip", axes, x.dim());
  if (out.numel()) {
    char* first = x.data<char>();
    Dims strides = x.strides();
    for (int d = 0; d < x.dim(); ++d) {
      if (!flipped[d]) continue;
      first += (x.size(d) - 1) * strides[d] * item_size(x.dtype());
      strides[d] = -strides[d];
    }
    LoopBuilder loop(x.sizes());
    launch("flip", out, Copy{x.dtype(), x.dtype(), loop.add(out).add(first, strides).finish()});
  }
  return record("flip", out, {x}, {}, [axes](Backward& b) { b.give(0, flip(b.grad, axes)); });
}

Tensor cat(Tensors tensors, int64_t axis) {
  PYDL_CHECK(Value, !tensors.empty(), "cat: expected at least one tensor");
  // As in PyTorch, a tensor of shape (0,) joins anything.
  const auto counts = [](const Tensor& part) { return !(part.sizes() == Dims{0}); };
  const auto found = std::find_if(tensors.begin(), tensors.end(), counts);
  const Tensor& first = found == tensors.end() ? tensors[0] : *found;
  PYDL_CHECK(Value, first.dim() > 0, "cat: tensors without axes cannot be concatenated; use stack");
  const int d = wrap_axis("cat", axis, first.dim());
  Dims sizes = first.sizes().with(d, 0);
  DType dtype = first.dtype();
  std::vector<int64_t> lengths;
  for (const Tensor& part : tensors) {
    check_same_device("cat", first, part);
    dtype = promote(dtype, part.dtype());
    PYDL_CHECK(Value, !counts(part) || (part.dim() == first.dim() && part.sizes().with(d, sizes[d]) == sizes),
               "cat: sizes must match except on dim ", d, ", but tensor ", lengths.size(), " has shape ", part.sizes(),
               " and the first has ", first.sizes());
    lengths.push_back(counts(part) ? part.size(d) : 0);
    sizes[d] += lengths.back();
    checked_numel(sizes);
  }
  const Tensor out = empty_as(sizes, dtype, first);
  join("cat", out, d, tensors, false);
  if (tracks(tensors))
    record_always("cat", out, tensors, {}, [d, lengths = std::move(lengths)](Backward& b) {
      int64_t begin = 0;
      for (size_t i = 0; i < lengths.size(); begin += lengths[i++])
        if (b.needs(i)) b.give(i, reshape(narrow(b.grad, d, begin, lengths[i]), b.input_sizes(i)));
    });
  return out;
}

Tensor stack(Tensors tensors, int64_t axis) {
  PYDL_CHECK(Value, !tensors.empty(), "stack: expected at least one tensor");
  const int d = wrap_axis("stack", axis, tensors[0].dim() + 1);
  const Tensor& first = tensors[0];
  DType dtype = first.dtype();
  for (const Tensor& part : tensors) {
    PYDL_CHECK(Value, part.sizes() == first.sizes(), "stack: expected tensors of equal shape, but tensor ",
               &part - &first, " has ", part.sizes(), " and the first has ", first.sizes());
    check_same_device("stack", first, part);
    dtype = promote(dtype, part.dtype());
  }
  Dims sizes = first.sizes();
  sizes.insert(d, static_cast<int64_t>(tensors.size()));
  const Tensor out = Tensor::empty(sizes, dtype, first.device());
  join("stack", out, d, tensors, true);
  if (tracks(tensors))
    record_always("stack", out, tensors, {}, [d](Backward& b) {
      const std::vector<Tensor> grads = unbind(b.grad, d);
      for (size_t i = 0; i < grads.size(); ++i) b.give(i, grads[i]);
    });
  return out;
}

}  // namespace pydl
