// Map. Each op has one small function for rectangles whose rows are contiguous or constant; one driver feeds
// them all, and brings any other strides into that form through buffers on the stack.
#include "cpu/exports.h"
#include "cpu/simd/math.h"
#include "cpu/walk.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Strided {
  real* data;
  int64_t step, pitch;  // along a row, and from one row to the next
};

struct Rectangle {
  Strided out, a, b;
  int64_t width, height;
  real p, q;
};

// The output's step is 1, and an input's is 1 or 0.
template <MapOp op>
void map_rectangle(const Rectangle& rectangle) {
  const auto [out, a, b, width, height, p_value, q_value] = rectangle;
  const Vec p(p_value), q(q_value);
  for (int64_t row = 0; row < height; ++row) {
    real* to = out.data + row * out.pitch;
    const real *left = a.data + row * a.pitch, *right = b.data + row * b.pitch;
    alignas(Vec) real repeated[2][kLanes];
    if (!a.step) Vec(*left).store(repeated[0]), left = repeated[0];
    if (is_binary(op) && !b.step) Vec(*right).store(repeated[1]), right = repeated[1];
    int64_t rest = width;
    for (; rest >= kLanes; rest -= kLanes, to += kLanes, left += a.step * kLanes, right += b.step * kLanes)
      formula::map<op>(Vec::load(left), is_binary(op) ? Vec::load(right) : p, p, q).store(to);
    if (rest) formula::map<op>(Vec::load(left, rest), is_binary(op) ? Vec::load(right, rest) : p, p, q).store(to, rest);
  }
}

using MapRectangle = void (*)(const Rectangle&);

template <int... kOps>
PYDL_INLINE MapRectangle function_of(MapOp op, std::integer_sequence<int, kOps...>) {
  static constexpr MapRectangle kFunctions[] = {map_rectangle<static_cast<MapOp>(kOps)>...};
  return kFunctions[static_cast<int>(op)];
}

Nanoseconds cost_per_element(MapOp op) {
  using enum MapOp;
  constexpr Nanoseconds kLibrary = 8;
  // clang-format off
  switch (op) {
    case Atan2:
      return kLibrary;
    case Exp: case Expm1: case Log: case Log2: case Log10: case Tanh: case Sigmoid: case Elu: case GeluTanh:
    case Silu: case EluGrad: case GeluTanhGrad: case SiluGrad:
      return kSingle ? 4.0 / kLanes : kLibrary;
    case Log1p: case Sin: case Cos: case Tan: case Erf: case LogSigmoid: case Gelu: case Softplus: case Pow:
    case GeluGrad: case Asin: case Acos: case Atan: case Sinh: case Cosh: case Fmod: case Remainder: case FloorDivide:
      return kSingle ? 10.0 / kLanes : kLibrary;
    default:
      return 0.05 + 0.4 / kLanes;
  }
  // clang-format on
}

bool is_direct(const Strided& input) { return input.step == 0 || input.step == 1; }

void copy_rectangle(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  if (to.step == 1 && from.pitch == 1) return transpose_tile({from.data, to.data, from.step, to.pitch, width, height});
  for (int64_t row = 0; row < height; ++row)
    for (int64_t i = 0; i < width; ++i)
      to.data[row * to.pitch + i * to.step] = from.data[row * from.pitch + i * from.step];
}

// Works in tiles that are high enough to use up the cache lines of a transposed operand.
void map_staged(MapRectangle function, const Rectangle& whole) {
  constexpr int64_t kWidth = 128, kHeight = 64 / sizeof(real);
  alignas(Vec) real buffers[3][kHeight * kWidth];
  for (int64_t row = 0; row < whole.height; row += kHeight)
    for (int64_t column = 0; column < whole.width; column += kWidth) {
      const int64_t width = lesser(kWidth, whole.width - column), height = lesser(kHeight, whole.height - row);
      const auto tile = [&](const Strided& operand) {
        return Strided{operand.data + row * operand.pitch + column * operand.step, operand.step, operand.pitch};
      };
      const auto stage = [&](const Strided& input, real* buffer) {
        if (is_direct(input)) return tile(input);
        copy_rectangle({buffer, 1, kWidth}, tile(input), width, height);
        return Strided{buffer, 1, kWidth};
      };
      const Strided out = whole.out.step == 1 ? tile(whole.out) : Strided{buffers[0], 1, kWidth};
      function({out, stage(whole.a, buffers[1]), stage(whole.b, buffers[2]), width, height, whole.p, whole.q});
      if (whole.out.step != 1) copy_rectangle(tile(whole.out), out, width, height);
    }
}

}  // namespace

template <>
void Backend::run(const Context&, const Map& map) {
  const Loop& loop = map.loop;
  const MapOp op = map.op;
  const int second = is_binary(op) ? 2 : 1;  // which operand is b

  real constants[3];
  Strided operands[3];
  for (int i = 0; i <= second; ++i) {
    const Operand& operand = loop.operands[i];
    constants[i] = operand.data ? 0 : operand.constant.as<real>();
    operands[i] = {operand.data ? static_cast<real*>(operand.data) : &constants[i], stride_of(loop, i, 0),
                   stride_of(loop, i, 1)};
  }
  const Strided out = operands[0], a = operands[1], b = is_binary(op) ? operands[2] : Strided{a.data};
  const bool direct = loop.count == 1 || (out.step == 1 && is_direct(a) && is_direct(b));
  const MapRectangle function = function_of(op, std::make_integer_sequence<int, static_cast<int>(MapOp::Count)>{});

  parallel_rectangles(loop, cost_per_element(op) + (direct ? 0 : 0.5),
                      [&](const int64_t* offsets, int64_t width, int64_t height) {
                        Rectangle rectangle{out, a, b, width, height, real(map.p), real(map.q)};
                        rectangle.out.data += offsets[0];
                        rectangle.a.data += offsets[1];
                        rectangle.b.data += offsets[second];
                        direct ? function(rectangle) : map_staged(function, rectangle);
                      });
}

}  // namespace pydl::cpu::PYDL_COPY
