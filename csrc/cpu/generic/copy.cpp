// Copy: fills, plain copies, transpositions and casts.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "cpu/generic/movers.h"
#include "kernels/copies.h"
#include "kernels/elementwise_formulas.h"

namespace pydl::cpu::generic {
namespace {

void prefetch(const void* first, int64_t rows, int64_t bytes, int64_t pitch) {
  if (pitch == bytes) bytes *= rows, rows = 1;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t at = 0; at < bytes + 63; at += 64)
      __builtin_prefetch(static_cast<const char*>(first) + row * pitch + at, 0, 2);
}

// The axis along which the input's elements lie closest, if that is not axis 0 and the two make a fair plane; else 0.
int transposed_axis(const Loop& loop) {
  constexpr int64_t kSmallestPlane = 48;
  const auto gap = [&](int axis) { return std::abs(stride_of(loop, 1, axis)); };
  int closest = 0;
  for (int axis = 1; axis < loop.ndim; ++axis)
    if (gap(axis) && gap(axis) < gap(closest) && loop.sizes[0] * loop.sizes[axis] >= kSmallestPlane) closest = axis;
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
    long_rows_ = stride_of(loop_, 0, 0) == 1 && (loop_.ndim == 1 || width * size_ >= 1024);
    if ((axis_ = transposed_axis(loop_))) {
      const int64_t height = loop_.sizes[axis_];
      transposes_ = true;
      // The hardware cannot follow as many streams as a tile has rows, so beyond the caches each is fetched at once.
      prefetches_ = loop_.count * size_ > (8 << 20) && lesser(width, height) >= 16 && stride_of(loop_, 0, 0) == 1 &&
                    stride_of(loop_, 1, axis_) == 1;
      const int64_t side = prefetches_ ? 32 : 64;
      tile_width_ = round_up(side * side / lesser(height, side), 16);
      tile_height_ = round_up(side * side / lesser(width, side), 16);
      if (size_ > 1 && lesser(width, height) >= 8) cost_ = 0.15 * count;
    } else if (loop_.ndim > 2 && width * loop_.sizes[1] < kFairRectangle) {
      // Short axes come first, so the longest of those that follow closely becomes the height.
      axis_ = 1, tile_width_ = width, tile_height_ = loop_.sizes[1];
      for (int64_t d = 2, block = width * loop_.sizes[1]; d < loop_.ndim && block < kFairRectangle;
           block *= loop_.sizes[d++])
        if (const int64_t strip = lesser(loop_.sizes[d], kTile / block); strip > 2 * tile_height_)
          axis_ = static_cast<int>(d), tile_height_ = strip;
    }
    if (axis_) {
      const int64_t height = loop_.sizes[axis_];
      units_ = loop_.count / (width * height) * ceil_div(width, tile_width_) * ceil_div(height, tile_height_);
      cost_ += 3 * static_cast<double>(units_);
    } else {
      stretch_shift_ = long_rows_ && chunks ? 12 : 6;
      units_ = ((loop_.count - 1) >> stretch_shift_) + 1;
    }
  }

  int64_t units() const { return units_; }
  Nanoseconds cost() const { return cost_; }
  // Whether few of the cache lines that it writes can hold anything else.
  bool has_long_rows() const { return long_rows_; }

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
    // The tiles come in the output's order, except that a transposition finishes each plane first.
    const int down = transposes_ ? 1 : axis_;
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
  bool long_rows_, transposes_ = false, prefetches_ = false;
};

// Makes a copy that is one small rectangle, which planning would only delay. Returns false for any other.
bool copy_small(const Copy& copy) {
  const Loop& loop = copy.loop;
  if (loop.ndim > 2 || loop.count > 4096) return false;
  const Elements out(loop, 0, copy.to), in(loop, 1, copy.to);
  const int64_t width = loop.sizes[0], height = loop.ndim > 1 ? loop.sizes[1] : 1;
  mover_for(out.size(), out.at(0), in.at(0), width, height)(out.at(0), in.at(0), width, height);
  return true;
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

bool converts(const Copy& copy) { return copy.to != copy.from && copy.loop.operands[1].data; }

template <class To, class From>
void cast(const Copy& copy) {
  // The compiler vectorises bytes, but not bools.
  using In = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  using Out = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;
  staged(copy.loop, {copy.to, copy.from}, 0.2, [](void* const* arrays, int64_t count) {
    Out* out = static_cast<Out*>(arrays[0]);
    const In* in = static_cast<const In*>(arrays[1]);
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
  if (copy_small(copy)) return;
  if (has_pairs(copy)) return run(context, in_pairs(copy));
  const Plan plan(copy);
  parallel_ranges(plan.units(), 1, plan.cost(), [&](int64_t begin, int64_t end) { plan.run(begin, end); });
}

// The copies advance together, each by the same fraction. Those that share cache lines, such as the parts of a join
// along the last axis, thus write them while they are in the cache, and from one thread.
template <>
void Backend::run(const Context& context, const Copies& all) {
  constexpr int64_t kFewPoints = 16 << 10, kRoundBytes = 32 << 10, kBytesPerCall = 2 << 10, kFineRounds = 1 << 12;
  const Copy *const first = all.copies, *const last = first + all.count;
  int64_t points = 0;
  for (const Copy* copy = first; copy != last; ++copy) points += copy->loop.count;
  if (points < kFewPoints || std::any_of(first, last, converts)) {
    for (const Copy* copy = first; copy != last; ++copy) run(context, *copy);
    return;
  }
  const std::vector<Plan> plans(first, last);
  Nanoseconds cost = 0;
  bool apart = true;
  for (const Plan& plan : plans) cost += plan.cost(), apart &= plan.has_long_rows();
  const int64_t rounds =
      apart ? kFineRounds : ceil_div(points * item_size(first->to), greater(kRoundBytes, kBytesPerCall * all.count));
  parallel_ranges(rounds, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t at_once = apart ? end - begin : 1; begin < end; begin += at_once)
      for (int64_t i = 0; i < all.count; ++i) {
        // The lead spreads copies of few units evenly over the rounds, in their order.
        const int64_t lead = (all.count - 1 - i) * rounds / all.count, units = plans[i].units();
        const int64_t from = (units * begin + lead) / rounds, to = (units * (begin + at_once) + lead) / rounds;
        if (from < to) plans[i].run(from, to);
      }
  });
}

}  // namespace pydl::cpu::generic
