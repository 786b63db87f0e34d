// Map and MapTotal. Each op has one small function for a stretch of contiguous or repeated values.
#include "cpu/fold.h"
#include "cpu/simd/map_math.h"
#include "cpu/stretches.h"
#include "kernels/map_formulas.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

template <MapOp op>
void map_stretch(const void* closure, const Stretch& stretch) {
  constexpr int kInputs = inputs_of(op);
  const Map& map = *static_cast<const Map*>(closure);
  const Vec p(map.p), q(map.q);
  const Stretch own = stretch;  // which no store can change
  // A row's last vector overlaps the one before it, which is cheaper than a partial one. It is computed first and
  // stored last, since the output may be an input, and it shares the loop, so that the formula is compiled once.
  const int64_t lanes = lesser(own.count, kLanes), last = own.count - lanes;
  for (int64_t row = 0; row < own.rows; ++row) {
    const auto start = [&](int operand)
                           PYDL_LAMBDA { return static_cast<real*>(own.arrays[operand]) + row * own.pitches[operand]; };
    const real* from[kInputs];
    int64_t steps[kInputs];
    alignas(Vec) real repeated[kInputs][kLanes];
    Vec in[3] = {p, p, p}, ending = p;
    for (int i = 0; i < kInputs; ++i) {
      from[i] = start(1 + i), steps[i] = kLanes;
      if (own.repeated & 2 << i)
        in[i] = Vec(*from[i]), in[i].store(repeated[i]), from[i] = repeated[i], steps[i] = 0;
      else
        in[i] = lanes == kLanes ? Vec::load(from[i] + last) : Vec::load(from[i], lanes);
    }
    real* const to = start(0);
    for (int64_t column = -kLanes;;) {
      const Vec result = formula::map<op>(in[0], in[1], in[2], p, q);
      if (__builtin_expect(column < 0, 0))
        ending = result;
      else
        result.store(to + column);
      if ((column += kLanes) >= last) break;
      for (int i = 0; i < kInputs; ++i) in[i] = Vec::load(from[i]), from[i] += steps[i];
    }
    lanes == kLanes ? ending.store(to + last) : ending.store(to, lanes);
  }
}

using Body = void (*)(const void*, const Stretch&);

template <int... kOps>
PYDL_INLINE Body body_of(MapOp op, std::integer_sequence<int, kOps...>) {
  static constexpr Body kBodies[] = {map_stretch<static_cast<MapOp>(kOps)>...};
  return kBodies[static_cast<int>(op)];
}

Body body_of(MapOp op) { return body_of(op, std::make_integer_sequence<int, static_cast<int>(MapOp::Count)>{}); }

void sum_stretch(const void* closure, const Stretch& stretch) {
  body_of(static_cast<const Map*>(closure)->op)(closure, stretch);
  const real* results = static_cast<const real*>(stretch.arrays[0]);
  *stretch.total += fold_row<Sum>(stretch.rows * stretch.count,
                                  [&](int64_t i, int64_t n) PYDL_LAMBDA { return Vec::load(results + i, n); })[0];
}

Nanoseconds cost_per_element(MapOp op) {
  using enum MapOp;
  constexpr Nanoseconds kLibrary = 8;
  if (op < Neg) return kSingle ? 16.0 / kLanes : 4 * kLibrary;
  // clang-format off
  switch (op) {
    case Reciprocal: case Sqrt: case Rsqrt: case Softsign: case Div: case TimesPower: case Log1pGrad: case AddDiv:
    case HypotGrad: case BceGrad:
      return 0.08 + 1.6 / kLanes;
    case Exp: case Exp2: case Expm1: case Log: case Log2: case Log10: case Tanh: case Sigmoid: case Logit: case Elu:
    case Celu: case GeluTanh: case Silu: case Mish: case Hypot: case XLogY: case Gate: case EluGrad: case CeluGrad:
    case GeluTanhGrad: case SiluGrad: case SoftplusGrad: case LogAddExpGrad: case GateGrad: case LogisticGrad:
      return kSingle ? 5.0 / kLanes : kLibrary;
    case Log1p: case Sin: case Cos: case Tan: case Erf: case LogSigmoid: case Gelu: case Softplus: case GeluGrad:
    case Asin: case Acos: case Atan: case Sinh: case Cosh: case Fmod: case Remainder: case FloorDivide: case Asinh:
    case Acosh: case Atanh: case Atan2: case LogAddExp: case LogAddExp2: case Logistic: case Bce:
      return kSingle ? 10.0 / kLanes : kLibrary;
    case Pow:
      return kSingle ? 24.0 / kLanes : 2 * kLibrary;
    default:
      return (1 + inputs_of(op)) * (0.04 + 0.25 / kLanes);
  }
  // clang-format on
}

double run_map(const Map& map, Body body, bool sums) {
  constexpr DType kType = kSingle ? DType::Float32 : DType::Float64;
  return run_stretches(map.loop, {body, &map, {kType, kType, kType, kType}, cost_per_element(map.op), true, sums});
}

}  // namespace

template <>
void Backend::run(const Context&, const Map& map) {
  run_map(map, body_of(map.op), false);
}

template <>
void Backend::run(const Context&, const MapTotal& sum) {
  *static_cast<real*>(sum.total) = static_cast<real>(run_map(sum.map, sum_stretch, true) / sum.divisor);
}

}  // namespace pydl::cpu::PYDL_COPY
