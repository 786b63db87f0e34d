#include "kernels/table.h"

#include "core/error.h"

namespace pydl {
namespace {

bool has_float64[2];

// Gives each contract's kernel in `table` to the member that `pick` chooses.
template <class... Contracts, class Pick>
void install(DeviceType type, const KernelTable<Contracts...>& table, Pick pick) {
  const int device = static_cast<int>(type);
  ((pick(installed_kernels<Contracts>[device]) = static_cast<const KernelSlot<Contracts>&>(table).kernel), ...);
}

}  // namespace

void set_kernels(DeviceType type, const DeviceKernels& kernels) {
  install(type, *kernels.generic, [](auto& all) -> auto& { return all.generic; });
  install(type, *kernels.float32, [](auto& all) -> auto& { return all.float32; });
  if (kernels.float64) install(type, *kernels.float64, [](auto& all) -> auto& { return all.float64; });
  has_float64[static_cast<int>(type)] = kernels.float64 != nullptr;
}

void check_real(const char* op, Device device, DType dtype) {
  PYDL_CHECK(Type, is_floating(dtype), op, ": expected a floating-point tensor, got ", dtype,
             "; convert it with .float()");
  PYDL_CHECK(Type, dtype == DType::Float32 || has_float64[static_cast<int>(device.type)], op, ": ", dtype,
             " is computed only on the CPU, but the tensor is on ", device, "; convert it with .float()");
}

}  // namespace pydl
