// Convolution of volumes (N, C, D, H, W) or (C, D, H, W), on the kernels for images.
#pragma once

#include "ops/conv.h"

namespace pydl {

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options);

}  // namespace pydl
