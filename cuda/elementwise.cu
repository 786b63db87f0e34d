// Elementwise kernels. They are bound by memory, so the op is chosen inside the kernel by a branch that all threads
// take alike, and a handful of kernels serve every op and type.
#include "cuda/fault.cuh"
#include "cuda/loop.cuh"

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

struct MapFormula {
  Pack<4> a, b;
  float p, q;

  template <MapOp op>
  __device__ __forceinline__ Pack<4> apply() const {
    Pack<4> result;
#pragma unroll
    for (int i = 0; i < 4; ++i) result[i] = formula::map<op>(a[i], b[i], p, q);
    return result;
  }
};

struct MapInput {
  Input<float> values;
  bool repeats;  // along axis 0

  __device__ __forceinline__ Pack<4> four(int64_t at) const {
    return repeats ? Pack<4>::all(values[at]) : Pack<4>::load(values.data, at);
  }
};

struct MapArguments {
  MapOp op;
  float p, q;
  bool wide;
  int64_t count;
  float* out;
  MapInput a, b;
  Walk<3> walk;
};

// Each thread computes four points: neighbours if `wide`, and otherwise ones a block apart.
__global__ void __launch_bounds__(kThreads, kResidentBlocks) map_kernel(const __grid_constant__ MapArguments m) {
  const int64_t first = int64_t{blockIdx.x} * (4 * kThreads) + (m.wide ? 4 : 1) * threadIdx.x;
  if (first >= m.count) return;
  MapFormula inputs{Pack<4>::all(1), Pack<4>::all(1), m.p, m.q};
  int64_t out[4] = {};
  if (m.wide) {
    const Offsets<3> at = m.walk(first);
    out[0] = at.of[0];
    inputs.a = m.a.four(at.of[1]);
    inputs.b = m.b.four(at.of[2]);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i * kThreads >= m.count) break;
      const Offsets<3> at = m.walk(first + i * kThreads);
      out[i] = at.of[0];
      inputs.a[i] = m.a.values[at.of[1]];
      inputs.b[i] = m.b.values[at.of[2]];
    }
  }
  const Pack<4> result = choose(m.op, inputs);
  if (m.wide) return result.store(m.out, out[0]);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (first + i * kThreads < m.count) m.out[out[i]] = result[i];
}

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

  template <CompareOp op>
  __device__ __forceinline__ bool apply() const {
    return formula::compare<op>(a, b);
  }
};

template <class T>
struct CompareBody {
  static constexpr int kOperands = 3, kPoints = 4;
  CompareOp op;
  bool* out;
  TypedInput<T> a, b;

  __device__ Comparison<T> load(const Offsets<3>& at) const { return {a[at.of[1]], b[at.of[2]]}; }
  __device__ void store(int64_t at, const Comparison<T>& inputs) const { out[at] = choose(op, inputs); }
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
  bool wide = loop.sizes[0] % 4 == 0 && is_wide(loop, loop.operands[0], 4);
  const auto input = [&](const Operand& operand) {
    const bool repeats = !operand.data || operand.strides[0] == 0;
    wide &= repeats || is_wide(loop, operand, 4);
    return MapInput{{operand, DType::Float32}, repeats};
  };
  const MapInput a = input(loop.operands[1]), b = input(second_input(loop, is_binary(map.op)));
  launch(context, map_kernel, blocks_for(context, loop.count, 4 * kThreads), kThreads, 0,
         MapArguments{map.op, static_cast<float>(map.p), static_cast<float>(map.q), wide, loop.count,
                      static_cast<float*>(loop.operands[0].data), a, b, Walk<3>(loop)});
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
