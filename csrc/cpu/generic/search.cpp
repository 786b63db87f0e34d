// Searching sorted rows.
#include <algorithm>
#include <bit>

#include "cpu/generic/panels.h"
#include "kernels/sort.h"

namespace pydl::cpu::generic {
namespace {

// Several bisections go in step and without branches, so that their loads overlap.
template <bool kRight, class T>
void search_row(const T* sorted, int64_t length, const T* values, int64_t* out, int64_t count) {
  constexpr int kTogether = 8;
  for (int64_t start = 0; start < count; start += kTogether) {
    T own[kTogether];
    int64_t at[kTogether] = {};
    for (int i = 0; i < kTogether; ++i) own[i] = values[lesser(start + i, count - 1)];
    for (int64_t left = length; left > 0; left /= 2)
      for (int i = 0; i < kTogether; ++i) {
        const T element = sorted[at[i] + (left - 1) / 2];
        at[i] += (left - left / 2) & -int64_t{kRight ? element <= own[i] : element < own[i]};
      }
    for (int i = 0; i < lesser(kTogether, count - start); ++i) {
      // A NaN compares with nothing, but sorts above every number.
      if (own[i] != own[i]) [[unlikely]]
        at[i] = std::partition_point(sorted, sorted + length, [](T element) { return kRight || element == element; }) -
                sorted;
      out[start + i] = at[i];
    }
  }
}

// In a short row, comparing a block of values with every element is quicker. Returns how many values it has placed.
template <class T>
int64_t count_in_row(bool right, const T* sorted, int64_t length, const T* values, int64_t* out, int64_t count) {
  if (sizeof(T) != 4 || length > vector_bytes || count < kBlock) return 0;
  if constexpr (sizeof(T) == 4)
    vectorised([=] {
      decltype(formula::sort_key(T{})) keys[kBlock], ranks[kBlock];
      for (int64_t start = 0; start + kBlock <= count; start += kBlock) {
        for (int i = 0; i < kBlock; ++i) keys[i] = formula::sort_key(values[start + i]), ranks[i] = 0;
        for (int64_t j = 0; j < length; ++j) {
          const auto key = formula::sort_key(sorted[j]);
#pragma GCC unroll 1  // unrolled first, it would stay scalar
          for (int i = 0; i < kBlock; ++i) ranks[i] += right ? key <= keys[i] : key < keys[i];
        }
        std::copy_n(ranks, kBlock, out + start);
      }
    });
  return count / kBlock * kBlock;
}

}  // namespace

template <>
void Backend::run(const Context&, const SearchSorted& search) {
  const int64_t total = search.rows * search.count, length = search.length;
  const Nanoseconds each = 1 + static_cast<double>(std::bit_width(static_cast<uint64_t>(length)));
  with_number(search.dtype, [&]<class T>(T) {
    const T* values = static_cast<const T*>(search.values);
    parallel_ranges(total, kBlock, each * static_cast<double>(total), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / search.count; begin < end; begin = ++row * search.count) {
        const T* sorted = static_cast<const T*>(search.sorted) + row * length;
        const int64_t last = lesser(end, (row + 1) * search.count);
        begin += count_in_row(search.right, sorted, length, values + begin, search.out + begin, last - begin);
        (search.right ? search_row<true, T> : search_row<false, T>)(sorted, length, values + begin, search.out + begin,
                                                                    last - begin);
      }
    });
  });
}

}  // namespace pydl::cpu::generic
