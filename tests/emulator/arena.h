// The address range that holds the shared memory of all resident blocks and then the memory of all devices.
#pragma once

#include "grid.h"
#include "memory.h"

namespace emulator {

inline constexpr size_t kSharedArenaBytes = kResidentBlocks * kSharedSlotBytes;
inline constexpr size_t kArenaBytes = 2 * kDevices * kDeviceBytes;  // with room for gaps
inline constexpr size_t kPageBytes = 64 << 10;                      // a multiple of the system's
inline constexpr size_t kGranuleBytes = 16;

struct Page {
  signed char owner;  // the device plus one; 0 if free
  bool open;
};

struct Arena {
  char* base;
  uint8_t* bounds;  // how many of each granule's first bytes are in bounds
  Page* pages;

  // At least kArenaBytes for an address outside.
  size_t offset(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
  }
};

extern const Arena arena;

// Zeros that take up memory only once they are touched.
void* reserve(size_t bytes);

}  // namespace emulator
