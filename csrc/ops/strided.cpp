#include "ops/strided.h"

#include "kernels/arrange.h"
#include "kernels/index.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {
namespace {

Tensor as_strided(const Tensor& x, const Geometry& g) { return as_strided(x, g.sizes, g.strides, g.offset); }

// Two geometries over one storage, moved to the start of a vector just long enough for both.
struct Overlay {
  Overlay(Geometry outer_geometry, Geometry inner_geometry) : outer(outer_geometry), inner(inner_geometry) {
    const int64_t start = lesser(outer.offset, inner.offset);
    outer.offset -= start;
    inner.offset -= start;
    length =
        greater(outer.offset + extent(outer.sizes, outer.strides), inner.offset + extent(inner.sizes, inner.strides));
  }

  // Elements of `outer` that share a place share its gradient.
  Tensor read_outer(const Tensor& vector) const {
    if (!may_repeat(outer)) return as_strided(vector, outer);
    const Tensor counts = spread(full(outer.sizes, 1, vector.dtype(), vector.device()), outer, length);
    return as_strided(vector, outer) / as_strided(counts, outer);
  }

  Geometry outer, inner;
  int64_t length;
};

auto strided_rule(const Tensor& view, const Tensor& base) {
  return [overlay = Overlay(geometry_of(base), geometry_of(view))](Backward& b) {
    b.give(0, overlay.read_outer(spread(b.grad, overlay.inner, overlay.length)));
  };
}

}  // namespace

bool may_repeat(const Geometry& g) {
  const Dims axes = axes_by_stride(g.strides);
  int64_t reach = 1;
  for (int i = axes.size() - 1; i >= 0; --i) {
    const int64_t size = g.sizes[axes[i]], stride = g.strides[axes[i]];
    if (size > 1 && stride < reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

Tensor view_of(const Tensor& x, const Geometry& geometry) {
  Tensor out = x.alias(geometry.sizes, geometry.strides, geometry.offset);
  mark_view(out, x);
  return out;
}

Tensor as_strided(const Tensor& x, const Dims& sizes, const Dims& strides, std::optional<int64_t> offset) {
  const Geometry g{sizes, strides, offset.value_or(x.offset())};
  const auto capacity = static_cast<int64_t>(x.storage().bytes) / item_size(x.dtype());
  // The stride of a short axis and the offset of an empty view reach no memory, but are still turned into bytes.
  const auto in_range = [](int64_t value) { return value >= 0 && value < int64_t{1} << 59; };
  bool valid = sizes.size() == strides.size() && in_range(g.offset);
  double last = static_cast<double>(g.offset);
  for (int d = 0; valid && d < sizes.size(); ++d) {
    valid = in_range(strides[d]);
    last += (static_cast<double>(sizes[d]) - 1) * static_cast<double>(strides[d]);
  }
  PYDL_CHECK(Value, valid && (checked_numel(sizes) == 0 || last < static_cast<double>(capacity)), "as_strided: shape ",
             sizes, " with strides ", strides, " at offset ", g.offset, " does not fit a storage of ", capacity,
             " elements");
  const Tensor out = view_of(x, g);
  return tracks({&x, 1}) ? record("as_strided", out, {x}, {}, strided_rule(out, x)) : out;
}

Tensor spread(const Tensor& values, const Geometry& geometry, int64_t length) {
  const Tensor out = zeros({length}, values);
  const Tensor places = out.alias(geometry.sizes, geometry.strides, geometry.offset);
  if (!places.numel() || !may_repeat(geometry)) {
    copy_values(places, values);
  } else if (out.dtype() == DType::Float32 || (out.dtype() == DType::Float64 && out.device().is_cpu())) {
    LoopBuilder loop(geometry.sizes);
    launch("spread", out, Spread{loop.add(places).add(values).finish(true)});
  } else {
    const Tensor no_offset = full({}, 0, DType::Int64, out.device());
    LoopBuilder loop(geometry.sizes);
    launch("spread", out, Put{true, out.dtype(), loop.add(places).add(values).add(no_offset).finish(true)});
  }
  return record("spread", out, {values}, {},
                [geometry](Backward& b) { b.give(0, as_strided(clone(b.grad), geometry)); });
}

Ref<Node> view_node(const Tensor& view, const Tensor& base) {
  Ref<Node> node = make_node("as_strided", {&base, 1}, strided_rule(view, base));
  node->add_output(view);
  return node;
}

Ref<Node> view_write_node(const Tensor& view, const Tensor& base, Edge value) {
  const Overlay overlay(geometry_of(base), geometry_of(view));
  Ref<Node> node = make_node("copy_slices", {&base, 1}, [overlay](Backward& b) {
    const Tensor vector = spread(b.grad, overlay.outer, overlay.length);
    const Tensor written = as_strided(vector, overlay.inner);
    b.give(1, clone(written));
    if (!b.needs(0)) return;
    copy_(written, Tensor::number(0));
    b.give(0, overlay.read_outer(vector));
  });
  node->inputs.push_back(std::move(value));
  node->add_output(base);
  return node;
}

}  // namespace pydl
