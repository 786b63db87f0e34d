// The caching allocator of host memory. A training step asks for the same sizes again and again, and fresh
// pages from the system cost a fault each, so freed blocks are kept, up to a bound.
#pragma once

#include "core/compiler.h"

namespace pydl {

// Aligned to 64 bytes; safe to call from any thread.
void* host_allocate(size_t bytes);
void host_release(void* data, size_t bytes) noexcept;

struct HostMemory {
  size_t live, cached, peak;
};
HostMemory host_memory();

// Returns the cached blocks to the system.
void empty_host_cache();

}  // namespace pydl
