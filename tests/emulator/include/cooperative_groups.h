// Stand-in for the grid-wide barrier of cooperative launches.
#pragma once

#include "emulator.h"

namespace cooperative_groups {

struct grid_group {
  void sync() const { emulator::sync_grid(); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
