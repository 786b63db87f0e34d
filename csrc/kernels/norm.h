// Contracts of batch and layer normalisation on contiguous [rows, columns] arrays:
//   y = (x - mean) * rstd * weight + bias,   rstd = 1 / sqrt(biased variance + eps).
// weight and bias are [columns], and each may be null. Both sizes are positive, and no arrays overlap. The
// variance must not cancel when the mean is far larger than the spread.
#pragma once

#include "core/compiler.h"

namespace pydl {

// Normalises each column: the rows are the pixels of a channels-last batch.
// In training, mean and rstd come from x, and the running figures (both or neither null) move by `momentum`
// towards the mean and the unbiased variance. Otherwise they come from the running figures.
// With `plane` above 1, the images are row-major instead: [rows / plane, columns, plane].
struct BatchNorm {
  int64_t rows, columns, plane;
  bool training;
  bool relu;  // applied to y
  double momentum, eps;
  const void *x, *weight, *bias;
  void *running_mean, *running_var;
  void *mean, *rstd;  // [columns], out
  void* y;
};

// With `relu`, dy counts only where y, computed again from x, is positive.
struct BatchNormBackward {
  int64_t rows, columns, plane;
  bool training, relu;
  const void *x, *dy, *weight, *bias, *mean, *rstd;
  void* dx;               // may be null
  void *dweight, *dbias;  // [columns], never null
};

// Normalises each row. Unless `centred`, the mean is taken to be 0.
// The CPU also takes centred rows that are runs of `plane` > 1 elements, as in group normalisation. The parameters are
// then [groups, columns / plane], with one entry for a run, and row r uses those of group r % groups.
struct LayerNorm {
  int64_t rows, columns;
  double eps;
  const void *x, *weight, *bias;
  void *mean, *rstd;  // [rows], out
  void* y;
  bool centred;
  int64_t groups, plane;
};

struct LayerNormBackward {
  int64_t rows, columns;
  const void *x, *dy, *weight, *mean, *rstd;
  void* dx;
  void *dweight, *dbias;  // like weight; both or neither null
  bool centred;
  int64_t groups, plane;
};

}  // namespace pydl
