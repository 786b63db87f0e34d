// Paths for sm_90a that no card has run yet. They are off unless PYDL_CUDA_TRIALS names them.
#pragma once

#include "cuda/backend.h"

namespace pydl::cuda {

enum class Trial {
  Wgmma,    // products on warpgroups
  Overlap,  // starting a kernel before the last has ended (Awaited in device.cuh)
};

// Also false on other cards, and in a build without code for sm_90a. Raises if the variable names something else.
bool uses_trial(const Properties& card, Trial trial);

}  // namespace pydl::cuda
