// The CPU kernels that are told their types. They are compiled once, but for the loops of vectorised.h.
#pragma once

#include "core/device.h"
#include "cpu/exports.h"
#include "cpu/generic/vectorised.h"
#include "cpu/walk.h"

namespace pydl::cpu::generic {

struct Backend {
  template <class Contract>
  static void run(const Context& context, const Contract& contract);
};

// The active copy's transposition of 4-byte elements.
void transpose_words(const Tile& tile);

// Calls `f` with a zero of an unsigned type of `size` bytes, for kernels that only move bits.
template <class F>
void with_size(int64_t size, const F& f) {
  size == 1 ? f(uint8_t{}) : size == 4 ? f(uint32_t{}) : f(uint64_t{});
}

}  // namespace pydl::cpu::generic
