// Device, shared and pinned memory, and the checks on every access to them.
#pragma once

#include <cstddef>

namespace emulator {

inline constexpr int kFreshByte = 0xff;  // NaN as a float, -1 as an integer
inline constexpr size_t kDeviceBytes = size_t{2} << 30;
inline constexpr size_t kSharedSlotBytes = 256 << 10;

// Null if the device is full. Host code that touches the block crashes.
void* allocate_device(int device, size_t bytes);
bool free_device(void* block);
size_t device_bytes_used(int device);
// -1 for an address that is not in a device's memory.
int device_of(const void* address);

void* allocate_pinned(size_t bytes);
bool free_pinned(void* block);
bool is_pinned(const void* address, size_t bytes);

// The shared memory of one resident block.
char* shared_memory(int slot);
bool is_shared(const void* address);

// With a guard page below it.
char* map_stack(size_t bytes);

// Puts the first `bytes` of a 16-byte-aligned block in bounds, and the rest of its `capacity` out.
void set_bounds(void* block, size_t bytes, size_t capacity);
bool in_bounds(const void* address, size_t bytes);

// Makes a range usable by the host until the next close. Does nothing to host memory.
void open_device_memory(const void* address, size_t bytes);
void close_device_memory();

enum class Access { Read, Write, AtomicRead, AtomicWrite, BeginCopy };

// Rejects the current thread's access if it is out of bounds or races. `code` is where it was made.
void check_access(const void* address, size_t bytes, Access access, const void* code);
void forget_accesses(const void* address, size_t bytes);

}  // namespace emulator
