#include "ops/arrange.h"

#include <array>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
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
  Tensor rest = frame.border == Border::Constant ? gradient : clone(gradient);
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

// Copies `x` into the middle of the result, and then fills the borders of one axis after another from the result
// itself.
Tensor framed(const Tensor& x, const Frame& frame, Scalar value) {
  Dims sizes = x.sizes();
  for (int d = 0; d < x.dim(); ++d) sizes[d] += frame.before[d] + frame.after[d];
  const bool image = is_channels_last(physical(x)) && !physical(x).is_contiguous();
  const Tensor out = image ? empty_image(sizes, x.dtype(), x) : Tensor::empty(sizes, x.dtype(), x.device());
  const Tensor values = physical(out);
  const Dims& strides = values.strides();
  // The part that is filled so far.
  Dims filled = x.sizes();
  int64_t offset = 0;
  for (int d = 0; d < x.dim(); ++d) offset += frame.before[d] * strides[d];
  if (x.numel()) copy_values(values.alias(filled, strides, offset), x);
  for (int d = x.dim() - 1; d >= 0; filled[d] = sizes[d], --d) {
    offset -= frame.before[d] * strides[d];
    for (const auto& [start, count, source] : frame.margins(d)) {
      const Dims shape = filled.with(d, count);
      if (shape.product() == 0) continue;
      const auto place = [&](int64_t at) {
        return values.data<char>() + (offset + at * strides[d]) * item_size(x.dtype());
      };
      LoopBuilder loop(shape);
      loop.add(place(start), strides);
      if (frame.border == Border::Constant)
        loop.add_input(Tensor::number(value));
      else
        loop.add(place(source.first), strides.with(d, source.step * strides[d]));
      launch("pad", out, Copy{x.dtype(), x.dtype(), loop.finish()});
    }
  }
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
    // The mask is the same along each diagonal, so it is one vector, which each row or column sees shifted by one.
    const int64_t rows = x.size(-2), columns = x.size(-1);
    const bool by_rows = physical(out).stride(-1) <= physical(out).stride(-2);
    const int64_t length = rows + columns - 1, main = (by_rows ? rows : columns) - 1, direction = by_rows ? 1 : -1;
    const int64_t edge = main + direction * std::clamp(diagonal, -rows, columns);
    const int64_t begin = lower == by_rows ? 0 : greater(edge, 0),
                  end = lower == by_rows ? lesser(edge + 1, length) : length;
    const Tensor keeps = full({length}, false, DType::Bool, x.device());
    if (begin < end) copy_values(keeps.alias({end - begin}, {1}, begin), Tensor::number(true));
    Dims strides = Dims::filled(x.dim() - 2, 0);
    strides.append({-direction, direction});
    LoopBuilder loop(x.sizes());
    loop.add(out).add(keeps.data<bool>() + main, strides).add(x).add_input(Tensor::number(0));
    launch(op, out, Where{x.dtype(), loop.finish()});
  }
  return record(op, out, {x}, {}, [lower, diagonal](Backward& b) { b.give(0, triangle(lower, b.grad, diagonal)); });
}

Tensor triangle_indices(bool lower, int64_t rows, int64_t columns, int64_t diagonal) {
  checked_numel({rows, columns});
  diagonal = std::clamp(diagonal, -rows, columns);
  // Only the rows from `top` to `bottom` keep anything.
  const int64_t top = lower ? greater(-diagonal, 0) : 0;
  const int64_t bottom = columns == 0 ? 0 : lower ? rows : lesser(rows, columns - diagonal);
  const auto first = [&](int64_t row) { return lower ? 0 : greater(row + diagonal, 0); };
  const auto end = [&](int64_t row) { return lower ? lesser(row + diagonal + 1, columns) : columns; };
  // Each of those rows has an entry, so a table that no memory could hold is refused before they are counted.
  if (bottom > top) Tensor::empty({2, bottom - top}, DType::Int64);
  int64_t count = 0;
  for (int64_t row = top; row < bottom; ++row) count += end(row) - first(row);
  const Tensor out = Tensor::empty({2, count}, DType::Int64);
  int64_t* place = out.data<int64_t>();
  for (int64_t row = top; row < bottom; ++row)
    for (int64_t column = first(row), last = end(row); column < last; ++column, ++place)
      *place = row, place[count] = column;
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
