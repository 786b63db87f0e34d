#include "core/device.h"

#include <cstring>

#include "core/allocator.h"
#include "core/error.h"

namespace pydl {
namespace {

class CpuRuntime final : public Runtime {
 public:
  int resolve(int) override { return -1; }
  Context context(const char* op, Device device) override { return {op, device}; }
  void* allocate(int, size_t bytes) override { return host_allocate(bytes); }
  void release(int, void* data, size_t bytes) noexcept override { host_release(data, bytes); }
  void transfer(void* to, Device, const void* from, Device, size_t bytes) override { std::memcpy(to, from, bytes); }
};

Runtime* runtimes[] = {new CpuRuntime, nullptr};  // never destroyed: tensors may outlive static objects
Precision precision_setting = Precision::Highest;

}  // namespace

std::ostream& operator<<(std::ostream& out, Device device) {
  out << (device.is_cpu() ? "cpu" : "cuda");
  return device.index < 0 ? out : out << ':' << device.index;
}

Precision matmul_precision() { return precision_setting; }
void set_matmul_precision(Precision precision) { precision_setting = precision; }

Runtime& runtime(DeviceType type) {
  Runtime* found = runtimes[static_cast<int>(type)];
  PYDL_CHECK(Runtime, found, "this pydl was built without CUDA, so only device=\"cpu\" is available");
  return *found;
}

void set_runtime(DeviceType type, Runtime* runtime) { runtimes[static_cast<int>(type)] = runtime; }

Device resolve(Device device) {
  return device.is_cpu() ? Device{} : Device{device.type, runtime(device.type).resolve(device.index)};
}

Scratch::Scratch(const Context& context, size_t bytes)
    : device_(context.device),
      bytes_(bytes),
      data_(bytes ? runtime(device_.type).allocate(device_.index, bytes) : nullptr) {}

Scratch::~Scratch() {
  if (data_) runtime(device_.type).release(device_.index, data_, bytes_);
}

}  // namespace pydl
