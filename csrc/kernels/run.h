// How ops reach kernels. A contract is a struct of arguments whose comment says what must be computed. Each device
// has one function for each contract that table.h lists.
//
// All pointers in a contract are to the device's memory, unless it says otherwise. A kernel checks only what it
// alone can see (fault.h): the op has checked the rest, and does not call it on an empty result.
#pragma once

#include "core/device.h"
#include "core/dtype.h"

namespace pydl {

template <class Contract>
using Kernel = void (*)(const Context&, const Contract&);

// One device's kernels of a contract: one that is told its types, or one for each floating-point type.
template <class Contract>
struct Kernels {
  Kernel<Contract> generic, float32, float64;
};

// By device type. set_kernels fills it.
template <class Contract>
inline Kernels<Contract> installed_kernels[2];

// Raises unless the device computes in `dtype`.
void check_real(const char* op, Device device, DType dtype);

// Runs the kernel of a contract. `op` is a string literal, for errors; `dtype` picks among the real kernels.
template <class Contract>
void run_kernel(const char* op, Device device, DType dtype, const Contract& contract) {
  const Kernels<Contract>& kernels = installed_kernels<Contract>[static_cast<int>(device.type)];
  Kernel<Contract> kernel = kernels.generic;
  if (!kernel) {
    if (dtype != DType::Float32) check_real(op, device, dtype);
    kernel = dtype == DType::Float32 ? kernels.float32 : kernels.float64;
  }
  kernel(runtime(device.type).context(op, device), contract);
}

}  // namespace pydl
