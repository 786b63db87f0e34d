// Copy: fills, plain copies, transpositions and casts.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <vector>

#include "cpu/generic/movers.h"
#include "kernels/copies.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {
namespace {

// The fewest points that are worth a call of a mover.
constexpr int64_t kFairPlane = 24;

void prefetch(const void* first, int64_t rows, int64_t bytes, int64_t pitch) {
  if (pitch == bytes) bytes *= rows, rows = 1;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t at = 0; at < bytes + 63; at += 64)
      __builtin_prefetch(static_cast<const char*>(first) + row * pitch + at, 0, 2);
}

// The axis along which the input's elements lie closest, if that is not axis 0 and the two make a fair plane; else 0.
int transposed_axis(const Loop& loop) {
  const auto gap = [&](int axis) { return std::abs(stride_of(loop, 1, axis)); };
  int closest = 0;
  for (int axis = 1; axis < loop.ndim; ++axis)
    if (gap(axis) && gap(axis) < gap(closest) && loop.sizes[0] * loop.sizes[axis] >= kFairPlane) closest = axis;
  return closest;
}

// A copy within one type, cut into numbered units of work. These are stretches of its points if axes 0 and 1 make good
// rectangles, and otherwise tiles of axis 0 and another, which fit the L1 cache.
class Plan {
 public:
  explicit Plan(const Copy& copy) : loop_(copy.loop), type_(copy.to), size_(item_size(copy.to)) {
    const int64_t width = loop_.sizes[0], step = stride_of(loop_, 1, 0);
    const bool chunks = stride_of(loop_, 0, 0) == 1 && step >= -1 && step <= 2;
    const auto count = static_cast<double>(loop_.count);
    cost_ = count * (chunks ? 0.025 * static_cast<double>(size_) + 0.7 / static_cast<double>(width) : 0.3);
    if ((axis_ = transposed_axis(loop_))) {
      const int64_t height = loop_.sizes[axis_];
      // Rows shorter than a cache line share it with those of other planes, which must follow soon.
      by_planes_ = axis_ == 1 || width * size_ >= 64;
      // The hardware cannot follow as many streams as a tile has rows, so beyond the caches each is fetched at once.
      prefetches_ = loop_.count * size_ > (8 << 20) && lesser(width, height) >= 16 && stride_of(loop_, 0, 0) == 1 &&
                    stride_of(loop_, 1, axis_) == 1;
      const int64_t side = prefetches_ ? 32 : 64;
      tile_width_ = round_up(side * side / lesser(height, side), 16);
      tile_height_ = by_planes_ ? round_up(side * side / lesser(width, side), 16) : side;
      if (size_ > 1 && lesser(width, height) >= 8) cost_ = 0.15 * count;
    } else if (loop_.ndim > 2 && width * loop_.sizes[1] < kFairRectangle) {
      // If the planes are very small, the longest of the axes that follow closely becomes the height.
      axis_ = 1, tile_width_ = width, tile_height_ = loop_.sizes[1];
      int64_t block = width * loop_.sizes[1];
      const bool small = block < kFairPlane;
      for (int d = 2; small && d < loop_.ndim && block < kFairRectangle; block *= loop_.sizes[d++])
        if (const int64_t strip = lesser(loop_.sizes[d], kTile / block); strip > 2 * tile_height_)
          axis_ = d, tile_height_ = strip;
    }
    if (axis_) {
      const int64_t height = loop_.sizes[axis_];
      units_ = loop_.count / (width * height) * ceil_div(width, tile_width_) * ceil_div(height, tile_height_);
      cost_ += 3 * static_cast<double>(units_);
    } else {
      stretch_shift_ = chunks ? 12 : 8;
      units_ = ((loop_.count - 1) >> stretch_shift_) + 1;
    }
  }

  int64_t units() const { return units_; }
  Nanoseconds cost() const { return cost_; }

  void run(int64_t begin, int64_t end) const {
    if (axis_) return run_tiles(begin, end);
    const Elements out(loop_, 0, type_), in(loop_, 1, type_);
    for_rectangles(loop_, begin << stretch_shift_, lesser(end << stretch_shift_, loop_.count),
                   [&](const int64_t* offsets, int64_t width, int64_t height) {
                     const Strided to = out.at(offsets[0]), from = in.at(offsets[1]);
                     mover_for(size_, to, from, width, height)(to, from, width, height);
                   });
  }

 private:
  static constexpr int64_t kFairRectangle = 256, kTile = 2048;

  // One wheel of the counter that goes through the tiles. The steps are in bytes.
  struct Level {
    int64_t count, to_step, from_step, index;
  };

  void run_tiles(int64_t begin, int64_t end) const {
    const Elements out(loop_, 0, type_), in(loop_, 1, type_);
    Strided to = out.at(0), from = in.at(0);
    to.pitch = stride_of(loop_, 0, axis_), from.pitch = stride_of(loop_, 1, axis_);
    // The tiles come in the output's order, unless each plane is finished first.
    const int down = by_planes_ ? 1 : axis_;
    Level levels[kMaxDims];
    int64_t rest = begin;
    for (int i = 0; i < loop_.ndim; ++i) {
      const int d = i == down ? axis_ : i > down && i <= axis_ ? i - 1 : i;
      const int64_t side = d == 0 ? tile_width_ : d == axis_ ? tile_height_ : 1;
      const int64_t count = side == 1 ? loop_.sizes[d] : ceil_div(loop_.sizes[d], side);
      Level& level =
          levels[i] = {count, side * stride_of(loop_, 0, d) * size_, side * stride_of(loop_, 1, d) * size_, 0};
      if (rest) level.index = rest % count, rest /= count;
      to.data += level.index * level.to_step, from.data += level.index * level.from_step;
    }
    Mover mover = nullptr;
    for (int64_t left = end - begin, width = 0, height = 0;;) {
      const int64_t columns = lesser(tile_width_, loop_.sizes[0] - levels[0].index * tile_width_);
      const int64_t rows = lesser(tile_height_, loop_.sizes[axis_] - levels[down].index * tile_height_);
      if (columns != width || rows != height) mover = mover_for(size_, to, from, width = columns, height = rows);
      if (prefetches_) {
        prefetch(from.data, width, height * size_, from.step * size_);
        prefetch(to.data, height, width * size_, to.pitch * size_);
      }
      mover(to, from, width, height);
      if (--left == 0) return;
      Level* level = levels;
      for (; level->index + 1 == level->count; level++->index = 0)
        to.data -= level->index * level->to_step, from.data -= level->index * level->from_step;
      ++level->index, to.data += level->to_step, from.data += level->from_step;
    }
  }

  const Loop& loop_;
  DType type_;
  int64_t size_, units_, tile_width_ = 0, tile_height_ = 0;
  Nanoseconds cost_;
  int axis_ = 0, stretch_shift_ = 0;
  bool by_planes_ = false, prefetches_ = false;
};

// Makes the part of a copy from `begin` to `end` along its last axis, on this thread.
void copy_part(const Copy& copy, int64_t begin, int64_t end) {
  const Loop& loop = copy.loop;
  const int last = loop.ndim - 1;
  if (last > 2 || (last == 2 && (loop.sizes[0] * loop.sizes[1] < kFairPlane || transposed_axis(loop) == 2))) {
    Copy part = copy;
    part.loop.sizes[last] = end - begin, part.loop.count = loop.count / loop.sizes[last] * (end - begin);
    for (Operand& operand : std::span(part.loop.operands, 2))
      if (operand.data)
        operand.data = static_cast<char*>(operand.data) + begin * operand.strides[last] * item_size(copy.to);
    const Plan plan(part);
    return plan.run(0, plan.units());
  }
  const Elements out(loop, 0, copy.to), in(loop, 1, copy.to);
  const int64_t width = last ? loop.sizes[0] : end - begin, height = last == 1 ? end - begin : last ? loop.sizes[1] : 1;
  const Mover mover = mover_for(out.size(), out.at(0), in.at(0), width, height);
  for (int64_t at = begin; at < (last == 2 ? end : begin + 1); ++at)
    mover(out.at(at * stride_of(loop, 0, last)), in.at(at * stride_of(loop, 1, last)), width, height);
}

// Whether each row is a pair of words that can move as one element.
bool has_pairs(const Copy& copy) {
  const Loop& loop = copy.loop;
  bool pairs = loop.ndim > 1 && loop.sizes[0] == 2 && item_size(copy.to) == 4;
  for (int i = 0; pairs && i < 2; ++i) {
    pairs = stride_of(loop, i, 0) == 1 && reinterpret_cast<uintptr_t>(loop.operands[i].data) % 8 == 0;
    for (int d = 1; d < loop.ndim; ++d) pairs &= stride_of(loop, i, d) % 2 == 0;
  }
  return pairs;
}

Copy in_pairs(const Copy& copy) {
  Copy wide{DType::Int64, DType::Int64, copy.loop};
  Loop& loop = wide.loop;
  --loop.ndim, loop.count /= 2;
  for (int d = 0; d < loop.ndim; ++d) {
    loop.sizes[d] = loop.sizes[d + 1];
    for (int i = 0; i < 2; ++i) loop.operands[i].strides[d] = loop.operands[i].strides[d + 1] / 2;
  }
  return wide;
}

// All the copies write a few slices, of `bytes` each, before any goes on. The cache lines that they share, as the parts
// of a join along the last axis do, are thus fetched once and by one thread.
void copy_by_slices(std::span<const Copy> copies, int64_t slices, int64_t bytes) {
  Nanoseconds cost = 0;
  bool short_rows = false;
  for (const Copy& copy : copies) {
    cost += Plan(copy).cost();
    short_rows |= stride_of(copy.loop, 0, 0) != 1 || copy.loop.sizes[0] * item_size(copy.to) < 64;
  }
  // Short rows need the L1 cache, and longer ones gain more from fewer calls.
  const int64_t at_once = ceil_div(short_rows ? greater(std::ssize(copies), 8) << 10 : 256 << 10, bytes);
  parallel_ranges(slices, 1, cost, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += at_once)
      for (const Copy& copy : copies) {
        const int64_t thickness = copy.loop.sizes[copy.loop.ndim - 1] / slices;
        copy_part(copy, begin * thickness, lesser(begin + at_once, end) * thickness);
      }
  });
}

// The threads share out the units of all the copies, laid end to end by their costs.
void copy_apart(std::span<const Copy> copies) {
  const std::vector<Plan> plans(copies.begin(), copies.end());
  const auto length = [](const Plan& plan) { return static_cast<int64_t>(plan.cost()) + 1; };
  int64_t total = 0;
  for (const Plan& plan : plans) total += length(plan);
  parallel_ranges(total, 1, static_cast<double>(total), [&](int64_t begin, int64_t end) {
    for (const Plan& plan : plans) {
      const auto unit_at = [&](int64_t time) {
        if (time <= 0 || time >= length(plan)) return time <= 0 ? 0 : plan.units();
        return static_cast<int64_t>(__int128{time} * plan.units() / length(plan));
      };
      if (const int64_t first = unit_at(begin), last = unit_at(end); first < last) plan.run(first, last);
      begin -= length(plan), end -= length(plan);
    }
  });
}

bool converts(const Copy& copy) { return copy.to != copy.from && copy.loop.operands[1].data; }

// Only AVX-512 has vectors that convert 64-bit integers, but most such numbers fit 32 bits. Returns whether all did.
template <class To>
bool cast_if_narrow(To* out, const int64_t* in, int64_t count) {
  uint64_t beyond = 0;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<To>(static_cast<int32_t>(in[i]));
    beyond |= static_cast<uint64_t>(in[i]) + (uint64_t{1} << 31);
  }
  return beyond >> 32 == 0;
}

template <class To, class From>
void cast(const Copy& copy) {
  // The compiler vectorises bytes, but not bools.
  using In = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  using Out = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;
  staged(copy.loop, {copy.to, copy.from}, 0.2, [](void* const* arrays, int64_t count) {
    Out* out = static_cast<Out*>(arrays[0]);
    const In* in = static_cast<const In*>(arrays[1]);
    if constexpr (std::is_same_v<From, int64_t> && std::is_floating_point_v<To>)
      if (vector_bytes < 64 && cast_if_narrow(out, in, count)) return;
    for (int64_t i = 0; i < count; ++i) out[i] = formula::convert<To>(in[i]);
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const Copy& copy) {
  if (converts(copy))
    return with_type(copy.to, [&]<class To>(To) {
      with_type(copy.from, [&]<class From>(From) {
        if constexpr (!std::is_same_v<To, From>) cast<To, From>(copy);
      });
    });
  if (copy.loop.count <= 4096) return copy_part(copy, 0, copy.loop.sizes[copy.loop.ndim - 1]);
  if (has_pairs(copy)) return run(context, in_pairs(copy));
  const Plan plan(copy);
  parallel_ranges(plan.units(), 1, plan.cost(), [&](int64_t begin, int64_t end) { plan.run(begin, end); });
}

template <>
void Backend::run(const Context& context, const Copies& all) {
  constexpr int64_t kFewPoints = 16 << 10, kFewSlices = 8, kLargestSlice = 256 << 10;
  const std::span copies(all.copies, all.count);
  int64_t points = 0;
  for (const Copy& copy : copies) points += copy.loop.count;
  if (points >= kFewPoints && std::none_of(copies.begin(), copies.end(), converts)) {
    int64_t slices = all.slices;
    for (const Copy& copy : copies)
      if (slices > 1) slices = std::gcd(slices, copy.loop.sizes[copy.loop.ndim - 1]);
    const int64_t bytes = points * item_size(copies[0].to) / slices;
    if (slices >= kFewSlices && bytes <= kLargestSlice) return copy_by_slices(copies, slices, bytes);
    if (!all.ordered) return copy_apart(copies);
  }
  for (const Copy& copy : copies) run(context, copy);
}

}  // namespace pydl::cpu::generic
