// Some of 64 items, a bit for each. A list of them would be written at places that depend on what the cache has yet
// to deliver, which can hold up the reads that follow.
#pragma once

#include <bit>

#include "core/compiler.h"

namespace pydl::text {

using Chosen = uint64_t;
inline constexpr int kMostChosen = 64;

template <class Body>
PYDL_INLINE void for_chosen(Chosen chosen, const Body& body) {
  for (; chosen; chosen &= chosen - 1) body(std::countr_zero(chosen));
}

}  // namespace pydl::text
