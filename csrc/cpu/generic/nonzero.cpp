// The positions of a mask's true elements, found eight at a time and without a branch on any one of them.
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include "cpu/generic/backend.h"
#include "kernels/index.h"

namespace pydl::cpu::generic {
namespace {

constexpr int64_t kStretch = 1024;

// For each byte, the numbers of its set bits.
constexpr auto kSetBits = [] {
  std::array<std::array<int16_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte)
    for (int bit = 0, found = 0; bit < 8; ++bit)
      if (byte >> bit & 1) table[byte][found++] = bit;
  return table;
}();

// Writes the places of the true ones among `count` <= kStretch bytes, and returns their number.
PYDL_INLINE int64_t find(const uint8_t* mask, int64_t count, int16_t* places) {
  typedef int16_t Eight __attribute__((vector_size(16), aligned(2), may_alias));
  constexpr uint64_t kLow = 0x7F7F7F7F7F7F7F7F, kOnes = 0x0101010101010101;
  int64_t found = 0;
  int64_t at = 0;
  for (uint64_t bytes; at + 8 <= count; at += 8) {
    std::memcpy(&bytes, mask + at, 8);
    const uint64_t flags = (((bytes & kLow) + kLow) | bytes) >> 7 & kOnes;
    const uint64_t bits = flags * 0x0102040810204080 >> 56;
    *reinterpret_cast<Eight*>(places + found) =
        *reinterpret_cast<const Eight*>(kSetBits[bits].data()) + static_cast<int16_t>(at);
    found += flags * kOnes >> 56;
  }
  for (; at < count; ++at) places[found] = static_cast<int16_t>(at), found += mask[at] != 0;
  return found;
}

// Positions are divided as doubles, which hold them exactly, because no vector instruction divides integers.
// kAxes is the number of axes, or 0 for any.
template <int kAxes>
PYDL_INLINE void unravel(const Nonzero& nonzero, int64_t start, const int16_t* places, int64_t found, int64_t* out) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  const auto integer = [=](double x) {
    return std::bit_cast<int64_t>(x + kRounder) - std::bit_cast<int64_t>(kRounder);
  };
  const int ndim = kAxes ? kAxes : nonzero.ndim;
  double sizes[kMaxDims], inverses[kMaxDims];
  for (int d = 1; d < ndim; ++d) inverses[d] = 1 / (sizes[d] = static_cast<double>(nonzero.sizes[d]));
  for (int64_t i = 0; i < found; ++i) {
    double rest = static_cast<double>(start) + places[i];
    for (int d = ndim - 1; d > 0; --d) {
      const double quotient = ((rest + 0.5) * inverses[d] - 0.5 + kRounder) - kRounder;
      out[i * ndim + d] = integer(rest - quotient * sizes[d]);
      rest = quotient;
    }
    out[i * ndim] = kAxes == 1 ? start + places[i] : integer(rest);
  }
}

void write_positions(const Nonzero& nonzero, int64_t begin, int64_t end, int64_t* out) {
  for (int64_t start = begin; start < end; start += kStretch) {
    int16_t places[kStretch];
    const int64_t found =
        find(reinterpret_cast<const uint8_t*>(nonzero.mask) + start, lesser(kStretch, end - start), places);
    switch (nonzero.ndim) {
      case 1: unravel<1>(nonzero, start, places, found, out); break;
      case 2: unravel<2>(nonzero, start, places, found, out); break;
      case 3: unravel<3>(nonzero, start, places, found, out); break;
      case 4: unravel<4>(nonzero, start, places, found, out); break;
      default: unravel<0>(nonzero, start, places, found, out);
    }
    out += found * nonzero.ndim;
  }
}

int64_t count_true(const uint8_t* mask, int64_t begin, int64_t end) {
  int64_t count = 0;
  for (int64_t start = begin; start < end; start += kStretch) {
    uint16_t some = 0;
    for (int64_t i = start; i < lesser(start + kStretch, end); ++i) some += mask[i] != 0;
    count += some;
  }
  return count;
}

}  // namespace

template <>
void Backend::run(const Context&, const Nonzero& nonzero) {
  constexpr int64_t kMostParts = 256;
  const Nanoseconds cost = static_cast<double>(nonzero.count) * (0.1 + 0.15 * nonzero.ndim);
  const int64_t parts = lesser(parts_for(nonzero.count, cost), kMostParts);
  const auto border = [&](int64_t part) { return nonzero.count * part / parts; };
  int64_t before[kMostParts];
  before[0] = 0;
  const Nanoseconds counting = 0.02 * static_cast<double>(border(parts - 1));
  parallel_tasks(parts - 1, counting, threads_for(counting), [&](int64_t part, int) {
    before[part + 1] = vectorised([](auto... range) { return count_true(range...); },
                                  reinterpret_cast<const uint8_t*>(nonzero.mask), border(part), border(part + 1));
  });
  std::partial_sum(before, before + parts, before);
  parallel_tasks(parts, cost, threads_for(cost), [&](int64_t part, int) {
    vectorised([](auto... range) { write_positions(range...); }, nonzero, border(part), border(part + 1),
               nonzero.out + before[part] * nonzero.ndim);
  });
}

}  // namespace pydl::cpu::generic
