// Sorting. Elements become unsigned keys, and everything up to the copying of the results is the same for all types.
// Many short rows are ranked side by side. In a long row, the keys that can have the wanted ranks are picked out, and
// each becomes one integer, its key above its position, so that any sort is stable.
#include "kernels/sort.h"

#include <bit>
#include <span>
#include <utility>

#include "cpu/generic/panels.h"
#include "cpu/generic/select.h"
#include "kernels/statistics.h"

namespace pydl::cpu::generic {
namespace {

constexpr int kTogether = 16;         // short rows that are ranked at once
constexpr int64_t kShortRow = 32;     // the longest that is ranked beside others
constexpr int64_t kMostRanked = 192;  // the most keys that are ever compared each with each

// Gives keys [count] those of the elements from `first` on, and returns their bracket.
template <class Key>
using MakeKeys = Bracket<Key> (*)(const Sort& sort, int64_t first, int64_t count, Key* keys);

template <class T, class Key>
Bracket<Key> make_keys(const Sort& sort, int64_t first, int64_t count, Key* keys) {
  const T* x = static_cast<const T*>(sort.x) + first;
  const Key flip = sort.descending ? ~Key{0} : 0;
  return vectorised([=] {
    Key low = ~Key{0}, high = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Key key = keys[i] = formula::sort_key(x[i]) ^ flip;
      low = std::min(low, key), high = std::max(high, key);
    }
    return Bracket<Key>{low, high, 0, count};
  });
}

// Writes the results of the rows [begin, end), given position(row, rank).
template <class Position>
void write_rows(const Sort& sort, int64_t begin, int64_t end, const Position& position) {
  with_size(item_size(sort.dtype), [&]<class Word>(Word) {
    const int64_t skip = sort.skip, k = sort.k, length = sort.length;
    Word* values = static_cast<Word*>(sort.values) + begin * (k - skip);
    int64_t* indices = sort.indices + begin * (k - skip);
    const Word* x = static_cast<const Word*>(sort.x) + begin * length;
    for (int64_t row = begin; row < end; ++row, x += length)
      for (int64_t rank = skip; rank < k; ++rank) *values++ = x[*indices++ = position(row, rank)];
  });
}

// For at most kTogether rows.
template <class Key>
void sort_short_rows(const Sort& sort, MakeKeys<Key> make, int64_t begin, int64_t end) {
  const int64_t length = sort.length, rows = end - begin;
  Key by_rows[kTogether * kShortRow];
  uint8_t order[kShortRow][kTogether];
  make(sort, begin * length, rows * length, by_rows);
  with_vector<Key>([=, from = +by_rows, order = +order]<class V>(V) {
    using Keys = typename V::Keys;
    for (int64_t first = 0; first < rows; first += V::kWidth) {
      alignas(64) Key keys[kShortRow][V::kWidth];
      for (int row = 0; row < V::kWidth; ++row)
        for (int64_t i = 0, at = lesser(first + row, rows - 1) * length; i < length; ++i) keys[i][row] = from[at + i];
      const Keys* columns = reinterpret_cast<const Keys*>(keys);
      for (int64_t i = 0; i < length; ++i) {
        Keys ranks{};
        for (int64_t j = 0; j < i; ++j) ranks = columns[j] <= columns[i] ? ranks + 1 : ranks;
        for (int64_t j = i + 1; j < length; ++j) ranks = columns[j] < columns[i] ? ranks + 1 : ranks;
        for (int row = 0; row < V::kWidth; ++row) order[ranks[row]][first + row] = static_cast<uint8_t>(i);
      }
    }
  });
  write_rows(sort, begin, end, [&order, begin](int64_t row, int64_t rank) { return order[rank][row - begin]; });
}

template <class Item>
constexpr int kKeyShift = 4 * sizeof(Item);
template <class Item>
using Half = std::conditional_t<sizeof(Item) == 8, uint32_t, uint64_t>;

// Sorts by the lowest `digits` bytes of the key, one at a time; the last one is below `top`. Returns whichever of the
// two arrays holds the result.
template <class Item>
Item* radix_sort(Item* items, Item* spare, int64_t count, int digits, int top) {
  const auto digit = [](Item item, int d) {
    return static_cast<uint8_t>(static_cast<uint64_t>(item >> kKeyShift<Item>) >> 8 * d);
  };
  const auto buckets = [&](int d) { return d == digits - 1 ? top : 256; };
  Half<Item> starts[sizeof(Item) / 2][256];
  for (int d = 0; d < digits; ++d) std::fill_n(starts[d], buckets(d), 0);
  for (int64_t i = 0; i < count; ++i)
    for (int d = 0; d < digits; ++d) ++starts[d][digit(items[i], d)];
  for (int d = 0; d < digits; ++d) {
    if (starts[d][digit(items[0], d)] == static_cast<Half<Item>>(count)) continue;
    Half<Item> total = 0;
    for (int bucket = 0, end = buckets(d); bucket < end; ++bucket) total += std::exchange(starts[d][bucket], total);
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      spare[starts[d][digit(item, d)]++] = item;
    }
    std::swap(items, spare);
  }
  return items;
}

// Puts each item after those with smaller keys. For few items that beats any sort with branches.
template <class Item>
Item* rank_sort(const Item* items, Item* sorted, int64_t count) {
  with_vector<Half<Item>>([=]<class V>(V) {
    using Keys = typename V::Keys;
    Half<Item> keys[kMostRanked + V::kWidth], ranks[kMostRanked + V::kWidth];
    uint16_t ties[kMostRanked];
    for (int64_t i = 0; i < count; ++i) keys[i] = static_cast<Half<Item>>(items[i] >> kKeyShift<Item>), ties[i] = 0;
    std::fill_n(keys + count, V::kWidth, 0);
    for (int64_t first = 0; first < count; first += V::kWidth) {
      const Keys own = *reinterpret_cast<const Keys*>(keys + first);
      Keys below{};
      for (int64_t j = 0; j < count; ++j) below = keys[j] < own ? below + 1 : below;
      *reinterpret_cast<Keys*>(ranks + first) = below;
    }
    for (int64_t i = 0; i < count; ++i) sorted[ranks[i] + ties[ranks[i]]++] = items[i];
  });
  return sorted;
}

// Makes items of the keys in `bracket`, as far as they can be among its first `wanted`, and returns their number.
template <class Item, class Key>
int64_t pick_items(const Key* keys, int64_t length, Bracket<Key> bracket, int64_t wanted, Item* items) {
  return vectorised([=]() mutable {
    const auto item = [=, low = bracket.low](int64_t i) {
      return Item{static_cast<Key>(keys[i] - low)} << kKeyShift<Item> | i;
    };
    if (bracket.count == length) {
      for (int64_t i = 0; i < length; ++i) items[i] = item(i);
      return length;
    }
    int64_t count = 0;
    for (int64_t start = 0; start < length; start += kBlock) {
      const int64_t end = lesser(start + kBlock, length), before = count;
      if (end - start == kBlock && !any_in_block(keys + start, [=](Key key) { return bracket.holds(key); })) continue;
      for (int64_t i = start; i < end; ++i) items[count] = static_cast<uint64_t>(i), count += bracket.holds(keys[i]);
      if (before >= wanted || count < wanted) continue;
      // Later ties with the largest key now come too late.
      if (bracket.low == bracket.high) break;
      --bracket.high;
    }
    for (int64_t i = 0; i < count; ++i) items[i] = item(static_cast<int64_t>(items[i]));
    return count;
  });
}

// `items` has room for twice the row. Keys count from the bracket's lowest, which leaves small integers few digits.
template <class Item, class Key>
void sort_bracket(const Sort& sort, int64_t row, const Key* keys, const Bracket<Key>& bracket, Item* items) {
  const int64_t count = pick_items(keys, sort.length, bracket, sort.k - bracket.below, items);
  const Key range = bracket.high - bracket.low;
  const auto digits = static_cast<int>(ceil_div(std::bit_width(range), 8));
  const int top = digits ? static_cast<int>(range >> 8 * (digits - 1)) + 1 : 0;
  const int64_t compares = 2 * count * count * int64_t{sizeof(Half<Item>)} / vector_bytes;
  const bool ranks = count <= kMostRanked && compares < digits * (4 * count + 256) - 256 + top;
  const Item* sorted =
      ranks ? rank_sort(items, items + count, count) : radix_sort(items, items + count, count, digits, top);
  write_rows(sort, row, row + 1, [sorted, below = bracket.below](int64_t, int64_t rank) {
    return static_cast<int64_t>(static_cast<Half<Item>>(sorted[rank - below]));
  });
}

bool selects(const Sort& sort) { return sort.length > 64 && 2 * (sort.k - sort.skip) <= sort.length; }

// `scratch` has room for four times the row's keys.
template <class Key>
void sort_row(const Sort& sort, MakeKeys<Key> make, int64_t row, Key* scratch) {
  const int64_t length = sort.length, k = sort.k, skip = sort.skip;
  Key* keys = scratch + 3 * length;
  Bracket<Key> bracket = make(sort, row * length, length, keys);
  if (selects(sort) && k <= 64 && 4 * groups_for(k) <= length) {
    bracket.high = std::min(bracket.high, bound_first(keys, length, scratch, k));
    bracket.count = 0;  // unknown
  } else if (selects(sort)) {
    const Bracket<Key> last = narrow(bracket, keys, scratch, k - 1);
    if (skip > 0) bracket = skip >= last.below ? last : narrow(bracket, keys, scratch, skip);
    bracket.high = last.high, bracket.count = 0;
  }
  if constexpr (sizeof(Key) == 8)
    if ((bracket.high - bracket.low) >> 32 || length >> 32)
      return sort_bracket(sort, row, keys, bracket, reinterpret_cast<__uint128_t*>(scratch));
  sort_bracket(sort, row, keys, bracket, reinterpret_cast<uint64_t*>(scratch));
}

template <class Key>
void sort_rows(const Context& context, const Sort& sort, MakeKeys<Key> make) {
  const int64_t rows = sort.rows, length = sort.length;
  const auto elements = static_cast<double>(rows * length);
  if (length <= kShortRow && rows >= 4)
    return parallel_ranges(rows, kTogether, 2 * elements, [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += kTogether) sort_short_rows(sort, make, begin, lesser(begin + kTogether, end));
    });
  const Nanoseconds cost =
      elements * (!selects(sort) ? 5 : 0.5) + static_cast<double>(rows * (sort.k - sort.skip + 20) * 5);
  const int64_t parts = parts_for(rows, cost), capacity = round_up(4 * length, 16);
  const int threads = static_cast<int>(lesser(threads_for(cost), parts));
  const Scratch scratch(context, threads * capacity * sizeof(Key));
  parallel_tasks(parts, cost, threads, [&](int64_t part, int worker) {
    for (int64_t row = rows * part / parts, end = rows * (part + 1) / parts; row < end; ++row)
      sort_row(sort, make, row, scratch.as<Key>() + worker * capacity);
  });
}

// The end of the first of the longest runs.
template <class T>
int64_t longest_run(const T* sorted, int64_t length) {
  int64_t end = 0;
  for (int64_t i = 1, run = 0, longest = 0; i < length; ++i) {
    run = (run + 1) & -int64_t{sorted[i] == sorted[i - 1]};
    end ^= (i ^ end) & -int64_t{run > longest};
    longest = greater(longest, run);
  }
  return end;
}

// Integers from a narrow range, such as votes for classes, are counted and not sorted. Returns false for others.
template <class T>
bool count_modes(const Mode& job) {
  constexpr uint64_t kBins = 1024;
  const T* all = static_cast<const T*>(job.x);
  const int64_t length = job.length, count = job.rows * length;
  const auto range = vectorised([=] {
    T low = all[0], high = low;
    for (const T value : std::span(all, count)) low = std::min(low, value), high = std::max(high, value);
    return std::pair<uint64_t, uint64_t>(low, high);
  });
  if (range.second - range.first >= kBins) return false;
  parallel_ranges(job.rows, 1, static_cast<double>(2 * count + 10 * job.rows), [&](int64_t begin, int64_t end) {
    // Smaller values have higher bins, so the largest score is that of the mode.
    const auto bin = [high = range.second](T value) { return high - static_cast<uint64_t>(value); };
    uint64_t scores[kBins];
    for (int64_t row = begin; row < end; ++row) {
      const T* x = all + row * length;
      uint64_t best = 0;
      for (int64_t i = 0; i < length; ++i) scores[bin(x[i])] = bin(x[i]);
      for (int64_t i = 0; i < length; ++i) best = std::max(best, scores[bin(x[i])] += kBins);
      int64_t last = length - 1;
      while (bin(x[last]) != best % kBins) --last;
      static_cast<T*>(job.values)[row] = x[last], job.indices[row] = last;
    }
  });
  return true;
}

}  // namespace

template <>
void Backend::run(const Context& context, const Sort& sort) {
  with_number(sort.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) < 8)
      if (sort.length < int64_t{1} << 32) return sort_rows<uint32_t>(context, sort, make_keys<T, uint32_t>);
    sort_rows<uint64_t>(context, sort, make_keys<T, uint64_t>);
  });
}

template <>
void Backend::run(const Context& context, const Median& job) {
  const int64_t length = job.length, middle = (length - 1) / 2;
  run(context, Sort{false, job.dtype, job.x, job.values, job.indices, job.rows, length, middle + 1, middle});
  with_number(job.dtype, [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T>)
      vectorised([=, x = static_cast<const T*>(job.x), count = job.rows * length] {
        const auto is_nan = [](T value) { return value != value; };
        // From the end, so that a row's first NaN is written last.
        for (int64_t end = count; end > 0; end -= kBlock) {
          if (end >= kBlock && !any_in_block(x + end - kBlock, is_nan)) continue;
          for (int64_t i = end - 1; i >= greater(end - kBlock, 0); --i)
            if (is_nan(x[i])) static_cast<T*>(job.values)[i / length] = x[i], job.indices[i / length] = i % length;
        }
      });
  });
}

template <>
void Backend::run(const Context& context, const Mode& job) {
  const int64_t length = job.length, count = job.rows * length;
  with_number(job.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>)
      if (count_modes<T>(job)) return;
    const Scratch values(context, count * sizeof(T)), indices(context, count * sizeof(int64_t));
    run(context, Sort{false, job.dtype, job.x, values.as<T>(), indices.as<int64_t>(), job.rows, length, length});
    parallel_ranges(job.rows, 1, static_cast<double>(count), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = row * length + longest_run(values.as<T>() + row * length, length);
        static_cast<T*>(job.values)[row] = values.as<T>()[at], job.indices[row] = indices.as<int64_t>()[at];
      }
    });
  });
}

}  // namespace pydl::cpu::generic
