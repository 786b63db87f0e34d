#include "kernels/table.h"

#include "core/error.h"

namespace pydl {
namespace {

DeviceKernels tables[2];

}  // namespace

void set_kernels(DeviceType type, const DeviceKernels& kernels) { tables[static_cast<int>(type)] = kernels; }

const GenericKernels& generic_kernels(Device device) { return *tables[static_cast<int>(device.type)].generic; }

const RealKernels& real_kernels(const char* op, Device device, DType dtype) {
  PYDL_CHECK(Type, is_floating(dtype), op, ": expected a floating-point tensor, got ", dtype,
             "; convert it with .float()");
  const DeviceKernels& kernels = tables[static_cast<int>(device.type)];
  const RealKernels* found = dtype == DType::Float32 ? kernels.float32 : kernels.float64;
  PYDL_CHECK(Type, found, op, ": ", dtype, " is computed only on the CPU, but the tensor is on ", device,
             "; convert it with .float()");
  return *found;
}

}  // namespace pydl
