// A loop is cut into tiles of its first two axes. An operand that the kernel cannot take where it lies is moved to a
// buffer one tile at a time, and stays there while the next tiles need the same values.
#include "cpu/generic/staging.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/generic/movers.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu {
namespace generic {

void Elements::bind(const Loop& loop, int index, DType dtype) {
  const Operand& operand = loop.operands[index];
  size_ = item_size(dtype);
  first_ = {operand.data ? static_cast<char*>(operand.data) : constant_, stride_of(loop, index, 0),
            stride_of(loop, index, 1)};
  if (operand.data) return;
  with_type(dtype, [&]<class T>(T) {
    const Scalar& constant = operand.constant;
    const T value = is_floating(constant.type) ? formula::convert<T>(constant.real) : static_cast<T>(constant.integer);
    std::memcpy(constant_, &value, sizeof value);
  });
}

namespace {

constexpr int kOperands = Loop::kMaxOperands;
constexpr int64_t kBufferBytes = 16 << 10;
constexpr int64_t kFairRow = 16;   // worth a turn of the kernel's own loop over rows
constexpr int64_t kLongRow = 128;  // worth a call of the kernel to itself
constexpr int64_t kShortestRun = 8 << 10, kLongestRun = 32 << 10;
constexpr Nanoseconds kTiny = 2e3;

// Where the elements of a row lie, if it spans several axes.
struct Places {
  int64_t of[kLongRow];

  template <bool kScatter>
  void move(int64_t size, char* buffer, const Strided& operand, int64_t width, int64_t height) const {
    with_size(size, [&]<class T>(T) {
      T *flat = reinterpret_cast<T*>(buffer), *row = reinterpret_cast<T*>(operand.data);
      for (int64_t left = height, pitch = operand.pitch, count = width; left > 0; --left, flat += count, row += pitch)
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; ++i) (kScatter ? row[of[i]] : flat[i]) = kScatter ? flat[i] : row[of[i]];
    });
  }
};

class Tiling {
 public:
  Tiling(const Loop& loop, const StretchKernel& kernel, const Elements* elements)
      : kernel_(kernel), operands_(loop.operand_count) {
    choose_axes(loop, elements);
    choose_tile(loop.count);
  }

  int64_t tiles() const { return tiles_; }
  Nanoseconds cost() const { return cost_; }

  // Works on the tiles [begin, end). With `backwards`, it takes runs of them from the last to the first.
  double run(int64_t begin, int64_t end, bool backwards) const {
    Buffer buffers[kOperands];
    double total = 0;
    if (backwards)
      for (; end - begin > run_length_; end -= run_length_) run_tiles(end - run_length_, end, buffers, total);
    run_tiles(begin, end, buffers, total);
    return total;
  }

 private:
  struct Side {
    Strided first;
    int64_t size;
    bool scattered;  // its rows need `places`
    bool direct;
    Places places;
  };

  // One wheel of the counter that goes through the tiles. The steps are in bytes.
  struct Level {
    int64_t count, steps[kOperands];
  };

  struct Buffer {
    alignas(64) char bytes[kBufferBytes + 256];  // the rest keeps the buffers out of each other's cache sets
    const char* source = nullptr;
    int64_t width, height;
  };

  // Makes a row of several short axes, or puts second the axis along which an operand is contiguous.
  void choose_axes(const Loop& loop, const Elements* elements) {
    const auto stride = [&](int i, int axis) { return stride_of(loop, i, axis); };
    int inner = 1;
    for (width_ = loop.sizes[0]; inner + 1 < loop.ndim && width_ * loop.sizes[inner] < kLongRow; ++inner)
      width_ *= loop.sizes[inner];
    int second = inner;
    for (int i = 1; inner == 1 && width_ >= 16 && i < operands_; ++i)
      for (int d = 2; stride(i, 0) > 1 && d < loop.ndim; ++d)
        if (stride(i, d) == 1 && loop.sizes[d] >= 8) second = d;
    height_ = second < loop.ndim ? loop.sizes[second] : 1;

    for (int i = 0; i < operands_; ++i) {
      Side& side = sides_[i];
      side.first = elements[i].at(0), side.size = elements[i].size(), side.scattered = false;
      side.first.pitch = stride(i, second);
      for (int d = 1; d < inner; ++d) side.scattered |= stride(i, d) != stride(i, d - 1) * loop.sizes[d - 1];
      if (!side.scattered) continue;
      side.places.of[0] = 0;
      for (int64_t d = 0, known = 1; d < inner; known *= loop.sizes[d++])
        for (int64_t k = known; k < known * loop.sizes[d]; ++k)
          side.places.of[k] = side.places.of[k - known] + stride(i, d);
    }
    for (int d = inner; d < loop.ndim; ++d) {
      if (d == second) continue;
      Level& level = levels_[level_count_++];
      level.count = loop.sizes[d];
      for (int i = 0; i < operands_; ++i) level.steps[i] = stride(i, d) * sides_[i].size;
    }
  }

  bool is_direct_by_rows(int i) const {
    const Side& side = sides_[i];
    if (i == 0 && kernel_.sums) return false;
    return !side.scattered && (side.first.step == 1 || (side.first.step == 0 && i > 0 && kernel_.takes_rows));
  }
  bool is_direct_as_whole(int i) const {
    return is_direct_by_rows(i) && sides_[i].first.pitch == sides_[i].first.step * width_;
  }

  void choose_tile(int64_t count) {
    int64_t widest = 1, least_rows = 1;
    bool scattered = false, joins_freely = true;  // that is, with no moves but those of a row that all rows share
    Nanoseconds per_point = kernel_.per_point;
    for (int i = 0; i < operands_; ++i) {
      const auto [data, step, pitch] = sides_[i].first;
      widest = greater(widest, sides_[i].size);
      if (step > 1 && pitch == 1) least_rows = lesser(height_, 16);
      joins_freely &= is_direct_as_whole(i) || !is_direct_by_rows(i) || pitch == 0;
      scattered |= sides_[i].scattered;
      if (sides_[i].scattered || (step != 0 && step != 1)) per_point += 0.3;
      if (pitch != 0 && !is_direct_as_whole(i)) per_point += 1.5 / static_cast<double>(width_);
    }
    cost_ = per_point * static_cast<double>(count);

    // A transposed operand needs high tiles, to use up its cache lines.
    int64_t capacity = (least_rows > 1 ? kBufferBytes : kBufferBytes / 2) / widest;
    if (kernel_.takes_rows)
      joined_ = width_ < (joins_freely || scattered ? kLongRow : kFairRow);
    else
      joined_ = width_ < kLongRow || (joins_freely && width_ * greater(least_rows, 2) <= capacity);
    joined_ &= height_ > 1;
    bool buffered = false;
    for (int i = 0; i < operands_; ++i)
      buffered |= !(sides_[i].direct = joined_ ? is_direct_as_whole(i) : is_direct_by_rows(i));

    // Runs are short beside the caches that they could stay in, and long enough for the prefetchers.
    const int64_t run_points = std::clamp<int64_t>(count / 8, kShortestRun, kLongestRun);
    if (!buffered) capacity = run_points;
    const int threads = cost_ < kTiny ? 1 : threads_for(cost_);
    if (threads > 1) capacity = lesser(capacity, greater(count / (4 * threads), 256));
    columns_ = width_, rows_ = height_;
    levels_[0].count = levels_[1].count = 1;
    if (width_ * height_ > capacity) {
      if (!joined_ && width_ * least_rows > capacity) {
        const int64_t most = greater(capacity / least_rows & -64, 64);
        const int64_t across = round_up(ceil_div(width_, most), width_ == count ? threads : 1);
        columns_ = lesser(round_up(ceil_div(width_, across), 64), width_);
      }
      rows_ = std::clamp<int64_t>(capacity / columns_, 1, height_);
      if (rows_ > 16 && rows_ < height_) rows_ &= -16;
      levels_[0].count = ceil_div(width_, columns_), levels_[1].count = ceil_div(height_, rows_);
    }
    for (int i = 0; i < operands_; ++i) {
      levels_[0].steps[i] = columns_ * sides_[i].first.step * sides_[i].size;
      levels_[1].steps[i] = rows_ * sides_[i].first.pitch * sides_[i].size;
    }
    for (int d = 0; d < level_count_; ++d) tiles_ *= levels_[d].count;
    if (tiles_ > 1) run_length_ = greater(run_points / (columns_ * rows_), 1);
  }

  void run_tiles(int64_t begin, int64_t end, Buffer* buffers, double& total) const {
    int64_t index[kMaxDims], offsets[kOperands] = {};
    for (int64_t d = 0, rest = begin; d < level_count_; ++d) {
      index[d] = 0;
      if (rest && levels_[d].count > 1) index[d] = rest % levels_[d].count, rest /= levels_[d].count;
      for (int i = 0; i < operands_; ++i) offsets[i] += index[d] * levels_[d].steps[i];
    }
    for (int64_t left = end - begin;;) {
      run_tile(offsets, lesser(columns_, width_ - index[0] * columns_), lesser(rows_, height_ - index[1] * rows_),
               buffers, total);
      if (--left == 0) return;
      int d = 0;
      for (; index[d] + 1 == levels_[d].count; index[d++] = 0)
        for (int i = 0; i < operands_; ++i) offsets[i] -= index[d] * levels_[d].steps[i];
      ++index[d];
      for (int i = 0; i < operands_; ++i) offsets[i] += levels_[d].steps[i];
    }
  }

  void run_tile(const int64_t* offsets, int64_t width, int64_t height, Buffer* buffers, double& total) const {
    const auto place = [&](int i) {
      const Strided& first = sides_[i].first;
      return Strided{first.data + offsets[i], first.step, first.pitch};
    };
    Stretch stretch{{}, joined_ ? width * height : width, 0, &total};
    for (int i = 0; i < operands_; ++i) {
      const Side& side = sides_[i];
      if (!side.direct && i > 0) fetch(side, place(i), width, height, buffers[i]);
      stretch.arrays[i] = side.direct ? place(i).data : buffers[i].bytes;
      stretch.pitches[i] = side.direct ? side.first.pitch : width;
      stretch.repeated |= (side.direct && side.first.step == 0) << i;
    }
    if (!joined_ && kernel_.takes_rows) stretch.rows = height;
    for (int64_t calls = joined_ || kernel_.takes_rows ? 1 : height;;) {
      kernel_.body(kernel_.closure, stretch);
      if (--calls == 0) break;
      for (int i = 0; i < operands_; ++i)
        stretch.arrays[i] = static_cast<char*>(stretch.arrays[i]) + stretch.pitches[i] * sides_[i].size;
    }
    const Side& out = sides_[0];
    if (out.direct || kernel_.sums) return;
    if (out.scattered) return out.places.move<true>(out.size, buffers[0].bytes, place(0), width, height);
    move(out.size, place(0), {buffers[0].bytes, 1, width}, width, height);
  }

  static void move(int64_t size, const Strided& to, const Strided& from, int64_t width, int64_t height) {
    mover_for(size, to, from, width, height)(to, from, width, height);
  }

  static void fetch(const Side& side, const Strided& from, int64_t width, int64_t height, Buffer& buffer) {
    if (from.data == buffer.source && height <= buffer.height &&
        (height == 1 ? width <= buffer.width : width == buffer.width))
      return;
    buffer.source = from.data, buffer.width = width, buffer.height = height;
    if (!side.scattered && from.pitch == from.step * width) width *= height, height = 1;
    // Rows that are all the same are fetched once, and then doubled.
    const int64_t distinct = from.pitch == 0 && width < 16 ? 1 : height;
    if (side.scattered)
      side.places.move<false>(side.size, buffer.bytes, from, width, distinct);
    else
      move(side.size, {buffer.bytes, 1, width}, from, width, distinct);
    for (int64_t done = distinct * width * side.size, all = height * width * side.size; done < all; done *= 2)
      std::memcpy(buffer.bytes + done, buffer.bytes, lesser(done, all - done));
  }

  const StretchKernel& kernel_;
  const int operands_;
  Side sides_[kOperands];
  Level levels_[kMaxDims];
  int level_count_ = 2;
  int64_t width_, height_, columns_, rows_, tiles_ = 1, run_length_ = 1;
  bool joined_;  // the kernel sees a tile as one long row
  Nanoseconds cost_;
};

// Every other loop goes backwards, so that it starts on what the one before it has left in the caches.
bool next_goes_backwards() {
  thread_local bool backwards = false;
  return backwards = !backwards;
}

double run_tiling(const Tiling& tiling, bool sums) {
  const int64_t tiles = tiling.tiles();
  const Nanoseconds cost = tiling.cost();
  const bool backwards = tiles > 1 && !sums && next_goes_backwards();
  if (cost < kTiny) return tiling.run(0, tiles, backwards);
  const int threads = threads_for(cost);
  const int64_t parts = parts_for(tiles, cost), each = parts % threads ? 1 : parts / threads;
  std::vector<double> totals(sums ? parts : 0);
  parallel_tasks(parts, cost, threads, [&](int64_t task, int) {
    // A thread keeps its own share of the parts in both directions.
    const int64_t part = backwards ? task + each - 1 - 2 * (task % each) : task;
    const double total = tiling.run(tiles * part / parts, tiles * (part + 1) / parts, backwards);
    if (sums) totals[part] = total;
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace
}  // namespace generic

double run_stretches(const Loop& loop, const StretchKernel& kernel) {
  using namespace generic;
  Elements elements[kOperands];
  Stretch whole{{}, loop.count, 0, nullptr};
  bool at_once =
      loop.ndim == 1 && loop.count <= kShortestRun && kernel.per_point * static_cast<double>(loop.count) < kTiny;
  for (int i = 0; i < loop.operand_count; ++i) {
    elements[i].bind(loop, i, kernel.types[i]);
    const Strided first = elements[i].at(0);
    whole.arrays[i] = first.data, whole.repeated |= (first.step == 0) << i;
    at_once &= first.step == 1 || (first.step == 0 && i > 0 && kernel.takes_rows);
  }
  if (at_once) return kernel.body(kernel.closure, whole), 0;
  return run_tiling(Tiling(loop, kernel, elements), kernel.sums);
}

}  // namespace pydl::cpu
