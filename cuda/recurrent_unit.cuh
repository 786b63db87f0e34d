// What a thread does for one hidden unit, whichever kernel made the products.
#pragma once

#include "cuda/ptx_math.cuh"
#include "kernels/recurrent_formulas.h"

namespace pydl::cuda::recurrent {

__device__ __forceinline__ float* floats(void* array) { return static_cast<float*>(array); }
__device__ __forceinline__ const float* floats(const void* array) { return static_cast<const float*>(array); }
__device__ __forceinline__ float or_zero(const void* array, int64_t at) { return array ? floats(array)[at] : 0; }

// Within a few units in the last place. The library's versions branch, so that a thread's gates could not overlap.
struct BranchFreeCurves {
  static __device__ __forceinline__ float logistic(float x) { return ptx::reciprocal(1 + ptx::exp2(x * -kLog2E)); }

  static __device__ __forceinline__ float squash(float x) {
    const float s = x * x, far = 1 - 2 * ptx::reciprocal(1 + ptx::exp2(x * (2 * kLog2E)));
    const float series = -1 / 3.f + s * (2 / 15.f + s * (-17 / 315.f + s * (62 / 2835.f + s * (-1382 / 155925.f))));
    return s < 0.16f ? x + x * s * series : far;
  }

  static constexpr float kLog2E = 1.44269504f;
};

template <Cell kCell>
using Unit = formula::CellUnit<kCell, float, BranchFreeCurves>;

inline constexpr int kNoToken = -1;

// A row's token in step t. RecurrentShape::step does the same in 64 bits, which would take much of a step's time.
__device__ __forceinline__ int token_of(const RecurrentShape& shape, int t, int row) {
  int first = t * static_cast<int>(shape.batch), rows = shape.batch;
  if (shape.starts) first = shape.starts[t], rows = static_cast<int>(shape.starts[t + 1]) - first;
  return row < rows ? first + row : kNoToken;
}

__device__ __forceinline__ int64_t state_at(const RecurrentShape& shape, int direction, int row, int unit) {
  return (direction * shape.batch + row) * shape.units + unit;
}

// A unit's entries of an array [tokens, count, H].
class Column {
 public:
  __device__ __forceinline__ Column(const void* array, int count, int units, int unit)
      : first_(static_cast<char*>(const_cast<void*>(array)) + 4u * unit),
        token_bytes_(4u * count * units),
        bytes_(4u * units) {}

  __device__ __forceinline__ float& operator()(uint32_t token, uint32_t which = 0) const {
    return *reinterpret_cast<float*>(first_ + uint64_t{token} * token_bytes_ + uint64_t{which} * bytes_);
  }

 private:
  char* first_;
  uint32_t token_bytes_, bytes_;
};

template <Cell kCell>
struct TraceColumns {
  bool kept;
  Column gates, previous, memo;

  __device__ __forceinline__ TraceColumns(const RecurrentTrace& trace, int units, int unit)
      : kept(trace.previous),
        gates(trace.gates, gate_count(kCell), units, unit),
        previous(trace.previous, 1, units, unit),
        memo(trace.memo, 1, units, unit) {}

  __device__ __forceinline__ Unit<kCell> load_gates(int token) const {
    Unit<kCell> unit{};
#pragma unroll
    for (int g = 0; g < gate_count(kCell); ++g)
      if (token != kNoToken) unit.gates[g] = gates(token, g);
    return unit;
  }
};

template <Cell kCell>
class ForwardUnit {
 public:
  static constexpr int kGates = gate_count(kCell);

  struct Token {
    int index;
    Unit<kCell> unit;
  };

  __device__ __forceinline__ ForwardUnit(const RecurrentForward& r, int direction, int unit)
      : trace_(r.trace[direction], r.shape.units, unit),
        y_(r.y, r.shape.directions, r.shape.units, direction * r.shape.units + unit) {}

  __device__ __forceinline__ Token load(int token) const { return {token, trace_.load_gates(token)}; }

  // `sums` are the recurrent products with their biases. The token must exist, as for `store`.
  static __device__ __forceinline__ void step(Token& token, const float (&sums)[kGates], float& h, float& c) {
    token.unit.previous = h;
    token.unit.memo = kCell == Cell::Gru ? sums[kGates - 1] : c;
#pragma unroll
    for (int g = 0; g < (kCell == Cell::Gru ? 2 : kGates); ++g) token.unit.gates[g] += sums[g];
    h = token.unit.advance(c);
  }

  __device__ __forceinline__ void store(const Token& token, float h) const {
    y_(token.index) = h;
    if (!trace_.kept) return;
#pragma unroll
    for (int g = 0; g < kGates; ++g) trace_.gates(token.index, g) = token.unit.gates[g];
    trace_.previous(token.index) = token.unit.previous;
    if constexpr (kGates > 1) trace_.memo(token.index) = token.unit.memo;
  }

 private:
  TraceColumns<kCell> trace_;
  Column y_;
};

template <Cell kCell>
class BackwardUnit {
 public:
  static constexpr int kGates = gate_count(kCell);

  struct Token {
    int index;
    Unit<kCell> unit;
    float dy;
  };

  // Of the two products.
  struct Gradients {
    float projected[kGates], recurrent[kGates];
  };

  __device__ __forceinline__ BackwardUnit(const RecurrentBackward& r, int direction, int unit)
      : trace_(r.trace[direction], r.shape.units, unit),
        has_dy_(r.dy),
        dy_(r.dy, r.shape.directions, r.shape.units, direction * r.shape.units + unit),
        dprojected_(r.dprojected[direction], kGates, r.shape.units, unit),
        drecurrent_(r.drecurrent[direction], kGates, r.shape.units, unit) {}

  __device__ __forceinline__ Token load(int index) const {
    Token token{index, trace_.load_gates(index), 0};
    if (index == kNoToken) return token;
    if constexpr (kCell == Cell::Gru) token.unit.previous = trace_.previous(index);
    if constexpr (kGates > 1) token.unit.memo = trace_.memo(index);
    if (has_dy_) token.dy = dy_(index);
    return token;
  }

  // Zeros without a token.
  static __device__ __forceinline__ Gradients step(const Token& token, float& dh, float& dc) {
    Gradients d{};
    if (token.index != kNoToken) token.unit.retreat(dh += token.dy, dc, d.projected, d.recurrent);
    return d;
  }

  __device__ __forceinline__ void store(const Token& token, const Gradients& d) const {
    if (token.index == kNoToken) return;
#pragma unroll
    for (int g = 0; g < kGates; ++g) {
      dprojected_(token.index, g) = d.projected[g];
      if constexpr (kCell == Cell::Gru) drecurrent_(token.index, g) = d.recurrent[g];
    }
  }

 private:
  TraceColumns<kCell> trace_;
  bool has_dy_;
  Column dy_, dprojected_, drecurrent_;
};

}  // namespace pydl::cuda::recurrent
