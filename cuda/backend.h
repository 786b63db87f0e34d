// The GPU's kernels, and what they need to know about a card.
#pragma once

#include "core/device.h"

namespace pydl::cuda {

struct Backend {
  template <class Contract>
  static void run(const Context& context, const Contract& contract);
};

struct Properties {
  char name[256];
  int architecture;     // 10 * major + minor: 75, 80, 86, 90, ...
  int multiprocessors;  // SMs
  size_t shared_bytes;  // the most shared memory that one block can opt in to
  size_t memory_bytes;
  bool geforce;  // its tensor cores are no faster than FMA in TF32
};

// Asked of the driver once for each device. Raises if there is no such device.
const Properties& properties(int device);

}  // namespace pydl::cuda
