// Contracts of the part of a recurrent layer that must go step by step. The products over all tokens at once (the
// input's projection, and the gradients of the input and the weights) are left to Gemm.
//
// With H units and G gates, ordered i, f, g, o in an LSTM and r, z, n in a GRU, every array is contiguous, and none
// overlaps another unless it says so. The second direction, if any, takes the steps from the last to the first.
#pragma once

#include "core/compiler.h"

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
  int64_t steps, batch, units;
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
// kept for backward, and the gates are left undefined. A sequence without tokens has no final state written.
struct RecurrentForward {
  RecurrentShape shape;
  const void* weight[2];  // [G * H, H]
  const void* bias[2];    // [G * H], or null
  RecurrentTrace trace[2];
  const void *h0, *c0;  // [directions, batch, H]; c0 and c are null but in an LSTM
  void *h, *c;          // the same, after each sequence's last token
  void* y;              // [tokens, directions, H]
};

struct RecurrentBackward {
  RecurrentShape shape;
  const void* weight[2];
  RecurrentTrace trace[2];  // only read
  const void* dy;           // null for zeros
  void *dh, *dc;            // in: the gradients of h and c; out: those of h0 and c0
  bool needs_dh0;           // if not, dh is left undefined
  void* dprojected[2];      // [tokens, G * H]: of the input's projection
  void* drecurrent[2];      // of weight * previous + bias; the same array as dprojected except in a GRU
};

}  // namespace pydl
