// Attributes for code that the CPU's instruction-set copies and the GPU share.
#pragma once

#include <cstddef>
#include <cstdint>

// Shared functions are always inlined. Otherwise the linker could keep the AVX-512 copy of one and
// call it from the baseline path.
#ifdef __CUDACC__
#define PYDL_INLINE __host__ __device__ __forceinline__
#else
#define PYDL_INLINE inline __attribute__((always_inline))
#endif

namespace pydl {

using std::int32_t;
using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// The most axes that a tensor can have.
inline constexpr int kMaxDims = 12;

PYDL_INLINE constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
PYDL_INLINE constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
PYDL_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
PYDL_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace pydl
