// Contracts of the part of a recurrent layer that must go step by step. The products over all tokens at once (the
// input's projection, and the gradients of the input and the weights) are left to Gemm.
//
// With H units and G gates, ordered i, f, g, o in an LSTM and r, z, n in a GRU, every array is contiguous, and none
// overlaps another unless it says so. The second direction, if any, takes the steps from the last to the first.
#pragma once

#include "kernels/reduce.h"

namespace pydl {

enum class Cell { Tanh, Relu, Gru, Lstm, Count };

PYDL_INLINE constexpr int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

// The tokens of one step: one for each of the first `rows` sequences of the batch.
struct StepTokens {
  int64_t first, rows;
};

// Tokens lie step after step, and no step has more than the one before it. All sizes are positive.
struct RecurrentShape {
  Cell cell;
  int directions;
  int64_t steps, batch, tokens, units;
  const int64_t* starts;  // [steps + 1]: each step's first token, then their number; null if all steps are full

  // The step that a direction takes after `taken` others. Outside the sequence it has no rows.
  PYDL_INLINE StepTokens step(int direction, int64_t taken) const {
    if (taken < 0 || taken >= steps) return {0, 0};
    const int64_t t = direction ? steps - 1 - taken : taken;
    return starts ? StepTokens{starts[t], starts[t + 1] - starts[t]} : StepTokens{t * batch, batch};
  }
};

// What forward leaves for backward in one direction.
struct RecurrentTrace {
  void* gates;     // [tokens, G * H], after their activations
  void* previous;  // [tokens, H]: the h that each token met
  void* memo;      // [tokens, H]: the c that it met in an LSTM, W_hn h + b_hn in a GRU; otherwise null
};

// On entry the gates hold the input's projection with its bias. If `previous` is null, so is `memo`: nothing is
// kept for backward, and the gates are left undefined.
struct RecurrentForward {
  RecurrentShape shape;
  const void* weight[2];  // [G * H, H]
  const void* bias[2];    // [G * H], or null
  RecurrentTrace trace[2];
  const void *h0, *c0;  // [directions, batch, H], or null for zeros; c0 and c are null but in an LSTM
  void *h, *c;          // the same, after each sequence's last token, if it has any
  void* y;              // [tokens, directions, H]
};

struct RecurrentBackward {
  RecurrentShape shape;
  const void* weight[2];
  RecurrentTrace trace[2];   // only read
  const void *dy, *dh, *dc;  // each null for zeros
  void *dh0, *dc0;
  bool needs_dh0;       // if not, dh0 is left undefined
  void* dprojected[2];  // [tokens, G * H]: of the input's projection
  void* drecurrent[2];  // of weight * previous + bias; the same array as dprojected except in a GRU
  void* dbias[2][2];    // for each direction, the sums of those two over all tokens; each null if not wanted
};

// For kernels that do not sum dbias on their way: calls run(Reduce) for each.
template <class Run>
inline void sum_bias_gradients(const RecurrentBackward& r, const Run& run) {
  const int64_t tokens = r.shape.tokens, width = gate_count(r.shape.cell) * r.shape.units;
  for (int d = 0; d < r.shape.directions; ++d) {
    void *first = r.dbias[d][0], *second = r.dbias[d][1];
    const bool same = first && r.drecurrent[d] == r.dprojected[d];
    if (first) run(Reduce{ReduceOp::Sum, r.dprojected[d], first, {1, tokens, width}, 1});
    if (second) run(Reduce{ReduceOp::Sum, same ? first : r.drecurrent[d], second, {1, same ? 1 : tokens, width}, 1});
  }
}

}  // namespace pydl
