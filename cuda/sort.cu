// Sorting and searching. Tiles of each row are sorted in shared memory by a bitonic network, and then merged in pairs:
// an entry's place is its own rank plus its rank in the other run. A run keeps only its first k entries, so top-k
// has little to merge. An entry carries its position, which breaks ties and makes the order stable.
#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/sort.h"

namespace pydl::cuda {
namespace {

constexpr int kMostTile = 2048, kFewestEntries = 2 * kThreads;  // of a block

// How many of the first `count` positions satisfy `before`, which holds for a prefix of them.
template <class Before>
__device__ __forceinline__ int64_t count_before(int64_t count, Before before) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = (low + count) / 2;
    if (before(middle))
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

template <class T>
struct Entry {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  Key key;
  uint32_t position;

  __device__ __forceinline__ bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// Sorted runs, [rows, count, width]. Run r holds the first k of the `span` elements of a row from r * span.
template <class T>
struct Runs {
  Entry<T>* entries;  // null where one run is the whole row, and goes to the results
  int64_t span, count, width;

  Runs(const Sort& sort, int64_t span, Entry<T>* memory)
      : entries(span < sort.length ? memory : nullptr),
        span(span),
        count(ceil_div(sort.length, span)),
        width(lesser(sort.k, span)) {}

  __device__ __forceinline__ int64_t size(const Sort& sort, int64_t run) const {
    return greater(lesser(width, sort.length - run * span), 0);
  }
  __device__ __forceinline__ Entry<T>* begin(int64_t row, int64_t run) const {
    return entries + (row * count + run) * width;
  }
  __device__ __forceinline__ void put(const Sort& sort, int64_t row, int64_t run, int64_t rank, Entry<T> entry) const {
    if (rank >= size(sort, run)) return;
    if (entries) {
      begin(row, run)[rank] = entry;
      return;
    }
    const int64_t at = row * sort.k + rank;
    store_as(sort.dtype, sort.values, at, load_as<T>(sort.dtype, sort.x, row * sort.length + entry.position));
    sort.indices[at] = entry.position;
  }
};

// A block sorts `size` entries, which are one tile or several short ones.
template <class T>
__global__ void __launch_bounds__(kThreads)
    tile_kernel(const Sort sort, const Runs<T> runs, const WideDivisor by_runs, int size) {
  using Key = typename Entry<T>::Key;
  PYDL_SHARED(entries, Entry<T>[kMostTile]);
  const auto tile = static_cast<int>(runs.span);
  const int64_t first_tile = int64_t{blockIdx.x} * (size / tile);
  for (int i = threadIdx.x; i < size; i += kThreads) {
    int64_t row = first_tile + i / tile;
    const int64_t position = by_runs.peel(row) * tile + i % tile;
    Entry<T> entry{~Key{0}, ~0u};  // padding sorts last
    if (row < sort.rows && position < sort.length) {
      const Key key = formula::sort_key(load_as<T>(sort.dtype, sort.x, row * sort.length + position));
      entry = {sort.descending ? ~key : key, static_cast<uint32_t>(position)};
    }
    entries[i] = entry;
  }
  for (int sorted = 1; sorted < tile; sorted *= 2) {
    for (int gap = sorted; gap > 0; gap /= 2) {
      __syncthreads();  // the pairs of this stage were written by other threads
      for (int pair = threadIdx.x; pair < size / 2; pair += kThreads) {
        // The first stage of a merge mirrors the upper half, so that every comparison is ascending.
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == sorted ? 2 * gap - 1 : gap);
        const Entry<T> a = entries[low], b = entries[high];
        if (b < a) {
          entries[low] = b;
          entries[high] = a;
        }
      }
    }
  }
  __syncthreads();  // likewise
  for (int i = threadIdx.x; i < size; i += kThreads) {
    int64_t row = first_tile + i / tile;
    const int64_t run = by_runs.peel(row);
    if (row < sort.rows) runs.put(sort, row, run, i % tile, entries[i]);
  }
}

template <class T>
struct Merge {
  Sort sort;
  Runs<T> from, to;
  WideDivisor by_width, by_runs;

  __device__ void operator()(int64_t row) const {
    const int64_t rank = by_width.peel(row), run = by_runs.peel(row);
    if (rank >= from.size(sort, run)) return;
    const Entry<T> entry = from.begin(row, run)[rank], *other = from.begin(row, run ^ 1);
    const int64_t passed = count_before(from.size(sort, run ^ 1), [&](int64_t at) { return other[at] < entry; });
    to.put(sort, row, run / 2, rank + passed, entry);
  }
};

template <class T>
void sort_rows(const Context& context, const Sort& sort) {
  const int tile = power_of_two(sort.length, kMostTile), size = static_cast<int>(greater(tile, kFewestEntries));
  int64_t most = 0;
  for (int64_t span = tile; span < sort.length; span *= 2)
    most = greater(most, sort.rows * ceil_div(sort.length, span) * lesser(sort.k, span));
  const Scratch scratch(context, 2 * most * sizeof(Entry<T>));
  Entry<T>*current = scratch.as<Entry<T>>(), *spare = current + most;
  Runs<T> runs(sort, tile, current);
  launch(context, tile_kernel<T>, blocks_for(context, sort.rows * runs.count, size / tile), kThreads, 0, sort, runs,
         WideDivisor(runs.count), size);
  while (runs.entries) {
    std::swap(current, spare);
    const Runs<T> merged(sort, 2 * runs.span, current);
    launch_each(context, sort.rows * runs.count * runs.width,
                Merge<T>{sort, runs, merged, WideDivisor(runs.width), WideDivisor(runs.count)});
    runs = merged;
  }
}

template <class T>
struct Search {
  SearchSorted s;
  WideDivisor by_count;

  __device__ void operator()(int64_t i) const {
    const auto key = formula::sort_key(load_as<T>(s.dtype, s.values, i));
    const int64_t first = by_count.divide(i) * s.length;
    s.out[i] = count_before(s.length, [&](int64_t at) {
      const auto other = formula::sort_key(load_as<T>(s.dtype, s.sorted, first + at));
      return s.right ? other <= key : other < key;
    });
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Sort& sort) {
  PYDL_CHECK(Value, sort.length < int64_t{1} << 32, context.op,
             ": the GPU sorts at most 2^32 - 1 elements at once, got ", sort.length);
  with_carrier(sort.dtype, [&](auto zero) { sort_rows<decltype(zero)>(context, sort); });
}

template <>
void Backend::run(const Context& context, const SearchSorted& s) {
  with_carrier(s.dtype, [&](auto zero) {
    launch_each(context, s.rows * s.count, Search<decltype(zero)>{s, WideDivisor(s.count)});
  });
}

}  // namespace pydl::cuda
