// The CPU's kernels. The files of this folder are compiled once for each instruction set in float32, and once
// for the baseline in float64, each time into the namespace that PYDL_COPY names. They must not use standard
// containers or any other function that is not force-inlined: the linker could mix the copies of one.
// The files of generic/ are compiled once, for the baseline, and have no such limit.
#pragma once

#include "core/device.h"
#include "core/thread_pool.h"

namespace pydl::cpu::PYDL_COPY {

using real = PYDL_REAL;

struct Backend {
  template <class Contract>
  static void run(const Context& context, const Contract& contract);
};

}  // namespace pydl::cpu::PYDL_COPY
