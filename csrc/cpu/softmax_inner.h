// Softmax over an axis that is not the last: the vectors run along the axes after it, so no lane meets another.
#pragma once

#include "cpu/backend.h"
#include "kernels/softmax.h"

namespace pydl::cpu::PYDL_COPY {

void run_inner(const Softmax& softmax);
void run_inner(const SoftmaxBackward& softmax);

}  // namespace pydl::cpu::PYDL_COPY
