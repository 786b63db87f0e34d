// Batch, layer, RMS and group normalisation. `weight`, `bias` and the running figures may be undefined.
#pragma once

#include <optional>

#include "autograd/record.h"

namespace pydl {

struct BatchNormOptions {
  bool training;
  double momentum, eps;
  bool relu;  // apply it to the result, in the same pass
};

// `x` is (N, C, ...). In training, the running figures are updated in place.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options);

// Normalises over the last axes of `x`, whose sizes are `normalized`.
Tensor layer_norm(const Tensor& x, const Dims& normalized, const Tensor& weight, const Tensor& bias, double eps);
Tensor rms_norm(const Tensor& x, const Dims& normalized, const Tensor& weight, std::optional<double> eps);

// Normalises each group of channels of each sample of (N, C, ...).
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace pydl
