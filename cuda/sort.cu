// Sorting and searching. Each row is cut into tiles, which blocks sort in shared memory, and the runs are merged in
// pairs. Every merge is cut into equal pieces of its output, which a search along the diagonal finds in the inputs.
// A run keeps only its first k entries, so top-k has little to merge, and for a small k tiles are only sifted.
// An entry carries its position, which breaks ties and makes the order stable.
#include "cuda/divisor.cuh"
#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/sort.h"

namespace pydl::cuda {
namespace {

constexpr int kItems = 8, kTile = kItems * kThreads;           // entries of a thread and of a block
constexpr int kSifted = 32, kSiftedTile = kSifted * kThreads;  // likewise, for a k of at most kMostSifted
constexpr int kMostSifted = kTile / kSifted;

// How many of the first `count` positions satisfy `before`, which holds for a prefix of them.
template <class Index, class Before>
__device__ __forceinline__ Index count_before(Index count, Before before) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) / 2;
    if (before(middle))
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

// The same by a whole warp, in a fifth of the steps.
template <class Before>
__device__ __forceinline__ int64_t count_before_together(int64_t count, Before before) {
  int64_t low = 0;
  while (low < count) {
    const int64_t step = ceil_div(count - low, kWarpSize), probe = low + (threadIdx.x % kWarpSize + 1) * step - 1;
    low += step * __popc(__ballot_sync(kFullWarp, probe < count && before(probe)));
    count = lesser(count, low + step - 1);
  }
  return low;
}

template <class T>
struct alignas(8) Entry {
  using Key = decltype(formula::sort_key(T{}));
  Key key;
  uint32_t position;

  __device__ __forceinline__ static Entry padding() { return {~Key{0}, ~0u}; }  // sorts last
  __device__ __forceinline__ static Entry of(const Sort& sort, T value, int64_t position) {
    const Key key = formula::sort_key(value);
    return {sort.descending ? ~key : key, static_cast<uint32_t>(position)};
  }
  __device__ __forceinline__ bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4)
      return (uint64_t{key} << 32 | position) < (uint64_t{other.key} << 32 | other.position);
    else
      return key < other.key || (key == other.key && position < other.position);
  }
};

// A block's entries in shared memory. The gaps spread the threads' own entries over the banks.
template <class T>
struct Tile {
  Entry<T> slots[kTile + kThreads];

  __device__ __forceinline__ Entry<T>& operator[](int i) { return slots[i + (i >> 3)]; }

  // `items` = the merge of [a, b) and [b, end), from its entry `first` on.
  __device__ __forceinline__ void merge(int a, int b, int end, int first, Entry<T> (&items)[kItems]) {
    Tile& tile = *this;
    const int least = max(first - (end - b), 0);
    const int taken = least + count_before(min(first, b - a) - least, [&](int i) {
                        return tile[a + least + i] < tile[b + first - least - i - 1];
                      });
    int i = a + taken, j = b + first - taken;
    Entry<T> left = i < b ? tile[i] : Entry<T>::padding(), right = j < end ? tile[j] : Entry<T>::padding();
#pragma unroll
    for (Entry<T>& item : items) {
      const bool from_left = left < right;
      item = from_left ? left : right;
      const int next = from_left ? ++i : ++j;
      const Entry<T> entry = next < (from_left ? b : end) ? tile[next] : Entry<T>::padding();
      left = from_left ? entry : left;
      right = from_left ? right : entry;
    }
  }

  // Replaces the entries by the items of all the threads.
  __device__ __forceinline__ void replace(const Entry<T> (&items)[kItems]) {
    __syncthreads();  // the old ones have been read
#pragma unroll
    for (int i = 0; i < kItems; ++i) (*this)[kItems * threadIdx.x + i] = items[i];
    __syncthreads();  // the new ones can be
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
    if (rank < sort.skip) return;
    const int64_t at = row * (sort.k - sort.skip) + rank - sort.skip;
    store_as(sort.dtype, sort.values, at, load_carried<T>(sort.dtype, sort.x, row * sort.length + entry.position));
    sort.indices[at] = entry.position;
  }
};

template <class T>
struct Pass {
  Sort sort;
  Runs<T> from, to;
  WideDivisor by_runs, by_pieces;  // of `to`, and of each of those
};

// A block sorts one tile, or several short ones.
template <class T>
__global__ void __launch_bounds__(kThreads, 2) tile_kernel(const __grid_constant__ Awaited<Pass<T>> given) {
  const Pass<T>& pass = given.get();
  const Sort& sort = pass.sort;
  PYDL_SHARED(tile, Tile<T>);
  const int span = static_cast<int>(pass.to.span), shift = __ffs(span) - 1;
  const auto each_place = [&](auto f) {
#pragma unroll
    for (int step = 0; step < kItems; ++step) {
      const int i = step * kThreads + threadIdx.x;
      int64_t row = (int64_t{blockIdx.x} * kTile + i) >> shift;
      const int64_t run = pass.by_runs.peel(row);
      f(i, row, run, i & (span - 1));
    }
  };
  each_place([&](int i, int64_t row, int64_t run, int rank) {
    const int64_t position = run * span + rank;
    tile[i] = row < sort.rows && position < sort.length
                  ? Entry<T>::of(sort, load_carried<T>(sort.dtype, sort.x, row * sort.length + position), position)
                  : Entry<T>::padding();
  });
  __syncthreads();  // each thread takes neighbours that others have read in
  Entry<T> items[kItems];
  const int first = kItems * threadIdx.x;
#pragma unroll
  for (int i = 0; i < kItems; ++i) items[i] = tile[first + i];
#pragma unroll
  for (int round = 0; round < kItems; ++round) {
#pragma unroll
    for (int i = round % 2; i + 1 < kItems; i += 2) {
      const Entry<T> a = items[i], b = items[i + 1];
      items[i] = b < a ? b : a;
      items[i + 1] = b < a ? a : b;
    }
  }
  tile.replace(items);
  for (int sorted = kItems; sorted < span; sorted *= 2) {
    const int begin = first & -(2 * sorted);
    tile.merge(begin, begin + sorted, begin + 2 * sorted, first - begin, items);
    tile.replace(items);
  }
  each_place([&](int i, int64_t row, int64_t run, int rank) {
    if (row < sort.rows) pass.to.put(sort, row, run, rank, tile[i]);
  });
}

// A block finds the first k of a tile. Its threads form at least 4 k groups. The k-th of the groups' first entries
// comes no earlier than the k-th of all, so only the few entries up to that one need a rank.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sift_kernel(const __grid_constant__ Awaited<Pass<float>> given, int groups) {
  using Float = Entry<float>;
  const Pass<float>& pass = given.get();
  const Sort& sort = pass.sort;
  int64_t row = blockIdx.x;
  const int64_t run = pass.by_runs.peel(row), begin = run * kSiftedTile + threadIdx.x;
  const float* x = static_cast<const float*>(sort.x) + row * sort.length + begin;
  const int left = static_cast<int>(lesser(sort.length - begin, kSiftedTile)), thread = threadIdx.x;
  float values[kSifted];
#pragma unroll
  for (int i = 0; i < kSifted; ++i) values[i] = i * kThreads < left ? x[i * kThreads] : 0;
  const auto each_entry = [&](auto f) {
#pragma unroll
    for (int i = 0; i < kSifted; ++i)
      if (i * kThreads < left) f(Float::of(sort, values[i], begin + i * kThreads));
  };
  const auto rank_among = [](const Float* entries, int count, Float entry) {
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += entries[i] < entry;
    return rank;
  };
  PYDL_SHARED(firsts, Float[kThreads]);
  PYDL_SHARED(kept, Float[kTile]);
  PYDL_SHARED(bound, Float);
  PYDL_SHARED(count, int);
  Float first = Float::padding();
  each_entry([&](Float entry) { first = entry < first ? entry : first; });
  firsts[thread] = first;
  if (thread == 0) count = 0, bound = Float::padding();
  __syncthreads();  // a thread of each group gathers the group's
  if (thread < groups) {
    Float of_group = first;
    for (int other = thread + groups; other < kThreads; other += groups)
      of_group = firsts[other] < of_group ? firsts[other] : of_group;
    firsts[thread] = of_group;
  }
  __syncthreads();  // it compares that with the other groups'
  if (thread < groups && firsts[thread] < Float::padding() && rank_among(firsts, groups, firsts[thread]) == sort.k - 1)
    bound = firsts[thread];
  __syncthreads();  // all threads read the bound
  const Float last = bound;
  if (!(last < first))
    each_entry([&](Float entry) {
      if (!(last < entry)) kept[atomicAdd(&count, 1)] = entry;
    });
  __syncthreads();  // and what was kept
  for (int i = thread; i < count; i += kThreads) pass.to.put(sort, row, run, rank_among(kept, count, kept[i]), kept[i]);
}

// A block makes a tile of the merge of two runs.
template <class T>
__global__ void __launch_bounds__(kThreads, 2) merge_kernel(const __grid_constant__ Awaited<Pass<T>> given) {
  const Pass<T>& pass = given.get();
  const Sort& sort = pass.sort;
  int64_t row = blockIdx.x;
  const int64_t begin = pass.by_pieces.peel(row) * kTile, run = pass.by_runs.peel(row);
  const auto count = static_cast<int>(lesser(pass.to.size(sort, run) - begin, kTile));
  if (count <= 0) return;
  const Entry<T>*a = pass.from.begin(row, 2 * run), *b = pass.from.begin(row, 2 * run + 1);
  PYDL_SHARED(tile, Tile<T>);
  PYDL_SHARED(of_a, int64_t[2]);  // the entries that come before each end of the tile
  if (const int end = threadIdx.x / kWarpSize; end < 2) {
    const int64_t place = begin + end * count, least = greater(place - pass.from.size(sort, 2 * run + 1), 0);
    const int64_t more = count_before_together(lesser(place, pass.from.size(sort, 2 * run)) - least,
                                               [&](int64_t i) { return a[least + i] < b[place - least - i - 1]; });
    if (threadIdx.x % kWarpSize == 0) of_a[end] = least + more;
  }
  __syncthreads();  // all threads read the ends
  const auto from_a = static_cast<int>(of_a[1] - of_a[0]);
  a += of_a[0], b += begin - of_a[0];
  Entry<T> items[kItems] = {};
#pragma unroll
  for (int step = 0; step < kItems; ++step)
    if (const int i = step * kThreads + threadIdx.x; i < count) items[step] = *(i < from_a ? a + i : b + (i - from_a));
#pragma unroll
  for (int step = 0; step < kItems; ++step) tile[step * kThreads + threadIdx.x] = items[step];
  __syncthreads();  // each thread merges what others have read in
  if (const int first = kItems * threadIdx.x; first < count) tile.merge(0, from_a, count, first, items);
  tile.replace(items);
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kThreads) pass.to.put(sort, row, run, begin + i, tile[i]);
}

template <class T>
void sort_rows(const Context& context, const Sort& sort) {
  const bool sifts = std::is_same_v<T, float> && sort.k <= kMostSifted && sort.length > kThreads;
  const int tile = sifts ? kSiftedTile : power_of_two(greater(sort.length, kItems), kTile);
  int64_t most = 0;
  for (int64_t span = tile; span < sort.length; span *= 2)
    most = greater(most, sort.rows * ceil_div(sort.length, span) * lesser(sort.k, span));
  const Scratch scratch(context, 2 * most * sizeof(Entry<T>));
  Entry<T>*current = scratch.as<Entry<T>>(), *spare = current + most;
  Runs<T> runs(sort, tile, current);
  const Pass<T> first{sort, runs, runs, WideDivisor(runs.count), {}};
  if (!sifts)
    launch(context, tile_kernel<T>, blocks_for(context, sort.rows * runs.count, kTile / tile), kThreads, 0, first);
  else if constexpr (std::is_same_v<T, float>)
    launch(context, sift_kernel, blocks_for(context, sort.rows * runs.count, 1), kThreads, 0, first,
           power_of_two(greater(4 * sort.k, kWarpSize), kThreads));
  while (runs.entries) {
    std::swap(current, spare);
    const Runs<T> merged(sort, 2 * runs.span, current);
    const int64_t pieces = ceil_div(merged.width, kTile);
    launch(context, merge_kernel<T>, blocks_for(context, sort.rows * merged.count * pieces, 1), kThreads, 0,
           Pass<T>{sort, runs, merged, WideDivisor(merged.count), WideDivisor(pieces)});
    runs = merged;
  }
}

template <class T>
struct Search {
  SearchSorted s;
  WideDivisor by_count;

  __device__ void operator()(int64_t i) const {
    const auto key = formula::sort_key(load_carried<T>(s.dtype, s.values, i));
    const int64_t first = by_count.divide(i) * s.length;
    s.out[i] = count_before(s.length, [&](int64_t at) {
      const auto other = formula::sort_key(load_carried<T>(s.dtype, s.sorted, first + at));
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
