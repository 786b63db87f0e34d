// The inner loops of copies: one for each way that the rows of a rectangle can lie.
#pragma once

#include "cpu/generic/staging.h"

namespace pydl::cpu::generic {

using Mover = void (*)(const Strided& to, const Strided& from, int64_t width, int64_t height);

// What copies rectangles with these steps, pitches and sides, and elements of `size` bytes, wherever they lie.
Mover mover_for(int64_t size, const Strided& to, const Strided& from, int64_t width, int64_t height);

}  // namespace pydl::cpu::generic
