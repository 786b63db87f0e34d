// Fills the core's interfaces.
#include "cuda/backend.h"
#include "cuda/runtime/internal.h"
#include "kernels/table.h"

namespace pydl::cuda {
namespace {

class CudaRuntime final : public Runtime {
 public:
  int resolve(int index) override { return resolve_device(index); }
  Context context(const char* op, Device device) override { return make_context(op, device.index); }
  void* allocate(int index, size_t bytes) override { return allocate_block(index, bytes); }
  void release(int index, void* data, size_t) noexcept override { release_block(index, data); }
  void transfer(void* to, Device to_device, const void* from, Device from_device, size_t bytes) override {
    transfer_bytes(to, to_device, from, from_device, bytes);
  }
};

}  // namespace

void install() {
  static constexpr GenericKernels generic = GenericKernels::of<Backend>();
  static constexpr RealKernels float32 = RealKernels::of<Backend>();
  set_kernels(DeviceType::Cuda, {&generic, &float32, nullptr});
  set_runtime(DeviceType::Cuda, new CudaRuntime);
}

}  // namespace pydl::cuda
