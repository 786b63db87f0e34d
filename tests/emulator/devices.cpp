// The runtime API: errors, devices and launches.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

#include "grid.h"
#include "memory.h"
#include "streams.h"

namespace emulator {
namespace {

thread_local cudaError_t last_error, described_error;
thread_local char description[640];

// The dynamic shared memory that kernels have asked for, by device and kernel.
auto& allowances = *new std::map<std::pair<int, const void*>, size_t>;

cudaError_t check_device(int device) {
  return device >= 0 && device < kDevices ? cudaSuccess : fail(cudaErrorInvalidDevice, "invalid device ordinal");
}

bool fits(dim3 size, dim3 limit) {
  return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

}  // namespace

thread_local int current_device;

std::unique_lock<std::recursive_mutex> lock_api() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

cudaError_t fail(cudaError_t error, const std::string& message) {
  std::snprintf(description, sizeof description, "%s", message.c_str());
  return last_error = described_error = error;
}

int architecture() {
  static const int chosen = [] {
    const char* name = std::getenv("PYDL_EMULATED_ARCH");
    const int number = std::atoi(name ? name : PYDL_DEFAULT_ARCH);
    return number == 75 || number == 80 || number == 86 || number == 90 ? number : 0;
  }();
  return chosen;
}

size_t shared_limit() {
  switch (architecture()) {
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 86: return 99 << 10;
    default: return 227 << 10;
  }
}

cudaError_t allow_shared(const void* kernel, int bytes) {
  const auto lock = lock_api();
  if (size_t(bytes) > shared_limit()) return fail(cudaErrorInvalidValue, "more shared memory than the card has");
  allowances[{current_device, kernel}] = bytes;
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> body) {
  const auto lock = lock_api();
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (!fits(grid, {0x7fffffff, 65535, 65535}) || !fits(block, {1024, 1024, 64}) || block.x * block.y * block.z > 1024)
    return fail(cudaErrorInvalidConfiguration, "invalid configuration: a grid or block is empty or too large");
  const auto allowance = allowances.find({current_device, kernel});
  if (config.dynamicSmemBytes > (allowance == allowances.end() ? kDefaultSharedBytes : allowance->second))
    return fail(cudaErrorInvalidValue, "more shared memory than the kernel has asked for");
  if (device_of_stream(config.stream) != current_device)
    return fail(cudaErrorInvalidResourceHandle, "launch on a stream of another device");
  const bool cooperative = config.numAttrs && config.attrs[0].val.cooperative;
  if (cooperative && uint64_t{grid.x} * grid.y * grid.z > kResidentBlocks)
    return fail(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch");

  Launch launch{current_device, grid, block, config.dynamicSmemBytes, cooperative, std::move(body)};
  return submit(config.stream, [launch = std::move(launch)] {
    const std::string problem = run_grid(launch);
    return problem.empty() ? cudaSuccess : fail(cudaErrorLaunchFailure, problem);
  });
}

}  // namespace emulator

using namespace emulator;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : error == described_error ? description : "an earlier error";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  if (!architecture())
    return fail(cudaErrorNoDevice, "the emulator is off: PYDL_EMULATED_ARCH is not 75, 80, 86 or 90");
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return fail(cudaErrorNoDevice, "no CUDA-capable device is detected");
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t error = check_device(device)) return error;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t error = check_device(device)) return error;
  const int number = architecture();
  *properties = {.major = number / 10,
                 .minor = number % 10,
                 .multiProcessorCount = kMultiprocessors,
                 .maxThreadsPerBlock = 1024,
                 .maxThreadsPerMultiProcessor = 2048,
                 .warpSize = warpSize,
                 .totalGlobalMem = kDeviceBytes,
                 .sharedMemPerBlock = kDefaultSharedBytes,
                 .sharedMemPerBlockOptin = shared_limit()};
  std::snprintf(properties->name, sizeof properties->name, "Emulated %ssm_%d", number == 86 ? "GeForce " : "", number);
  return cudaSuccess;
}
