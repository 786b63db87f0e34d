// Reductions. Sums of floats run in double: the error then does not grow, and no square overflows.
#include "cuda/reduce.cuh"
#include "cuda/typed.cuh"
#include "kernels/sort.h"

namespace pydl::cuda {
namespace {

template <ReduceOp op>
struct FloatReducer {
  using State = std::conditional_t<op == ReduceOp::Max || op == ReduceOp::Min, float, double>;
  const float* x;
  float* out;
  double divisor;

  __device__ State identity() const {
    return op == ReduceOp::Max ? -INFINITY : op == ReduceOp::Min ? INFINITY : op == ReduceOp::Product ? 1 : 0;
  }
  __device__ State load(int64_t at, int64_t, int64_t) const {
    const State value = x[at];
    return op == ReduceOp::Norm2 ? value * value : value;
  }
  __device__ State combine(State a, State b) const {
    if (op == ReduceOp::Max) return formula::maximum(a, b);
    if (op == ReduceOp::Min) return formula::minimum(a, b);
    return op == ReduceOp::Product ? a * b : a + b;
  }
  __device__ void finish(int64_t lane, double total) const {
    out[lane] = static_cast<float>((op == ReduceOp::Norm2 ? sqrt(total) : total) / divisor);
  }
};

struct IntegerReducer {
  using State = int64_t;
  IntegerReduce r;

  __device__ State identity() const {
    return r.op == ReduceOp::Max ? INT64_MIN : r.op == ReduceOp::Min ? INT64_MAX : r.op == ReduceOp::Product;
  }
  __device__ State load(int64_t at, int64_t, int64_t) const { return load_as<int64_t>(r.dtype, r.x, at); }
  __device__ State combine(State a, State b) const {
    if (r.op == ReduceOp::Sum) return formula::integer_map<IntegerOp::Add>(a, b, 1);
    if (r.op == ReduceOp::Product) return formula::integer_map<IntegerOp::Mul>(a, b, 1);
    return r.op == ReduceOp::Max ? greater(a, b) : lesser(a, b);
  }
  __device__ void finish(int64_t lane, State total) const { r.out[lane] = total; }
};

template <class T>
struct ArgReducer {
  // The largest rank wins, and of equal ones the first.
  struct State {
    uint64_t rank;
    int64_t position;
  };
  ArgReduce r;

  __device__ State identity() const { return {0, INT64_MAX}; }
  __device__ State load(int64_t at, int64_t position, int64_t) const {
    const T value = load_as<T>(r.dtype, r.x, at);
    const auto key = formula::sort_key(value);
    return {r.largest || value != value ? key : ~key, position};
  }
  __device__ State combine(State a, State b) const {
    return a.rank > b.rank || (a.rank == b.rank && a.position < b.position) ? a : b;
  }
  __device__ void finish(int64_t lane, State best) const {
    const int64_t inner = r.lanes.inner, at = (lane / inner * r.lanes.length + best.position) * inner + lane % inner;
    store_as(r.dtype, r.values, lane, load_as<T>(r.dtype, r.x, at));
    r.indices[lane] = best.position;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Reduce& r) {
  formula::with_constant(r.op, [&](auto op) {
    using Reducer = FloatReducer<decltype(op)::value>;
    launch_reduction(context, r.lanes, Reducer{static_cast<const float*>(r.x), static_cast<float*>(r.out), r.divisor});
  });
}

template <>
void Backend::run(const Context& context, const IntegerReduce& r) {
  launch_reduction(context, r.lanes, IntegerReducer{r});
}

template <>
void Backend::run(const Context& context, const ArgReduce& r) {
  with_carrier(r.dtype, [&](auto zero) { launch_reduction(context, r.lanes, ArgReducer<decltype(zero)>{r}); });
}

}  // namespace pydl::cuda
