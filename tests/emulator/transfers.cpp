// The runtime API: allocations and copies.
#include <cstring>
#include <list>
#include <vector>

#include "memory.h"
#include "streams.h"

namespace emulator {
namespace {

// A copy to or from pinned memory that the host has not waited for.
struct Transfer {
  uint64_t number;
  cudaStream_t stream;
  char* pinned;
  std::vector<char> data;
  bool to_host;
};

auto& transfers = *new std::list<Transfer>;
uint64_t issued;

cudaError_t check_range(const void* data, size_t bytes) {
  if (device_of(data) < 0 || in_bounds(data, bytes)) return cudaSuccess;
  return fail(cudaErrorInvalidValue, "a copy or fill of device memory is out of bounds");
}

// Lets a copy see the earlier ones that share its pinned memory: their order is the stream's business.
cudaError_t end_overlapping(const void* data, size_t bytes, bool writes) {
  const char* start = static_cast<const char*>(data);
  uint64_t end = 0;
  for (const Transfer& other : transfers)
    if ((writes || other.to_host) && other.pinned < start + bytes && start < other.pinned + other.data.size())
      end = other.number + 1;
  return end_transfers(end, [](cudaStream_t) { return true; });
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  if (const cudaError_t error = check_range(to, bytes)) return error;
  if (const cudaError_t error = check_range(from, bytes)) return error;
  if (const cudaError_t error = end_overlapping(to, bytes, true)) return error;
  if (const cudaError_t error = end_overlapping(from, bytes, false)) return error;
  open_device_memory(to, bytes);
  open_device_memory(from, bytes);
  const char* source = static_cast<const char*>(from);
  const bool to_host = is_pinned(to, bytes);
  if (to_host || is_pinned(from, bytes)) {
    char* pinned = to_host ? static_cast<char*>(to) : const_cast<char*>(source);
    transfers.push_back({issued++, stream, pinned, {source, source + bytes}, to_host});
  }
  if (!to_host) std::memmove(to, from, bytes);
  close_device_memory();
  return cudaSuccess;
}

void fill(void* data, int value, size_t bytes) {
  open_device_memory(data, bytes);
  std::memset(data, value, bytes);
  close_device_memory();
}

cudaError_t allocated(void* block, void** data) {
  *data = block;
  return block ? cudaSuccess : fail(cudaErrorMemoryAllocation, "out of memory");
}

// Freeing waits for the device.
cudaError_t free_with(bool (*release)(void*), void* data, const char* call) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_not_capturing(call)) return error;
  if (const cudaError_t error = end_transfers(issued, [](cudaStream_t) { return true; })) return error;
  return !data || release(data) ? cudaSuccess : fail(cudaErrorInvalidValue, call + std::string(" of a bad pointer"));
}

}  // namespace

uint64_t transfers_issued() { return issued; }

cudaError_t end_transfers(uint64_t end, const std::function<bool(cudaStream_t)>& chosen) {
  bool changed = false;
  transfers.remove_if([&](const Transfer& transfer) {
    if (transfer.number >= end || !chosen(transfer.stream)) return false;
    if (transfer.to_host)
      std::memcpy(transfer.pinned, transfer.data.data(), transfer.data.size());
    else
      changed |= std::memcmp(transfer.pinned, transfer.data.data(), transfer.data.size()) != 0;
    return true;
  });
  return changed ? fail(cudaErrorIllegalState, "pinned memory changed while a copy was reading it") : cudaSuccess;
}

void mark_fresh(void* block, size_t bytes, size_t capacity, cudaStream_t stream) {
  const auto lock = lock_api();
  const Work mark = [=] {
    set_bounds(block, bytes, capacity);
    fill(block, kFreshByte, bytes);
    return cudaSuccess;
  };
  // A graph reuses its blocks for tensors of several sizes, so it marks them again in each replay.
  if (!is_capturing(stream) || submit(stream, mark) != cudaSuccess) mark();
  set_bounds(block, bytes, capacity);
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_not_capturing("cudaMalloc")) return error;
  return allocated(allocate_device(current_device, bytes), data);
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_not_capturing("cudaHostAlloc")) return error;
  return allocated(allocate_pinned(bytes), data);
}

cudaError_t cudaFree(void* data) { return free_with(free_device, data, "cudaFree"); }
cudaError_t cudaFreeHost(void* data) { return free_with(free_pinned, data, "cudaFreeHost"); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = lock_api();
  *total = kDeviceBytes;
  *free = kDeviceBytes - device_bytes_used(current_device);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const auto lock = lock_api();
  const int device = device_of(data);
  const cudaMemoryType host = is_pinned(data, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  *attributes = {device >= 0 ? cudaMemoryTypeDevice : host, device};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = lock_api();
  if (!bytes) return cudaSuccess;
  const bool to_device = device_of(to) >= 0, from_device = device_of(from) >= 0;
  if (kind != cudaMemcpyDefault && kind != 2 * from_device + to_device)
    return fail(cudaErrorInvalidValue, "a copy's direction does not match its pointers");
  const bool to_pageable = !to_device && !is_pinned(to, bytes);
  if (is_capturing(stream) && (to_pageable || (!from_device && !is_pinned(from, bytes))))
    return fail(cudaErrorStreamCaptureUnsupported, "a captured copy would keep a pointer to pageable memory");
  if (const cudaError_t error = submit(stream, [=] { return copy(to, from, bytes, stream); })) return error;
  return to_pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, nullptr)) return error;
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  const auto lock = lock_api();
  if (!bytes) return cudaSuccess;
  if (device_of(data) < 0) return fail(cudaErrorInvalidValue, "cudaMemset of host memory");
  return submit(stream, [=] {
    if (const cudaError_t error = check_range(data, bytes)) return error;
    fill(data, value, bytes);
    return cudaSuccess;
  });
}
