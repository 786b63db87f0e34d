// For each elementwise op: its name, what it does to integers, and its derivatives, written as ops.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "kernels/elementwise.h"

namespace pydl {

// The incoming gradient g of y = op(a, b, c; p, q).
struct Point {
  Tensor g, a, b, c, y;
  double p, q;
};

inline constexpr int kUsesA = 1, kUsesB = 2, kUsesY = 4, kUsesC = 8;

struct Derivative {
  int uses;  // which of a, b, c and y must be saved
  Tensor (*compute)(const Point&);
};

struct MapRule {
  MapOp op;
  const char* name;
  Derivative da, db;
  std::optional<IntegerOp> integer;  // without one, integers become floating point...
  bool keeps_integers;               // ...or, with this, stay as they are
  Derivative dc;
};

const MapRule& rule_of(MapOp op);

}  // namespace pydl
