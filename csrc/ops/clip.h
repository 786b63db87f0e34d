// Gradient clipping over many tensors of one dtype and device. Nothing here is recorded on the tape.
#pragma once

#include "autograd/record.h"

namespace pydl {

// The 2-norm of all the tensors as one vector.
Tensor joint_norm(const std::vector<Tensor>& tensors);
// Scales the tensors in place by limit / norm, if that is below 1 and the norm is finite.
void clip_to_norm(const std::vector<Tensor>& tensors, const Tensor& norm, double limit);
// Limits the elements of the tensors to [-limit, limit], in place. These may differ in dtype and device.
void clip_to_value(const std::vector<Tensor>& tensors, double limit);

}  // namespace pydl
