// Reductions. Sums of floats run in double: the error then does not grow, and no square overflows.
#include "cuda/reduce.cuh"
#include "cuda/typed.cuh"
#include "kernels/sort.h"
#include "kernels/statistics.h"

namespace pydl::cuda {
namespace {

template <ReduceOp op, bool kSkipsNan = false>
struct FloatReducer {
  static constexpr int kLoads = 4;
  using State = std::conditional_t<op == ReduceOp::Max || op == ReduceOp::Min, float, double>;
  const float* x;
  float* out;
  double scale;

  template <int kWidth>
  struct Reader {
    const float* x;

    __device__ Reader(const FloatReducer& reducer, int64_t, int64_t) : x(reducer.x) {}
    __device__ Pack<kWidth> load(int64_t at, int64_t) const { return Pack<kWidth>::load(x, at); }
    __device__ State state(const Pack<kWidth>& values, int j, int64_t) const {
      const State value = kSkipsNan && values[j] != values[j] ? 0 : values[j];
      return op == ReduceOp::Norm2 ? value * value : value;
    }
  };

  __device__ State identity() const {
    return op == ReduceOp::Max ? -INFINITY : op == ReduceOp::Min ? INFINITY : op == ReduceOp::Product ? 1 : 0;
  }
  __device__ State combine(State a, State b) const {
    if (op == ReduceOp::Max) return formula::maximum(a, b);
    if (op == ReduceOp::Min) return formula::minimum(a, b);
    return op == ReduceOp::Product ? a * b : a + b;
  }
  __device__ void finish(int64_t lane, double total) const {
    out[lane] = static_cast<float>((op == ReduceOp::Norm2 ? sqrt(total) : total) * scale);
  }
};

// Values count from their lane's first, so that little cancels between the two sums.
struct VarianceReducer {
  static constexpr int kLoads = 4;
  struct State {
    double sum, squares;
  };
  Variance v;

  template <int kWidth>
  struct Reader {
    const float* x;
    Pack<kWidth> firsts;

    __device__ Reader(const VarianceReducer& reducer, int64_t outer, int64_t column)
        : x(static_cast<const float*>(reducer.v.x)) {
      const Lanes& lanes = reducer.v.lanes;
      const int64_t at = outer * lanes.length * lanes.inner + column;
      firsts = lanes.inner == 1 ? Pack<kWidth>::all(x[at]) : Pack<kWidth>::load(x, at);
    }
    __device__ Pack<kWidth> load(int64_t at, int64_t) const { return Pack<kWidth>::load(x, at); }
    __device__ State state(const Pack<kWidth>& values, int j, int64_t) const {
      const double offset = static_cast<double>(values[j]) - firsts[j];
      return {offset, offset * offset};
    }
  };

  __device__ State identity() const { return {0, 0}; }
  __device__ State combine(State a, State b) const { return {a.sum + b.sum, a.squares + b.squares}; }
  __device__ void finish(int64_t lane, State total) const {
    const double spread = total.squares - total.sum * total.sum / static_cast<double>(v.lanes.length);
    static_cast<float*>(v.out)[lane] = static_cast<float>((spread < 0 ? 0 : spread) / v.divisor);
  }
};

struct IntegerReducer {
  static constexpr int kLoads = 4;
  using State = int64_t;
  IntegerReduce r;

  // Only bytes come in packs.
  template <int kWidth>
  struct Reader {
    const IntegerReduce& r;

    __device__ Reader(const IntegerReducer& reducer, int64_t, int64_t) : r(reducer.r) {}
    __device__ auto load(int64_t at, int64_t) const {
      if constexpr (kWidth == 1)
        return load_carried<int64_t>(r.dtype, r.x, at);
      else
        return static_cast<const uint32_t*>(r.x)[at / kWidth];
    }
    __device__ State state(int64_t values, int j, int64_t) const {
      return kWidth == 1 ? values : values >> 8 * j & 0xff;
    }
  };

  __device__ State identity() const {
    return r.op == ReduceOp::Max ? INT64_MIN : r.op == ReduceOp::Min ? INT64_MAX : r.op == ReduceOp::Product;
  }
  __device__ State combine(State a, State b) const {
    if (r.op == ReduceOp::Sum) return formula::integer_map<IntegerOp::Add>(a, b, 1);
    if (r.op == ReduceOp::Product) return formula::integer_map<IntegerOp::Mul>(a, b, 1);
    return r.op == ReduceOp::Max ? greater(a, b) : lesser(a, b);
  }
  __device__ void finish(int64_t lane, State total) const { r.out[lane] = total; }
};

// The largest rank wins, and of equal ones the first.
template <class T>
__device__ __forceinline__ auto rank_of(const ArgReduce& r, T value) {
  const auto key = formula::sort_key(value);
  return r.largest | (value != value) ? key : ~key;
}

template <class T>
__device__ __forceinline__ void put_winner(const ArgReduce& r, int64_t lane, int64_t position) {
  const int64_t inner = r.lanes.inner, at = (lane / inner * r.lanes.length + position) * inner + lane % inner;
  store_as(r.dtype, r.values, lane, load_carried<T>(r.dtype, r.x, at));
  r.indices[lane] = position;
}

// For floats at positions below 2^32: the rank and the inverted position make one number.
struct FloatArgReducer {
  static constexpr int kLoads = 4;
  using State = uint64_t;
  ArgReduce r;

  template <int kWidth>
  struct Reader {
    const ArgReduce& r;

    __device__ Reader(const FloatArgReducer& reducer, int64_t, int64_t) : r(reducer.r) {}
    __device__ Pack<kWidth> load(int64_t at, int64_t) const { return Pack<kWidth>::load(r.x, at); }
    __device__ State state(const Pack<kWidth>& values, int j, int64_t position) const {
      return State{rank_of(r, values[j])} << 32 | ~static_cast<uint32_t>(position);
    }
  };

  __device__ State identity() const { return 0; }
  __device__ State combine(State a, State b) const { return a > b ? a : b; }
  __device__ void finish(int64_t lane, State best) const { put_winner<float>(r, lane, ~static_cast<uint32_t>(best)); }
};

template <class T>
struct ArgReducer {
  static constexpr int kLoads = 4;
  struct State {
    uint64_t rank;
    int64_t position;
  };
  ArgReduce r;

  template <int>
  struct Reader {
    const ArgReduce& r;

    __device__ Reader(const ArgReducer& reducer, int64_t, int64_t) : r(reducer.r) {}
    __device__ T load(int64_t at, int64_t) const { return load_carried<T>(r.dtype, r.x, at); }
    __device__ State state(T value, int, int64_t position) const { return {rank_of(r, value), position}; }
  };

  __device__ State identity() const { return {0, INT64_MAX}; }
  __device__ State combine(State a, State b) const {
    return a.rank > b.rank || (a.rank == b.rank && a.position < b.position) ? a : b;
  }
  __device__ void finish(int64_t lane, State best) const { put_winner<T>(r, lane, best.position); }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Reduce& r) {
  formula::with_constant(r.op, [&](auto op) {
    using Reducer = FloatReducer<decltype(op)::value>;
    launch_reduction(context, r.lanes, run_of(r.lanes), {r.x},
                     Reducer{static_cast<const float*>(r.x), static_cast<float*>(r.out), 1 / r.divisor});
  });
}

template <>
void Backend::run(const Context& context, const NanSum& r) {
  launch_reduction(context, r.lanes, run_of(r.lanes), {r.x},
                   FloatReducer<ReduceOp::Sum, true>{static_cast<const float*>(r.x), static_cast<float*>(r.out), 1});
}

template <>
void Backend::run(const Context& context, const Variance& r) {
  launch_reduction(context, r.lanes, run_of(r.lanes), {r.x}, VarianceReducer{r});
}

template <>
void Backend::run(const Context& context, const IntegerReduce& r) {
  if (item_size(r.dtype) == 1) return launch_reduction(context, r.lanes, run_of(r.lanes), {r.x}, IntegerReducer{r});
  launch_reduction<1>(context, r.lanes, IntegerReducer{r});
}

template <>
void Backend::run(const Context& context, const ArgReduce& r) {
  if (r.dtype == DType::Float32 && r.lanes.length >> 32 == 0)
    return launch_reduction(context, r.lanes, run_of(r.lanes), {r.x}, FloatArgReducer{r});
  with_carrier(r.dtype, [&](auto zero) { launch_reduction<1>(context, r.lanes, ArgReducer<decltype(zero)>{r}); });
}

}  // namespace pydl::cuda
