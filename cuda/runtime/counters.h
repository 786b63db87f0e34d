// The counters of cuda/arrival.cuh.
#pragma once

#include "core/device.h"

namespace pydl::cuda {

inline constexpr int kArrivalCounters = 4096;

// Zeros that no other kernel uses while one launched on `context` runs. It must leave them zero.
unsigned* arrival_counters(const Context& context);

}  // namespace pydl::cuda
