// What the files of the runtime share.
#pragma once

#include "core/error.h"
#include "cuda/device.cuh"
#include "cuda/runtime/runtime.h"

namespace pydl::cuda {

inline constexpr int kMaxDevices = 64;

// Checks the result of waiting for the device, which is where an error of an earlier kernel comes out.
void check_queue(cudaError_t status);

// Checks that `device` exists, and replaces -1 by the current one.
int resolve_device(int device);
// Points the driver at `device`.
void activate(int device);
Context make_context(const char* op, int device);
// Raises and clears the fault that a kernel of `device` has recorded, if there is one.
void raise_recorded_fault(int device);

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

void* allocate_block(int device, size_t bytes);
void release_block(int device, void* data) noexcept;

// A pool keeps its memory while a graph holds it.
void hold_pool(int device, PoolId pool);
void drop_pool(int device, PoolId pool) noexcept;
// Waits for the device, if the pool has arrival counters.
void free_counters(int device, PoolId pool);
// The pool of the graph that this thread is capturing, or 0.
PoolId capture_pool();
// Whether any thread is capturing. Memory cannot go back to the driver then: that waits for the device.
bool any_capture();
// Raises if this thread is capturing: `action` involves the host, so a replay could not repeat it.
void refuse_in_capture(const char* action);

void transfer_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes);

}  // namespace pydl::cuda
