#include "ops/creation.h"

#include <cmath>

#include "kernels/spaced.h"
#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {

Tensor spaced(double start, double end, int64_t count, std::optional<double> base, DType dtype, Device device) {
  const char* op = base ? "logspace" : "linspace";
  PYDL_CHECK(Value, count >= 0, op, ": steps must not be negative, got ", count);
  Tensor out = Tensor::empty({count}, dtype, device);
  if (count == 0) return out;
  const double scale = std::abs(end - start) > 0x1p900 ? 0x1p-64 : 1;  // so that the span times a position is finite
  launch(op, out,
         Spaced{dtype, out.data(), count, start, count == 1 ? start : end, end * scale - start * scale,
                static_cast<double>(greater(count - 1, 1)) * scale, base.has_value(), base.value_or(1)});
  return out;
}

Tensor eye(int64_t rows, int64_t columns, DType dtype, Device device) {
  Tensor out = full({rows, columns}, 0, dtype, device);
  copy_values(out.alias({lesser(rows, columns)}, {columns + 1}, 0), Tensor::number(1));
  return out;
}

}  // namespace pydl
