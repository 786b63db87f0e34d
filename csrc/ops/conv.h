// Convolution over 1 or 2 spatial axes, with or without a batch axis.
#pragma once

#include "autograd/record.h"

namespace pydl {

struct ConvOptions {
  int axes;
  Dims stride, padding, dilation;
  int64_t groups;
  bool same = false;  // pad so that the output is as large as the input
};

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options);
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                      const Dims& output_padding);

}  // namespace pydl
