// Contracts of the linear-chain conditional random field. Arrays are contiguous, and sizes positive.
#pragma once

#include "core/compiler.h"

namespace pydl {

inline constexpr int64_t kMostCrfTags = 4096;  // a GPU block keeps two vectors of them in shared memory

// A path has one tag for each step of a sequence that the mask keeps; nothing else of a masked step is read. Its
// score is the sum of its emissions and of its moves, any of which may be -inf.
struct CrfChains {
  int64_t batch, steps, tags;
  const void* emissions;  // [batch, steps, tags]
  const bool* mask;       // [batch, steps], or null to keep every step
  const void* moves;      // [tags + 2, tags]: row i holds the moves from tag i; then those into the path, and out of it
  // [batch, steps], or null. At a kept step, a tag outside [0, tags) is a Fault::Label and counts as 0.
  const int64_t* gold;
  // Both [batch, steps, tags], written by CrfForward at the kept steps. With `before` the alpha of the last kept step,
  //   inflow[j] = log sum over i of exp(before[i] + moves[i, j]), or at the first step moves[tags, j]
  //   alpha[j] = inflow[j] + emissions[j], less the largest of these if that is above -inf.
  void *alpha, *inflow;

  PYDL_INLINE bool keeps(int64_t position) const { return !mask || mask[position]; }
  // The last kept position in [first, position), or -1.
  PYDL_INLINE int64_t kept_before(int64_t position, int64_t first) const {
    while (--position >= first)
      if (keeps(position)) return position;
    return -1;
  }
  PYDL_INLINE int64_t gold_at(int64_t position) const {
    return gold[position] >= 0 && gold[position] < tags ? gold[position] : 0;
  }
};

// out [batch] = the log-probability of the gold path, or without one the log of the sum of exp(score) over all paths.
// It is 0 for a sequence without steps, and -inf if the gold path's score is.
//
// With `best` [batch, steps] and no gold path, maxima replace the sums: `out` is the highest score, and `best` gets
// a path that has it, with -1 at the masked steps. Of equal tags it takes the lowest, from the last step backwards.
struct CrfForward {
  CrfChains chains;
  void* out;
  int64_t* best;
};

// The gradients of sum(dout * out), after a CrfForward without `best`. Without a gold path, and with a `dout` of
// ones, `demissions` is thus the probability of each tag at each step.
struct CrfBackward {
  CrfChains chains;
  const void* dout;  // [batch]
  void* demissions;  // [batch, steps, tags], zeros on entry
  void* dmoves;      // [parts, tags + 2, tags], zeros on entry; sequence n adds to part n % parts
  int64_t parts;
};

}  // namespace pydl
