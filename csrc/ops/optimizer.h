// One optimiser step over many parameters. kernels/optimizer.h says what the states are.
#pragma once

#include "autograd/record.h"
#include "kernels/optimizer.h"

namespace pydl {

// Each list has one entry for each parameter, or is empty if it is not in use.
struct OptimizerTensors {
  Tensors parameters, gradients, states[kOptimizerStates], steps;
  const std::vector<bool>& fresh;
};

// `lr` is a number, or a tensor with one element.
void optimizer_step(OptimizerKind kind, OptimizerOptions options, const Tensor& lr, const OptimizerTensors& tensors);

}  // namespace pydl
