// A strided convolution as one of stride 1: each stride-by-stride block of the padded image folds into the channels of
// one pixel, and the kernel shrinks to match. Where that leaves 3x3, as 11x11 at stride 4 does, Winograd's method
// applies.
#pragma once

#include "cpu/backend.h"
#include "kernels/conv.h"

namespace pydl::cpu::PYDL_COPY {

bool folding_wins(const ConvShape& shape);

void run_folded(const Context& context, const ConvForward& conv);
void run_folded(const Context& context, const ConvBackwardInput& conv);
void run_folded(const Context& context, const ConvBackwardWeight& conv);

}  // namespace pydl::cpu::PYDL_COPY
