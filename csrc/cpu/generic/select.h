// Bounding the keys that have given ranks, so that only those between the bounds need sorting.
#pragma once

#include <algorithm>

#include "cpu/generic/backend.h"

namespace pydl::cpu::generic {

template <class Key, int kBytes>
struct KeyVector {
  static constexpr int kWidth = kBytes / sizeof(Key);
  typedef Key Keys __attribute__((vector_size(kBytes), aligned(sizeof(Key)), may_alias));
};

// Calls `body` with the KeyVector that fills a register. Arrays of totals would be left in memory, or stay scalar.
template <class Key, class Body>
void with_vector(const Body& body) {
#if defined(__x86_64__)
  if (vector_bytes == 64) return with_avx512(body, KeyVector<Key, 64>{});
  if (vector_bytes == 32) return with_avx2(body, KeyVector<Key, 32>{});
#endif
  body(KeyVector<Key, 16>{});
}

// `count` keys of a row lie from `low` to `high`, and `below` of them are smaller.
template <class Key>
struct Bracket {
  Key low, high;
  int64_t below, count;

  bool holds(Key key) const { return static_cast<Key>(key - low) <= static_cast<Key>(high - low); }
};

// Narrows the bracket of all `keys` to one with few keys, or equal ones, among them that of `rank`. It splits at random
// keys, as quickselect does. But counting vectorises and moving does not, so the keys that remain are moved, to `work`,
// only once they are a small share.
template <class Key>
Bracket<Key> narrow(Bracket<Key> bracket, const Key* keys, Key* work, int64_t rank) {
  constexpr int64_t kFew = 16, kShare = 8, kUnlucky = 96;
  uint64_t random = 0;
  for (int64_t held = bracket.count, round = 0; bracket.count > kFew && bracket.low < bracket.high; ++round) {
    if (bracket.count * kShare <= held) {
      for (int64_t i = 0, kept = 0; i < held; ++i) {
        const Key key = work[kept] = keys[i];
        kept += bracket.holds(key);
      }
      keys = work, held = bracket.count;
    }
    Key pivot = bracket.low + (bracket.high - bracket.low) / 2;
    if (round < kUnlucky) do {
        random = random * 6364136223846793005u + 1442695040888963407u;
        pivot = keys[static_cast<__uint128_t>(random) * static_cast<uint64_t>(held) >> 64];
      } while (!bracket.holds(pivot));
    const Bracket<Key> lower{bracket.low, std::min<Key>(pivot, bracket.high - 1)};
    const auto count = static_cast<int64_t>(vectorised([=] {
      Key inside = 0;
      for (int64_t i = 0; i < held; ++i) inside += lower.holds(keys[i]);
      return inside;
    }));
    if (rank < bracket.below + count)
      bracket.high = lower.high, bracket.count = count;
    else
      bracket.low = lower.high + 1, bracket.below += count, bracket.count -= count;
  }
  return bracket;
}

// How many interleaved groups bound_first deals the keys into.
inline int64_t groups_for(int64_t k) { return round_up(2 * k, 16); }

// A key that is no smaller than the k-th, and seldom much larger: the k-th of the groups' smallest keys.
// `work` has room for twice the groups.
template <class Key>
Key bound_first(const Key* keys, int64_t length, Key* work, int64_t k) {
  const int64_t groups = groups_for(k);
  with_vector<Key>([=]<class V>(V) {
    using Keys = typename V::Keys;
    for (int64_t first = 0; first < groups; first += V::kWidth) {
      Keys least = ~Keys{};
      for (int64_t at = first; at + V::kWidth <= length; at += groups) {
        const Keys some = *reinterpret_cast<const Keys*>(keys + at);
        least = some < least ? some : least;
      }
      *reinterpret_cast<Keys*>(work + first) = least;
    }
  });
  if (groups > 64) return narrow<Key>({0, ~Key{0}, 0, groups}, work, work + groups, k - 1).high;
  // Among few, it is the largest that has fewer than k below it.
  return vectorised([=] {
    Key bound = 0;
    for (int64_t i = 0; i < groups; ++i) {
      Key rank = 0;
      for (int64_t j = 0; j < groups; ++j) rank += work[j] < work[i];
      bound = std::max<Key>(bound, work[i] & -Key{rank < static_cast<Key>(k)});
    }
    return bound;
  });
}

}  // namespace pydl::cpu::generic
