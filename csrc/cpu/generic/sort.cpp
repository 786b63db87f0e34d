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

// Sorts by key, a byte at a time from the lowest. Returns whichever of the two arrays holds the result.
template <class Item>
Item* radix_sort(Item* items, Item* spare, int64_t count) {
  constexpr int kDigits = sizeof(Item) / 2;
  const auto digit = [](Item item, int d) { return static_cast<uint8_t>(item >> (kKeyShift<Item> + 8 * d)); };
  int64_t starts[kDigits][256] = {};
  for (int64_t i = 0; i < count; ++i)
    for (int d = 0; d < kDigits; ++d) ++starts[d][digit(items[i], d)];
  for (int d = 0; d < kDigits; ++d) {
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
  for (int64_t i = 0; i < count; ++i) {
    int64_t rank = 0;
    for (int64_t j = 0; j < count; ++j) rank += items[j] < items[i];
    sorted[rank] = items[i];
  }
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
    const int64_t end = lesser(start + kBlock, length);
    if (bound != ~Item{0} && end - start == kBlock) {
      const T last = x[position_of(bound)];
      if (!(sort.descending ? any_may_beat<true>(x + start, last) : any_may_beat<false>(x + start, last))) continue;
    }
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
void sort_rows(const Context& context, const Sort& sort) {
  constexpr int64_t kShortRow = 48;
  const int64_t length = sort.length, k = sort.k;
  const bool selects = length > kShortRow && k <= length / 32 + 1;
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
      if (selects) {
        items = select_first(sort, x, items, item);
      } else {
        for (int64_t i = 0; i < length; ++i) items[i] = item(i);
        items =
            length > kShortRow ? radix_sort(items, items + length, length) : rank_sort(items, items + length, length);
      }
      for (int64_t i = 0; i < k; ++i) {
        const int64_t index = position_of(items[i]);
        sort.indices[row * k + i] = index;
        static_cast<T*>(sort.values)[row * k + i] = x[index];
      }
    }
  });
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
  const Nanoseconds each = 2 + 3 * static_cast<double>(std::bit_width(static_cast<uint64_t>(search.length)));
  with_type(search.dtype, [&]<class T>(T) {
    parallel_ranges(total, 8, each * static_cast<double>(total), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* row = static_cast<const T*>(search.sorted) + i / search.count * search.length;
        const auto key = formula::sort_key(static_cast<const T*>(search.values)[i]);
        const auto before = [&](T element) {
          return search.right ? formula::sort_key(element) <= key : formula::sort_key(element) < key;
        };
        search.out[i] = std::partition_point(row, row + search.length, before) - row;
      }
    });
  });
}

}  // namespace pydl::cpu::generic
