// Operands as the generic kernels see them, and kernels that are one plain loop, which the compiler vectorises.
#pragma once

#include <array>
#include <cstring>

#include "cpu/generic/backend.h"
#include "cpu/stretches.h"

namespace pydl::cpu::generic {

struct Strided {
  char* data;
  int64_t step, pitch;  // in elements: along a row, and from one row to the next
};

// An operand's elements. A constant is converted to `dtype` and kept here.
class Elements {
 public:
  Elements() = default;
  Elements(const Elements&) = delete;
  Elements(const Loop& loop, int operand, DType dtype) { bind(loop, operand, dtype); }
  void bind(const Loop& loop, int operand, DType dtype);

  int64_t size() const { return size_; }
  Strided at(int64_t offset) const { return {first_.data + offset * size_, first_.step, first_.pitch}; }

 private:
  Strided first_;
  int64_t size_;
  alignas(8) char constant_[8];
};

using Types = std::array<DType, Loop::kMaxOperands>;

// Calls body(arrays, count) on stretches that cover the loop, with one array for each operand.
template <class Body>
void staged(const Loop& loop, const Types& types, Nanoseconds per_point, const Body& body) {
  const auto call = [](const void* closure, const Stretch& stretch) {
    vectorised(*static_cast<const Body*>(closure), +stretch.arrays, stretch.count);
  };
  run_stretches(loop, {call, &body, {types[0], types[1], types[2], types[3]}, per_point});
}

}  // namespace pydl::cpu::generic
