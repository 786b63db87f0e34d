// Views by raw strides, and their gradients. Every other view can be rebuilt as one of these.
#pragma once

#include <optional>

#include "autograd/record.h"

namespace pydl {

struct Geometry {
  Dims sizes, strides;
  int64_t offset;
};

inline Geometry geometry_of(const Tensor& x) { return {x.sizes(), x.strides(), x.offset()}; }

// False only if no two elements can share a place.
bool may_repeat(const Geometry& geometry);

// A view that is not yet on the tape.
Tensor view_of(const Tensor& x, const Geometry& geometry);

Tensor as_strided(const Tensor& x, const Dims& sizes, const Dims& strides, std::optional<int64_t> offset);

// A vector of `length` zeros, to which `values` are added at the places that `geometry` gives them.
Tensor spread(const Tensor& values, const Geometry& geometry, int64_t length);

// See TapeOps.
Ref<Node> view_node(const Tensor& view, const Tensor& base);
Ref<Node> view_write_node(const Tensor& view, const Tensor& base, Edge value);

}  // namespace pydl
