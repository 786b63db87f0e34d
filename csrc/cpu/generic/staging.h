// Lets an elementwise kernel be one plain loop over contiguous arrays, which the compiler vectorises. Constants
// and strided operands reach it through small buffers.
#pragma once

#include <array>
#include <cstring>

#include "cpu/generic/backend.h"

namespace pydl::cpu::generic {

struct Strided {
  char* data;
  int64_t step, pitch;  // in elements: along a row, and from one row to the next
};

// Copies a rectangle of elements of `size` bytes.
void copy_rectangle(int64_t size, const Strided& to, const Strided& from, int64_t width, int64_t height);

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

void run_staged(const Loop& loop, const Types& types, Nanoseconds per_point,
                void (*body)(const void*, void* const*, int64_t), const void* closure);

// Calls body(arrays, count) on stretches that cover the loop, with one array for each operand.
template <class Body>
void staged(const Loop& loop, const Types& types, Nanoseconds per_point, const Body& body) {
  run_staged(
      loop, types, per_point,
      [](const void* closure, void* const* arrays, int64_t count) {
        vectorised(*static_cast<const Body*>(closure), arrays, count);
      },
      &body);
}

}  // namespace pydl::cpu::generic
