// Prefetching for stores.
#pragma once

#include "cpu/backend.h"

namespace pydl::cpu::PYDL_COPY {

// Also takes the line away from other cores. Every processor with AVX2 accepts the instruction, but the compiler
// does not know that, and would emit a prefetch for reading.
PYDL_INLINE void prefetch_for_writing(const real* place) {
#if defined(__AVX2__)
  asm volatile("prefetchw %0" : : "m"(*place));
#else
  __builtin_prefetch(place, 1);
#endif
}

}  // namespace pydl::cpu::PYDL_COPY
