#include "ops/arrange.h"

#include <array>

#include "kernels/arrange.h"
#include "ops/copy.h"
#include "ops/copy_batch.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

// The elements that a border repeats: from `first` on, `step` apart.
struct Source {
  int64_t first, step;
};

// A border of one axis. Its positions, and those of its source, count from the start of the padded axis.
struct Margin {
  int64_t start, count;
  Source source;
};

// The growth of each axis, none of it negative.
struct Frame {
  Dims before, after, inner;
  Border border;

  std::array<Margin, 2> margins(int d) const {
    const int64_t begin = before[d], end = begin + inner[d];
    const auto of = [&](Source reflected, Source replicated, Source wrapped) {
      return border == Border::Reflect ? reflected : border == Border::Replicate ? replicated : wrapped;
    };
    return {Margin{0, before[d], of({2 * begin, -1}, {begin, 0}, {inner[d], 1})},
            Margin{end, after[d], of({end - 2, -1}, {end - 1, 0}, {begin, 1})}};
  }
};

Tensor unframed(const Tensor& gradient, const Frame& frame) {
  // A view would cost the gradient its channels-last stand-in, so that of a copy is used, which no one else can see.
  const bool hidden = gradient.storage().stand_in && !grad_enabled();
  Tensor rest = frame.border == Border::Constant && !hidden ? gradient : clone(gradient);
  if (hidden) rest = Tensor(physical(rest));
  for (int d = 0; d < rest.dim(); ++d) {
    if (rest.size(d) == frame.inner[d]) continue;
    for (const auto& [start, count, source] : frame.margins(d)) {
      if (frame.border == Border::Constant || count == 0) continue;
      const Tensor margin = narrow(rest, d, start, count);
      const Tensor folded = source.step < 0 ? flip(margin, {d}) : source.step ? margin : sum(margin, Dims{d}, true);
      map_(MapOp::Add, narrow(rest, d, source.first - (source.step < 0 ? count - 1 : 0), folded.size(d)), folded, 1);
    }
    rest = narrow(rest, d, frame.before[d], frame.inner[d]);
  }
  return rest;
}

// Copies `x` into the middle of the result, and fills the borders of one axis after another, from the last on. Those of
// the first axis to grow come from `x`, and later ones from the result itself.
Tensor framed(const Tensor& x, const Frame& frame, Scalar value) {
  Dims sizes = x.sizes();
  for (int d = 0; d < x.dim(); ++d) sizes[d] += frame.before[d] + frame.after[d];
  const Tensor out = empty_as(sizes, x.dtype(), x), inner = physical(x);
  const Tensor constant = frame.border == Border::Constant ? Tensor::number(value) : Tensor();
  const Dims strides = physical(out).strides();
  int outermost = -1;
  for (int d = 0; d < x.dim(); ++d)
    if (sizes[d] != x.size(d) && (outermost < 0 || strides[d] > strides[outermost])) outermost = d;
  CopyBatch batch("pad", out, outermost, !constant);
  // The part that is filled so far.
  Dims filled = x.sizes();
  int64_t offset = 0;
  for (int d = 0; d < x.dim(); ++d) offset += frame.before[d] * strides[d];
  batch.add(offset, filled, strides, inner);
  bool grown = false;
  for (int d = x.dim() - 1; d >= 0; --d) {
    if (filled[d] == sizes[d]) continue;
    offset -= frame.before[d] * strides[d];
    const Tensor& from = grown ? batch.values() : inner;
    const int64_t step = from.stride(d), origin = grown ? offset : -frame.before[d] * step;
    for (const auto& [start, count, source] : frame.margins(d)) {
      if (constant)
        batch.add(offset + start * strides[d], filled.with(d, count), strides, constant);
      else
        batch.add(offset + start * strides[d], filled.with(d, count), from, origin + source.first * step,
                  from.strides().with(d, source.step * step));
    }
    filled[d] = sizes[d], grown = true;
  }
  batch.flush();
  return record("pad", out, {x}, {}, [frame](Backward& b) { b.give(0, unframed(b.grad, frame)); });
}

}  // namespace

Tensor movedim(const Tensor& x, const Dims& sources, const Dims& destinations) {
  const AxisSet moved = axis_set("movedim", sources, x.dim()), taken = axis_set("movedim", destinations, x.dim());
  PYDL_CHECK(Value, sources.size() == destinations.size(), "movedim: source ", sources, " and destination ",
             destinations, " differ in length");
  Dims order = x.sizes();
  for (int i = 0; x.dim() && i < sources.size(); ++i)
    order[wrap_axis("movedim", destinations[i], x.dim())] = sources[i];
  for (int d = 0, next = 0; d < x.dim(); ++d) {
    if (taken[d]) continue;
    while (moved[next]) ++next;
    order[d] = next++;
  }
  return permute(x, order);
}

Tensor unflatten(const Tensor& x, int64_t axis, const Dims& parts) {
  PYDL_CHECK(Index, x.dim() > 0, "unflatten: the tensor has no axes");
  const int d = wrap_axis("unflatten", axis, x.dim());
  // Resolving -1 against this axis alone keeps it unambiguous when another axis is empty.
  Dims sizes = x.sizes().slice(0, d);
  sizes.append(view(expand(Tensor::number(0), {x.size(d)}), parts).sizes());
  sizes.append(x.sizes().slice(d + 1, x.dim()));
  return view(x, sizes);
}

Tensor repeat(const Tensor& x, const Dims& counts) {
  PYDL_CHECK(Value,
             counts.size() >= x.dim() && std::all_of(counts.begin(), counts.end(), [](int64_t n) { return n >= 0; }),
             "repeat: shape ", x.sizes(), " needs a count >= 0 for each axis, got ", counts);
  Dims sizes = Dims::filled(counts.size() - x.dim(), 1), given, wide;
  sizes.append(x.sizes());
  // Each repeated axis gains a broadcast one in front; the others need none, which saves axes.
  for (int d = 0; d < sizes.size(); ++d) {
    if (counts[d] != 1) given.push_back(1), wide.push_back(counts[d]);
    if (sizes[d] != 1) given.push_back(sizes[d]), wide.push_back(sizes[d]);
    sizes[d] = checked_numel({sizes[d], counts[d]});
  }
  return view(clone(expand(reshape(x, given), wide), MemoryFormat::Contiguous), sizes);
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& axes) {
  if (axes.empty()) return view(roll(flatten(x, 0, -1), shifts, {0}), x.sizes());
  PYDL_CHECK(Value, shifts.size() == axes.size(), "roll: shifts ", shifts, " and dims ", axes, " differ in length");
  PYDL_CHECK(Index, x.dim() > 0, "roll: the tensor has no axes");
  Tensor out = x.alias();
  Dims back = shifts;
  for (int i = 0; i < axes.size(); ++i) {
    const int d = wrap_axis("roll", axes[i], x.dim());
    const int64_t size = x.size(d), period = greater(size, 1), tail = (shifts[i] % period + period) % period;
    out = cat(TensorList{narrow(out, d, size - tail, tail), narrow(out, d, 0, size - tail)}, d);
    back[i] = -tail;
  }
  return record("roll", out, {x}, {}, [back, axes](Backward& b) { b.give(0, roll(b.grad, back, axes)); });
}

Tensor triangle(bool lower, const Tensor& x, int64_t diagonal) {
  const char* op = lower ? "tril" : "triu";
  PYDL_CHECK(Value, x.dim() >= 2, op, ": input needs at least 2 axes, got shape ", x.sizes());
  const Tensor out = empty_like(x);
  if (out.numel()) {
    const int64_t sign = lower ? 1 : -1;
    Dims ranks = Dims::filled(x.dim() - 2, 0);
    ranks.append({-sign, sign});
    LoopBuilder loop(x.sizes());
    loop.add(out).add(x).add(physical(out).data(), ranks);
    launch(op, out, Triangle{x.dtype(), sign * std::clamp(diagonal, -x.size(-2), x.size(-1)), loop.finish()});
  }
  return record(op, out, {x}, {}, [lower, diagonal](Backward& b) { b.give(0, triangle(lower, b.grad, diagonal)); });
}

Tensor triangle_indices(bool lower, int64_t rows, int64_t columns, int64_t diagonal, Device device) {
  checked_numel({rows, columns});
  diagonal = std::clamp(diagonal, -rows, columns);
  // Only the rows from `top` to `bottom` keep anything.
  const int64_t top = lower ? greater(-diagonal, 0) : 0;
  const int64_t bottom = columns == 0 ? 0 : lower ? rows : lesser(rows, columns - diagonal);
  constexpr int64_t kBand = 4096;
  TriangleIndices indices{lower, columns, diagonal, top, bottom, kBand / (columns + 16) + 1, nullptr};
  const Tensor out = Tensor::empty({2, indices.before(rows)}, DType::Int64, device);
  indices.out = out.data<int64_t>();
  if (out.numel()) launch(lower ? "tril_indices" : "triu_indices", out, indices);
  return out;
}

Tensor pad(const Tensor& x, std::span<const int64_t> amounts, Border border, Scalar value) {
  static constexpr const char* kNames[] = {"constant", "reflect", "replicate", "circular"};
  const int pairs = static_cast<int>(amounts.size() / 2);
  PYDL_CHECK(Value, amounts.size() % 2 == 0 && pairs <= x.dim(), "pad: needs two amounts for each padded axis of ",
             x.sizes(), ", not ", amounts.size());
  check_fits("pad", value, x.dtype());
  Dims before = Dims::filled(x.dim(), 0), after = before;
  for (int i = 0; i < pairs; ++i) before[x.dim() - 1 - i] = amounts[2 * i], after[x.dim() - 1 - i] = amounts[2 * i + 1];
  const auto cropped = [&](Tensor t) {
    for (int d = 0; d < x.dim(); ++d) {
      if (before[d] >= 0 && after[d] >= 0) continue;
      const int64_t length = t.size(d) + lesser(before[d], 0) + lesser(after[d], 0);
      PYDL_CHECK(Value, length >= 0, "pad: (", before[d], ", ", after[d], ") crops more than the ", t.size(d),
                 " of axis ", d - x.dim());
      t = narrow(t, d, greater(-before[d], 0), length);
    }
    return t;
  };
  for (const int64_t amount : amounts)
    PYDL_CHECK(Value, amount > -(int64_t{1} << 60) && amount < int64_t{1} << 60, "pad: ", amount, " is too large");
  // What is cropped does not wrap around, but is still reflected.
  const bool crops_first = border == Border::Constant || border == Border::Circular;
  const Tensor inner = crops_first ? cropped(x) : x;
  Frame frame{before, after, inner.sizes(), border};
  for (int d = x.dim() - pairs; d < x.dim(); ++d) {
    frame.before[d] = greater(before[d], 0), frame.after[d] = greater(after[d], 0);
    const int64_t widest = greater(frame.before[d], frame.after[d]), size = inner.size(d);
    const int64_t most = border == Border::Reflect ? size - 1 : border == Border::Circular ? size : widest;
    PYDL_CHECK(Value, border == Border::Constant || (size > 0 && widest <= most), "pad: axis ", d - x.dim(), " of ",
               inner.sizes(), " is too short for ", kNames[static_cast<int>(border)], " padding of (", frame.before[d],
               ", ", frame.after[d], ")");
  }
  const Tensor out = framed(inner, frame, value);
  return crops_first ? out : cropped(out);
}

}  // namespace pydl
