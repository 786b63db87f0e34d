// Map. Each op has one small function for rectangles whose rows are contiguous or constant; one driver feeds
// them all, and brings any other strides into that form through buffers on the stack.
#include "cpu/exports.h"
#include "cpu/simd/math.h"
#include "cpu/walk.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::PYDL_COPY {

// Beside the functions of simd/math.h, where the formulas find it.
PYDL_INLINE Vec exp2(Vec x) {
  if constexpr (!kSingle) return detail::each_lane(x, ::exp2f, ::exp2);
  x = min(Vec(129), max(Vec(-151), x));
  const Vec shifted = x + Vec(detail::kRounder), fraction = x - (shifted - Vec(detail::kRounder));
  const NativeBits whole = to_bits(shifted) - to_bits(Vec(detail::kRounder)), half = whole >> 1;
  const detail::Exponential e = detail::exponential(fraction * Vec(detail::kLn2));
  return (Vec(1) + e.fraction) * detail::power_of_two(half + e.integer) * detail::power_of_two(whole - half);
}

namespace {

struct Strided {
  real* data;
  int64_t step, pitch;  // along a row, and from one row to the next
};

struct Rectangle {
  Strided operands[Loop::kMaxOperands];  // the output, then the inputs
  int inputs;
  int64_t width, height;
  real p, q;
};

// The output's step is 1, and an input's is 1 or 0.
template <MapOp op>
void map_rectangle(const Rectangle& given) {
  constexpr int kInputs = inputs_of(op);
  const Strided out = given.operands[0];
  Strided inputs[kInputs];
  for (int i = 0; i < kInputs; ++i) inputs[i] = given.operands[1 + i];
  const Vec p(given.p), q(given.q);
  for (int64_t row = 0, width = given.width, height = given.height; row < height; ++row) {
    real* to = out.data + row * out.pitch;
    const real* from[kInputs];
    alignas(Vec) real repeated[kInputs][kLanes];
    for (int i = 0; i < kInputs; ++i) {
      from[i] = inputs[i].data + row * inputs[i].pitch;
      if (!inputs[i].step) Vec(*from[i]).store(repeated[i]), from[i] = repeated[i];
    }
    for_vectors(width, [&](int64_t column, int64_t n) PYDL_LAMBDA {
      Vec in[3] = {p, p, p};
      for (int i = 0; i < kInputs; ++i) in[i] = Vec::load(from[i], n), from[i] += inputs[i].step * kLanes;
      formula::map<op>(in[0], in[1], in[2], p, q).store(to + column, n);
    });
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
    case Exp: case Exp2: case Expm1: case Log: case Log2: case Log10: case Tanh: case Sigmoid: case Logit: case Elu:
    case Celu: case GeluTanh: case Silu: case Hypot: case XLogY: case EluGrad: case CeluGrad: case GeluTanhGrad:
    case SiluGrad: case SoftplusGrad: case LogisticGrad:
      return kSingle ? 4.0 / kLanes : kLibrary;
    case Log1p: case Sin: case Cos: case Tan: case Erf: case LogSigmoid: case Gelu: case Softplus: case Pow:
    case GeluGrad: case Asin: case Acos: case Atan: case Sinh: case Cosh: case Fmod: case Remainder: case FloorDivide:
    case Asinh: case Acosh: case Atanh: case Atan2: case LogAddExp: case Logistic: case Bce:
      return kSingle ? 10.0 / kLanes : kLibrary;
    default:
      return 0.05 + 0.4 / kLanes;
  }
  // clang-format on
}

// Whether an op's function can take operand `index` where it lies.
bool is_direct(const Strided& operand, int index) { return operand.step == 1 || (operand.step == 0 && index > 0); }

void copy_rectangle(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  if (to.step == 1 && from.pitch == 1) return transpose_tile({from.data, to.data, from.step, to.pitch, width, height});
  for (int64_t row = 0; row < height; ++row)
    for (int64_t i = 0; i < width; ++i)
      to.data[row * to.pitch + i * to.step] = from.data[row * from.pitch + i * from.step];
}

// Works in tiles that are high enough to use up the cache lines of a transposed operand.
void map_staged(MapRectangle function, const Rectangle& whole) {
  constexpr int64_t kWidth = 128, kHeight = 64 / sizeof(real);
  alignas(Vec) real buffers[Loop::kMaxOperands][kHeight * kWidth];
  Rectangle tile = whole;
  for (int64_t row = 0; row < whole.height; row += kHeight)
    for (int64_t column = 0; column < whole.width; column += kWidth) {
      tile.width = lesser(kWidth, whole.width - column), tile.height = lesser(kHeight, whole.height - row);
      const auto place = [&](int i) {
        const Strided& operand = whole.operands[i];
        return Strided{operand.data + row * operand.pitch + column * operand.step, operand.step, operand.pitch};
      };
      for (int i = 0; i <= whole.inputs; ++i) {
        const bool direct = is_direct(whole.operands[i], i);
        tile.operands[i] = direct ? place(i) : Strided{buffers[i], 1, kWidth};
        if (!direct && i > 0) copy_rectangle(tile.operands[i], place(i), tile.width, tile.height);
      }
      function(tile);
      if (!is_direct(whole.operands[0], 0)) copy_rectangle(place(0), tile.operands[0], tile.width, tile.height);
    }
}

}  // namespace

template <>
void Backend::run(const Context&, const Map& map) {
  const Loop& loop = map.loop;
  Rectangle first{{}, inputs_of(map.op), 0, 0, real(map.p), real(map.q)};
  real constants[Loop::kMaxOperands];
  bool direct = true;
  for (int i = 0; i <= first.inputs; ++i) {
    const Operand& operand = loop.operands[i];
    constants[i] = operand.data ? 0 : operand.constant.as<real>();
    first.operands[i] = {operand.data ? static_cast<real*>(operand.data) : &constants[i], stride_of(loop, i, 0),
                         stride_of(loop, i, 1)};
    direct &= loop.count == 1 || is_direct(first.operands[i], i);
  }
  const MapRectangle function = function_of(map.op, std::make_integer_sequence<int, static_cast<int>(MapOp::Count)>{});

  parallel_rectangles(loop, cost_per_element(map.op) + (direct ? 0 : 0.5),
                      [&](const int64_t* offsets, int64_t width, int64_t height) {
                        Rectangle rectangle = first;
                        rectangle.width = width, rectangle.height = height;
                        for (int i = 0; i <= first.inputs; ++i) rectangle.operands[i].data += offsets[i];
                        direct ? function(rectangle) : map_staged(function, rectangle);
                      });
}

}  // namespace pydl::cpu::PYDL_COPY
