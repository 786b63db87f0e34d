#include "ops/window.h"

namespace pydl {

Dims spatial_sizes(const char* op, const char* name, const Dims& values, int axes, int64_t minimum, int64_t neutral) {
  constexpr int64_t kLargest = 1 << 24;
  PYDL_CHECK(Value, values.size() == 1 || values.size() == axes, op, ": ", name, " must be one number",
             axes == 1   ? ""
             : axes == 2 ? " or two"
                         : " or three",
             ", got ", values);
  for (const int64_t value : values)
    PYDL_CHECK(Value, value >= minimum && value <= kLargest, op, ": ", name, " must be from ", minimum, " to ",
               kLargest, ", got ", value);
  if (values.size() == 3) return values;
  return {axes == 3 ? values[0] : neutral, axes > 1 ? values[0] : neutral, values.back()};
}

Window slide(const char* op, const Dims& input_sizes, Window window, bool ceil_mode) {
  const int64_t room = window.input + 2 * window.padding - window.span() + (ceil_mode ? window.stride - 1 : 0);
  PYDL_CHECK(Value, window.input > 0 && room >= 0, op, ": an input of shape ", input_sizes,
             " is too small for kernel_size ", window.kernel, " with padding ", window.padding, " and dilation ",
             window.dilation);
  window.output = room / window.stride + 1;
  // Rounding up must not add a window that starts past the input.
  if (ceil_mode && window.position(window.output - 1, 0) >= window.input) --window.output;
  return window;
}

}  // namespace pydl
