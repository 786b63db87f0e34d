// Sorting and searching. An element becomes one integer, its key above its position, so that any sort is stable.
#include "kernels/sort.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/generic/backend.h"
#include "cpu/generic/extremes.h"

namespace pydl::cpu::generic {
namespace {

template <class Item>
constexpr int kKeyShift = 4 * sizeof(Item);

// Sorts by the lowest `digits` bytes of the key, one at a time. Returns whichever of the two arrays holds the result.
template <class Item>
Item* radix_sort(Item* items, Item* spare, int64_t count, int digits) {
  const auto digit = [](Item item, int d) {
    return static_cast<uint8_t>(static_cast<uint64_t>(item >> kKeyShift<Item>) >> 8 * d);
  };
  int64_t starts[sizeof(Item) / 2][256];
  for (int d = 0; d < digits; ++d) std::fill_n(starts[d], 256, 0);
  for (int64_t i = 0; i < count; ++i)
    for (int d = 0; d < digits; ++d) ++starts[d][digit(items[i], d)];
  for (int d = 0; d < digits; ++d) {
    if (starts[d][digit(items[0], d)] == count) continue;
    int64_t total = 0;
    for (int64_t& start : starts[d]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      spare[starts[d][digit(item, d)]++] = item;
    }
    std::swap(items, spare);
  }
  return items;
}

// Puts each item at its rank. For short rows that beats any sort with branches.
template <class Item>
Item* rank_sort(const Item* items, Item* sorted, int64_t count) {
  vectorised([=] {
    constexpr int kTogether = 8;
    for (int64_t first = 0; first < count; first += kTogether) {
      Item own[kTogether];
      int64_t ranks[kTogether] = {};
      for (int i = 0; i < kTogether; ++i) own[i] = items[lesser(first + i, count - 1)];
      for (int64_t j = 0; j < count; ++j)
#pragma GCC unroll 1  // unrolled first, it would stay scalar
        for (int i = 0; i < kTogether; ++i) ranks[i] += items[j] < own[i];
      for (int i = 0; i < kTogether; ++i) sorted[ranks[i]] = own[i];
    }
  });
  return sorted;
}

template <class Item>
int64_t position_of(Item item) {
  return static_cast<int64_t>(item & ((Item{1} << kKeyShift<Item>)-1));
}

// Leaves the k first of item(0) ... item(length - 1) in order. Only those that beat the k-th so far are kept, and
// they are thinned out whenever there are twice as many.
template <class T, class Item, class Make>
Item* select_first(const Sort& sort, const T* x, Item* kept, const Make& item) {
  const int64_t k = sort.k, length = sort.length;
  Item bound = ~Item{0};
  int64_t count = 0;
  for (int64_t start = 0; start < length; start += kBlock) {
    if (bound != ~Item{0})
      start = vectorised([=, last = x[position_of(bound)], descending = sort.descending]() mutable {
        while (start + kBlock <= length &&
               !(descending ? any_may_beat<true>(x + start, last) : any_may_beat<false>(x + start, last)))
          start += kBlock;
        return start;
      });
    const int64_t end = lesser(start + kBlock, length);
    for (int64_t i = start; i < end; ++i) {
      const Item candidate = item(i);
      kept[count] = candidate;
      count += candidate < bound;
    }
    if (count < 2 * k) continue;
    std::nth_element(kept, kept + k - 1, kept + count);
    bound = kept[k - 1];
    count = k;
  }
  std::nth_element(kept, kept + k - 1, kept + count);
  std::sort(kept, kept + k);
  return kept;
}

template <class T, class Item>
void write_row(const Sort& sort, int64_t row, const Item* items) {
  const T* x = static_cast<const T*>(sort.x) + row * sort.length;
  int64_t* indices = sort.indices + row * sort.k;
  T* values = static_cast<T*>(sort.values) + row * sort.k;
  for (int64_t i = 0, k = sort.k; i < k; ++i) values[i] = x[indices[i] = position_of(items[i])];
}

// How long a row can be for rank_sort to beat radix_sort.
int64_t short_row() { return 32 + vector_bytes; }

// Keys count from the row's smallest, which leaves small integers few digits, and lets them share 64 bits with a
// position.
template <class T, class Item, class Key>
void sort_whole_row(const Sort& sort, int64_t row, Item* scratch, Key flip) {
  const int64_t length = sort.length;
  const T* x = static_cast<const T*>(sort.x) + row * length;
  const auto key = [=](int64_t i) -> Key { return formula::sort_key(x[i]) ^ flip; };
  std::pair<Key, Key> range{0, ~Key{0}};
  if constexpr (std::is_integral_v<T>)
    range = vectorised([=] {
      Key least = ~Key{0}, most = 0;
      for (int64_t i = 0; i < length; ++i) least = std::min(least, key(i)), most = std::max(most, key(i));
      return std::pair(least, most);
    });
  const int digits = static_cast<int>(ceil_div(std::bit_width(static_cast<Key>(range.second - range.first)), 8));
  const auto finish = [&, least = range.first]<class Packed>(Packed* items) {
    vectorised([=] {
      for (int64_t i = 0; i < length; ++i) items[i] = Packed{static_cast<Key>(key(i) - least)} << kKeyShift<Packed> | i;
    });
    const bool ranks = length <= (sizeof(Packed) == 8 ? short_row() : 32);
    write_row<T>(sort, row,
                 ranks ? rank_sort(items, items + length, length) : radix_sort(items, items + length, length, digits));
  };
  if (digits <= 4 && length < int64_t{1} << 32) return finish(reinterpret_cast<uint64_t*>(scratch));
  finish(scratch);
}

template <class T, class Item>
void sort_rows(const Context& context, const Sort& sort) {
  const int64_t length = sort.length, k = sort.k;
  const bool selects = length > 48 && k <= length / 32 + 1;
  const int64_t capacity = round_up(selects ? 2 * k + kBlock : 2 * length, 8);
  const Nanoseconds cost = static_cast<double>(sort.rows * length) * (selects ? 1.5 : 10);
  const int64_t parts = parts_for(sort.rows, cost);
  const int threads = static_cast<int>(lesser(threads_for(cost), parts));
  const Scratch scratch(context, threads * capacity * sizeof(Item));
  using Key = decltype(formula::sort_key(T{}));
  const Key flip = sort.descending ? ~Key{0} : 0;

  parallel_tasks(parts, cost, threads, [&](int64_t part, int worker) {
    for (int64_t row = sort.rows * part / parts; row < sort.rows * (part + 1) / parts; ++row) {
      const T* x = static_cast<const T*>(sort.x) + row * length;
      const auto item = [=](int64_t i) { return Item{formula::sort_key(x[i]) ^ flip} << kKeyShift<Item> | i; };
      Item* items = scratch.as<Item>() + worker * capacity;
      selects ? write_row<T>(sort, row, select_first(sort, x, items, item)) : sort_whole_row<T>(sort, row, items, flip);
    }
  });
}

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

}  // namespace

template <>
void Backend::run(const Context& context, const Sort& sort) {
  with_type(sort.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) < 8)
      if (sort.length < int64_t{1} << 32) return sort_rows<T, uint64_t>(context, sort);
    sort_rows<T, __uint128_t>(context, sort);
  });
}

template <>
void Backend::run(const Context&, const SearchSorted& search) {
  const int64_t total = search.rows * search.count;
  const Nanoseconds each = 1 + static_cast<double>(std::bit_width(static_cast<uint64_t>(search.length)));
  with_type(search.dtype, [&]<class T>(T) {
    parallel_ranges(total, 8, each * static_cast<double>(total), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / search.count; begin < end; begin = ++row * search.count)
        (search.right ? search_row<true, T>
                      : search_row<false, T>)(static_cast<const T*>(search.sorted) + row * search.length, search.length,
                                              static_cast<const T*>(search.values) + begin, search.out + begin,
                                              lesser(end, (row + 1) * search.count) - begin);
    });
  });
}

}  // namespace pydl::cpu::generic
