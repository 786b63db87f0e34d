// Asking for memory before it is needed.
#pragma once

#include "core/compiler.h"

namespace pydl::text {

PYDL_INLINE void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // GCC drops the calls of a function that does nothing but prefetch
}

}  // namespace pydl::text
