// The cards of this machine, and the errors that they report.
#include <atomic>
#include <cstring>
#include <mutex>

#include "cuda/backend.h"
#include "cuda/fault_record.h"
#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

struct Census {
  int count;
  cudaError_t status;
};

const Census& census() {
  static const Census found = [] {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) cudaGetLastError();
    return Census{status == cudaSuccess ? static_cast<int>(lesser(count, kMaxDevices)) : 0, status};
  }();
  return found;
}

// A value for each device, made on first use. std::call_once would hang on some C libraries if `make` threw.
template <class T>
class PerDevice {
 public:
  template <class Make>
  T& get(int device, Make make) {
    if (T* known = values_[device].load(std::memory_order_acquire)) return *known;
    const std::lock_guard lock(mutex_);
    if (!values_[device]) values_[device] = new T(make());
    return *values_[device];
  }
  T* find(int device) const { return values_[device]; }

 private:
  std::mutex mutex_;
  std::atomic<T*> values_[kMaxDevices] = {};
};

struct MappedRecord {
  FaultRecord* host;
  void* device;
};

PerDevice<Properties> known_properties;
PerDevice<MappedRecord> fault_records;
thread_local int chosen_device = 0;
thread_local const char* last_op = "a copy";

Properties query_properties(int device) {
  cudaDeviceProp card;
  check(cudaGetDeviceProperties(&card, device), "reading the GPU's properties");
  Properties result{};
  std::memcpy(result.name, card.name, sizeof result.name - 1);
  result.architecture = 10 * card.major + card.minor;
  result.multiprocessors = card.multiProcessorCount;
  result.shared_bytes = card.sharedMemPerBlockOptin;
  result.memory_bytes = card.totalGlobalMem;
  result.geforce = std::strstr(result.name, "GeForce") != nullptr;
  return result;
}

MappedRecord map_fault_record(int device) {
  const Properties& card = properties(device);
  PYDL_CHECK(Runtime, card.architecture >= kOldestArchitecture, "cuda:", device, " (", card.name,
             ") has compute capability ", card.architecture / 10, ".", card.architecture % 10,
             ", but pydl needs 7.5 or later");
  void *host, *mapped;
  check(cudaHostAlloc(&host, sizeof(FaultRecord), cudaHostAllocPortable | cudaHostAllocMapped), "starting the GPU");
  check(cudaHostGetDevicePointer(&mapped, host, 0), "starting the GPU");
  return {new (host) FaultRecord{}, mapped};
}

}  // namespace

void check_queue(cudaError_t status) {
  if (status == cudaSuccess) return;
  const std::string suspect = std::string(last_op) + " or an earlier op (CUDA_LAUNCH_BLOCKING=1 tells which)";
  check(status, suspect.c_str());
}

int device_count() { return census().count; }

int resolve_device(int device) {
  const auto [count, status] = census();
  PYDL_CHECK(Runtime, count > 0, "no NVIDIA GPU is available: pydl needs one, with a driver for CUDA ",
             CUDART_VERSION / 1000, " or later, and CUDA reports \"", cudaGetErrorString(status),
             "\". Use device=\"cpu\", or ask pydl.cuda.is_available() first");
  PYDL_CHECK(Value, device < count, "there is no device cuda:", device, "; the last is cuda:", count - 1);
  return device < 0 ? chosen_device : device;
}

int current_device() { return resolve_device(-1); }
void set_device(int device) { chosen_device = resolve_device(device); }

const Properties& properties(int device) {
  device = resolve_device(device);
  return known_properties.get(device, [=] { return query_properties(device); });
}

void activate(int device) {
  // The driver is asked each time, because another library in the process may have changed the device.
  int active;
  check(cudaGetDevice(&active), "choosing the GPU");
  if (active != device) check(cudaSetDevice(device), "choosing the GPU");
}

Context make_context(const char* op, int device) {
  activate(device);
  const MappedRecord& record = fault_records.get(device, [=] { return map_fault_record(device); });
  last_op = op;
  return {op, Device{DeviceType::Cuda, device}, current_stream(device).handle, record.device};
}

void raise_recorded_fault(int device) {
  const MappedRecord* record = fault_records.find(device);
  if (!record || !static_cast<volatile FaultRecord*>(record->host)->fault) return;
  activate(device);
  // A kernel of another stream may be halfway through the record.
  check_queue(cudaDeviceSynchronize());
  const FaultRecord found = *record->host;
  *record->host = {};
  if (found.fault) raise_fault(found.op, static_cast<Fault>(found.fault), found.value, found.limit);
}

}  // namespace pydl::cuda
