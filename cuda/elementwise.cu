// Elementwise kernels. They are bound by memory, so the op is chosen inside the kernel by a branch that all threads
// take alike, and a handful of kernels serve every op and type. Only the ops of common training steps have kernels of
// their own, which start sooner because they are short.
#include "cuda/fault.cuh"
#include "cuda/loop.cuh"
#include "kernels/map_formulas.h"
#include "kernels/reduce.h"

namespace pydl::cuda {
namespace {

// Calls f.template apply<op>() for the `op` that equals `value`, by bisection.
template <class Enum, int kBegin = 0, int kEnd = static_cast<int>(Enum::Count), class F>
__device__ __forceinline__ auto choose(Enum value, const F& f) {
  if constexpr (kBegin + 1 == kEnd) {
    return f.template apply<static_cast<Enum>(kBegin)>();
  } else {
    constexpr int kMiddle = (kBegin + kEnd) / 2;
    if (static_cast<int>(value) < kMiddle) return choose<Enum, kBegin, kMiddle>(value, f);
    return choose<Enum, kMiddle, kEnd>(value, f);
  }
}

constexpr int kFirstShort = static_cast<int>(MapOp::Neg), kFirstTernary = static_cast<int>(MapOp::ClampGrad) + 1;

template <int kWidth>
struct MapFormula {
  Pack<kWidth> a, b;
  float p, q;

  template <MapOp op>
  __device__ __forceinline__ Pack<kWidth> apply() const {
    Pack<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] = formula::map<op>(a[i], b[i], 0.0f, p, q);
    return result;
  }
};

// One copy of all the formulas serves all of a thread's points.
template <int kWidth>
__device__ __attribute__((noinline)) Pack<kWidth> apply_any(MapOp op, MapFormula<kWidth> inputs) {
  return choose<MapOp, kFirstShort, kFirstTernary>(op, inputs);
}

struct MapInput {
  Input<float> values;
  bool repeats;  // along axis 0

  template <int kWidth>
  __device__ __forceinline__ Pack<kWidth> load(int64_t at) const {
    return kWidth == 1 || repeats ? Pack<kWidth>::all(values[at]) : Pack<kWidth>::load(values.data, at);
  }
};

constexpr MapOp kAnyOp = MapOp::Count;

template <MapOp kOp, int kWidth>
struct MapBody {
  static constexpr int kOperands = 3, kPoints = kWidth == 4 ? 2 : inputs_of(kOp) > 1 ? 4 : 8;
  MapOp op;
  float p, q;
  void* out;
  MapInput a, b;

  __device__ MapFormula<kWidth> load(const Offsets<3>& at) const {
    return {a.load<kWidth>(at.of[1]), inputs_of(kOp) > 1 ? b.load<kWidth>(at.of[2]) : Pack<kWidth>{}, p, q};
  }
  __device__ void store(int64_t at, const MapFormula<kWidth>& inputs) const {
    if constexpr (kOp == kAnyOp)
      apply_any(op, inputs).store(out, at);
    else
      inputs.template apply<kOp>().store(out, at);
  }
};

template <int kWidth, MapOp kOp, MapOp... kOthers>
void launch_map_among(const Context& context, const Map& map, const Loop& loop, MapInput a, MapInput b) {
  if constexpr (sizeof...(kOthers) > 0)
    if (map.op != kOp) return launch_map_among<kWidth, kOthers...>(context, map, loop, a, b);
  launch_loop(
      context, loop,
      MapBody<kOp, kWidth>{map.op, static_cast<float>(map.p), static_cast<float>(map.q), loop.operands[0].data, a, b});
}

template <int kWidth>
void launch_map(const Context& context, const Map& map, const Loop& loop, MapInput a, MapInput b) {
  using Op = MapOp;
  launch_map_among<kWidth, Op::Add, Op::Mul, Op::Div, Op::Relu, Op::ReluGrad, Op::Tanh, Op::TanhGrad, Op::Sigmoid,
                   Op::SigmoidGrad, kAnyOp>(context, map, loop, a, b);
}

struct TernaryFormula {
  float a, b, c, p, q;

  template <MapOp op>
  __device__ __forceinline__ float apply() const {
    return formula::map<op>(a, b, c, p, q);
  }
};

struct TernaryBody {
  static constexpr int kOperands = 4, kPoints = 2;
  MapOp op;
  float p, q;
  float* out;
  Input<float> a, b, c;

  __device__ TernaryFormula load(const Offsets<4>& at) const { return {a[at.of[1]], b[at.of[2]], c[at.of[3]], p, q}; }
  __device__ void store(int64_t at, const TernaryFormula& inputs) const {
    out[at] = choose<MapOp, kFirstTernary>(op, inputs);
  }
};

// The long formulas, whose registers would otherwise burden all.
struct SpecialBody {
  static constexpr int kOperands = 2, kPoints = 1;
  MapOp op;
  float p;
  float* out;
  Input<float> a;

  __device__ float load(const Offsets<2>& at) const { return a[at.of[1]]; }
  __device__ void store(int64_t at, float value) const {
    out[at] = choose<MapOp, 0, kFirstShort>(op, TernaryFormula{value, 0, 0, p, 0});
  }
};

// Operand 2, or a constant where the op has one input.
Operand second_input(const Loop& loop, bool binary) {
  return binary ? loop.operands[2] : Operand{nullptr, {}, Scalar(1)};
}

// In int64, whose low bits are those of the result in any narrower type.
struct IntegerFormula {
  int64_t a, b, p;

  template <IntegerOp op>
  __device__ __forceinline__ int64_t apply() const {
    return formula::integer_map<op>(a, b, p);
  }
};

struct IntegerBody {
  static constexpr int kOperands = 3, kPoints = 2;
  IntegerOp op;
  DType dtype;
  int64_t p;
  void* out;
  TypedInput<int64_t> a, b;
  FaultReporter faults;

  __device__ IntegerFormula load(const Offsets<3>& at) const { return {a[at.of[1]], b[at.of[2]], p}; }
  __device__ void store(int64_t at, const IntegerFormula& inputs) const {
    if (divides(op) && inputs.b == 0) faults.report(Fault::DivisionByZero);
    store_as(dtype, out, at, choose(op, inputs));
  }
};

template <class T>
struct Comparison {
  T a, b;
};

template <class T>
struct CompareBody {
  static constexpr int kOperands = 3, kPoints = sizeof(T) == 4 ? 8 : 4;
  CompareOp op;
  bool* out;
  TypedInput<T> a, b;

  __device__ Comparison<T> load(const Offsets<3>& at) const { return {a[at.of[1]], b[at.of[2]]}; }
  __device__ void store(int64_t at, const Comparison<T>& inputs) const {
    // All are made from two, which is cheaper than a branch.
    const bool less = inputs.a < inputs.b, equal = inputs.a == inputs.b;
    out[at] = (less & (op >= CompareOp::Less)) | ((op != CompareOp::Less) & (equal != (op == CompareOp::NotEqual)));
  }
};

template <class Word>
struct WhereBody {
  static constexpr int kOperands = 4, kPoints = 4;
  Word* out;
  Input<uint8_t> condition;
  Input<Word> a, b;

  __device__ Word load(const Offsets<4>& at) const {
    return formula::select(condition[at.of[1]] != 0, a[at.of[2]], b[at.of[3]]);
  }
  __device__ void store(int64_t at, Word value) const { out[at] = value; }
};

struct ArangeBody {
  Arange range;

  __device__ void operator()(int64_t i) const {
    const Scalar &start = range.start, &step = range.step;
    if (is_floating(start.type) || is_floating(step.type))
      store_as(range.dtype, range.out, i, start.as<double>() + static_cast<double>(i) * step.as<double>());
    else
      store_as(range.dtype, range.out, i,
               static_cast<int64_t>(start.integer + static_cast<uint64_t>(i) * step.integer));
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Map& map) {
  const Loop& loop = map.loop;
  const auto in = [&](int n) { return Input<float>(loop.operands[n], DType::Float32); };
  const auto p = static_cast<float>(map.p), q = static_cast<float>(map.q);
  auto* const out = static_cast<float*>(loop.operands[0].data);
  if (map.op < MapOp::Neg) return launch_loop(context, loop, SpecialBody{map.op, p, out, in(1)});
  if (inputs_of(map.op) == 3) return launch_loop(context, loop, TernaryBody{map.op, p, q, out, in(1), in(2), in(3)});
  bool wide = is_wide(loop, loop.operands[0], 4);
  const auto input = [&](const Operand& operand) {
    const bool repeats = !operand.data || operand.strides[0] == 0;
    wide &= repeats || is_wide(loop, operand, 4);
    return MapInput{{operand, DType::Float32}, repeats};
  };
  const MapInput a = input(loop.operands[1]), b = input(second_input(loop, inputs_of(map.op) == 2));
  if (wide && loop.sizes[0] % 4 == 0) return launch_map<4>(context, map, packed(loop, 4), a, b);
  if (!wide || loop.ndim > 1 || loop.count < 4 * resident_threads(context))
    return launch_map<1>(context, map, loop, a, b);
  // A long run of odd length is worth a second launch for its last few elements.
  Map bulk = map, rest = map;
  rest.loop.count = rest.loop.sizes[0] = loop.count % 4;
  bulk.loop.count = bulk.loop.sizes[0] = loop.count - rest.loop.count;
  for (int n = 0; n < loop.operand_count; ++n)
    if (void*& data = rest.loop.operands[n].data)
      data = static_cast<float*>(data) + bulk.loop.count * loop.operands[n].strides[0];
  run(context, bulk);
  run(context, rest);
}

template <>
void Backend::run(const Context& context, const MapTotal& sum) {
  Map map = sum.map;
  const Scratch results(context, map.loop.count * sizeof(float));
  map.loop.operands[0].data = results.as<float>();
  run(context, map);
  run(context, Reduce{ReduceOp::Sum, results.as<float>(), sum.total, {1, map.loop.count, 1}, sum.divisor});
}

template <>
void Backend::run(const Context& context, const IntegerMap& map) {
  const Loop& loop = map.loop;
  // Inverting all 64 bits would leave true as true. The absent second input is 1.
  const IntegerOp op = map.op == IntegerOp::Not && map.dtype == DType::Bool ? IntegerOp::Xor : map.op;
  launch_loop(
      context, loop,
      IntegerBody{op, map.dtype, map.p, loop.operands[0].data, TypedInput<int64_t>(loop.operands[1], map.dtype),
                  TypedInput<int64_t>(second_input(loop, is_binary(map.op)), map.dtype), FaultReporter(context)});
}

template <>
void Backend::run(const Context& context, const Compare& compare) {
  const Operand* operands = compare.loop.operands;
  with_carrier(compare.dtype, [&](auto zero) {
    using T = decltype(zero);
    launch_loop(context, compare.loop,
                CompareBody<T>{compare.op, static_cast<bool*>(operands[0].data),
                               TypedInput<T>(operands[1], compare.dtype), TypedInput<T>(operands[2], compare.dtype)});
  });
}

template <>
void Backend::run(const Context& context, const Where& where) {
  const Operand* operands = where.loop.operands;
  with_word(where.dtype, [&](auto zero) {
    using Word = decltype(zero);
    launch_loop(context, where.loop,
                WhereBody<Word>{static_cast<Word*>(operands[0].data), Input<uint8_t>(operands[1], DType::Bool),
                                Input<Word>(operands[2], where.dtype), Input<Word>(operands[3], where.dtype)});
  });
}

template <>
void Backend::run(const Context& context, const Arange& range) {
  launch_each(context, range.count, ArangeBody{range});
}

}  // namespace pydl::cuda
