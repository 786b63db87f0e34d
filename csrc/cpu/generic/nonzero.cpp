// The positions of a mask's true elements, found eight at a time and without a branch on any one of them.
#include <array>
#include <bit>
#include <cstring>

#include "cpu/generic/backend.h"
#include "kernels/index.h"

namespace pydl::cpu::generic {
namespace {

constexpr int64_t kStretch = 1024;

// For each byte, the numbers of its set bits.
constexpr auto kSetBits = [] {
  std::array<std::array<int32_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte)
    for (int bit = 0, found = 0; bit < 8; ++bit)
      if (byte >> bit & 1) table[byte][found++] = bit;
  return table;
}();

// Writes the places of the true ones among `count` <= kStretch bytes, and returns their number.
PYDL_INLINE int64_t find(const uint8_t* mask, int32_t count, int32_t* places) {
  typedef int32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));
  constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F, kOnes = 0x0101010101010101;
  int64_t found = 0;
  int32_t at = 0;
  for (uint64_t bytes; at + 8 <= count; at += 8) {
    std::memcpy(&bytes, mask + at, 8);
    const uint64_t flags = (((bytes & kLow) + kLow) | bytes) >> 7 & kOnes;
    const uint64_t bits = flags * 0x0102040810204080 >> 56;
    *reinterpret_cast<Eight*>(places + found) = *reinterpret_cast<const Eight*>(kSetBits[bits].data()) + at;
    found += flags * kOnes >> 56;
  }
  for (; at < count; ++at) places[found] = at, found += mask[at] != 0;
  return found;
}

// Positions are divided as doubles, which hold them exactly, because no vector instruction divides integers.
PYDL_INLINE void unravel(const Nonzero& nonzero, int64_t start, const int32_t* places, int64_t found, int64_t* out) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  const int64_t ndim = nonzero.ndim;
  double rests[kStretch];
  int64_t coordinates[kStretch];
  for (int64_t i = 0; i < found; ++i) rests[i] = static_cast<double>(start) + places[i];
  for (int64_t d = ndim - 1; d >= 0; --d) {
    const double size = static_cast<double>(nonzero.sizes[d]), inverse = 1 / size;
    for (int64_t i = 0; i < found; ++i) {
      const double quotient = ((rests[i] + 0.5) * inverse - 0.5 + kRounder) - kRounder;
      coordinates[i] = std::bit_cast<int64_t>(rests[i] - quotient * size + kRounder) - std::bit_cast<int64_t>(kRounder);
      rests[i] = quotient;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < found; ++i) out[i * ndim + d] = coordinates[i];
  }
}

}  // namespace

template <>
void Backend::run(const Context&, const Nonzero& nonzero) {
  vectorised([=] {
    int64_t* out = nonzero.out;
    for (int64_t start = 0; start < nonzero.count; start += kStretch) {
      int32_t places[kStretch];
      const int64_t found = find(reinterpret_cast<const uint8_t*>(nonzero.mask) + start,
                                 static_cast<int32_t>(lesser(kStretch, nonzero.count - start)), places);
      if (nonzero.ndim > 1)
        unravel(nonzero, start, places, found, out);
      else
        for (int64_t i = 0; i < found; ++i) out[i] = start + places[i];
      out += found * nonzero.ndim;
    }
  });
}

}  // namespace pydl::cpu::generic
