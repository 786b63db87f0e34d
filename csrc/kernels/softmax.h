// Contracts of softmax and cross-entropy over the rows of contiguous [rows, columns] arrays.
// Both sizes are positive, and no arrays overlap.
#pragma once

#include "core/compiler.h"

namespace pydl {

// y = softmax(x), or its logarithm. A row that holds NaN or +inf, or only -inf, gives NaN.
// The CPU also takes arrays [rows, columns, inner], and still normalises along the columns.
struct Softmax {
  bool log;
  int64_t rows, columns;
  const void* x;
  void* y;
  int64_t inner = 1;
};

// dx = y * (dy - sum(dy * y)), or for the logarithm dy - exp(y) * sum(dy).
struct SoftmaxBackward {
  bool log;
  int64_t rows, columns;
  const void *y, *dy;
  void* dx;
  int64_t inner = 1;
};

// With w the class weights (1 if null), s the smoothing and t the row's target, a row's loss is
//   -sum over c of share(c) * log_softmax(logits)[c],   share(c) = w[c] * ((1 - s) * (c == t) + s / columns).
// Without smoothing, other classes' logits may be -inf. A row whose target is `ignore_index` has loss
// and gradient 0, whatever its logits. Any other target outside [0, columns) is a Fault::Label.
struct CrossEntropyRows {
  int64_t rows, columns;
  const void* logits;
  const int64_t* targets;    // [rows]
  const void* class_weight;  // [columns], or null
  int64_t ignore_index;
  double smoothing;

  PYDL_INLINE bool counts(int64_t target) const { return target != ignore_index && target >= 0 && target < columns; }
};

// dlogits[r] = dloss[r * dloss_stride] / *divisor * (softmax(logits[r]) * sum(share) - share)
struct LossGradient {
  const void *dloss, *divisor;  // null for 1
  int64_t dloss_stride;         // 0 or 1
  void* dlogits;                // may be the logits themselves
};

struct CrossEntropy {
  CrossEntropyRows input;
  void* loss;             // [rows]
  void* normaliser;       // [rows, 2]: the row's maximum, and log(sum(exp(logits - maximum))); backward reads it
  LossGradient gradient;  // made in the same pass, unless its dlogits are null
};

struct CrossEntropyBackward {
  CrossEntropyRows input;
  const void* normaliser;
  LossGradient gradient;
  bool made_for_one;  // dloss is one number, and dlogits are right as they are if it is 1
};

// *divisor = the sum of w[t] over the rows that count, or 1 if that is 0. With a `loss` [rows], also
// *mean = sum(loss) / *divisor. The logits are not read.
struct CrossEntropyMean {
  CrossEntropyRows input;
  const void* loss;
  void *mean, *divisor;
};

}  // namespace pydl
