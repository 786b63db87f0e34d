// What the files of the runtime API share.
#pragma once

#include <cuda_runtime.h>

#include <mutex>
#include <string>

namespace emulator {

// Held throughout each call of the API.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_api();

// Notes this thread's latest error, and returns it.
cudaError_t fail(cudaError_t error, const std::string& message);

extern thread_local int current_device;

using Work = std::function<cudaError_t()>;

// Does `work` now, or records it if the stream is capturing.
cudaError_t submit(cudaStream_t stream, Work work);
int device_of_stream(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);

// Ruins the captures that forbid calls such as cudaMalloc, and fails if there is one.
cudaError_t check_not_capturing(const char* call);

// Copies to and from pinned memory end only when the host waits for them. Each has a number, in order of issue.
uint64_t transfers_issued();
// Ends the transfers below number `end` that `chosen` accepts the stream of.
cudaError_t end_transfers(uint64_t end, const std::function<bool(cudaStream_t)>& chosen);

}  // namespace emulator
