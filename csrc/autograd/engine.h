// Plays the tape backwards.
#pragma once

#include "autograd/record.h"

namespace pydl {

struct BackwardOptions {
  bool retain_graph, create_graph;
};

// Adds gradients to the `grad` of `inputs`, or of every leaf if there are none. An undefined entry of `grads`
// stands for 1, and its output must have one element.
void backward(Tensors outputs, Tensors grads, Tensors inputs, BackwardOptions options);

// Returns the gradients of `inputs` instead; undefined for one that the outputs do not depend on.
std::vector<Tensor> gradients(Tensors outputs, Tensors grads, Tensors inputs, BackwardOptions options);

// For a leaf's hook: `call` runs once the leaf has its new `grad`. Under `gradients`, which sets none, it never runs.
void after_accumulating(std::function<void()> call);
// For a hook or such a call: `call` runs when this thread's outermost `backward` ends without an error.
void after_backward(std::function<void()> call);

}  // namespace pydl
