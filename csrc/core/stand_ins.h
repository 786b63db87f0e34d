// A graph records addresses, so a storage must not move from its stand-in once a graph uses it.
#pragma once

#include "core/device.h"

namespace pydl {

// Rearranges every storage on this GPU that has a stand-in.
void rearrange_all(Device device);

}  // namespace pydl
