// Indexing. Where a whole row shares one index, as in an embedding or a batch of samples, it moves as a block.
#include "kernels/index.h"

#include <atomic>

#include "cpu/generic/divisor.h"
#include "cpu/generic/index_walk.h"

namespace pydl::cpu::generic {
namespace {

using Rows = IndexedRows;

constexpr int64_t kShortestBlock = 8;

// Whether each row has one index, and is contiguous in the first operand.
bool has_blocks(const Loop& loop) { return stride_of(loop, 0, 0) == 1 && stride_of(loop, 2, 0) == 0; }

Nanoseconds cost_of(const Loop& loop, DType dtype, bool blocks) {
  const double per_point = blocks ? 0.03 * static_cast<double>(item_size(dtype)) : 0.7;
  return static_cast<double>(loop.count) * (per_point + (blocks ? 3 : 1) / static_cast<double>(loop.sizes[0]));
}

template <class T>
PYDL_INLINE T& element(char* at) {
  return *reinterpret_cast<T*>(at);
}

bool check_rows(const Rows& given) {
  return vectorised(
      [](Rows rows) {
        // An index is good if neither of its distances from the ends is negative.
        const uint64_t lowest = rows.axis.wraps ? -rows.axis.limit : 0, highest = rows.axis.limit - 1;
        uint64_t signs = 0;
        const auto note = [&](uint64_t index) { signs |= (index - lowest) | (highest - index); };
        for (int64_t left = rows.height; left > 0; --left, rows.next())
          if (rows.steps[2] == 1)
            for (int64_t i = 0; i < rows.width; ++i) note(rows.indices[i]);
          else
            for (int64_t i = 0; i < rows.width; ++i) note(rows.indices[i * rows.steps[2]]);
        return signs >> 63 == 0;
      },
      given);
}

// Rows of at least kPiece bytes go in pieces of that size, the last two of which overlap. With 0 they go in one.
template <int64_t kPiece>
bool take_blocks(const Rows& given) {
  return vectorised(
      [](Rows rows) {
        constexpr int64_t kCached = 1 << 20, kAhead = kPiece ? 16 : 4;
        const int64_t bytes = rows.width * rows.steps[0];
        const bool far = static_cast<double>(rows.axis.limit) * static_cast<double>(rows.axis.stride) > kCached;
        for (int64_t left = rows.height; left > 0; --left, rows.next()) {
          if (far && left > kAhead)
            if (const int64_t later = rows.indices[kAhead * rows.pitches[2]]; rows.axis.holds(later)) {
              const char* row = rows.second + later * rows.axis.stride;
              __builtin_prefetch(row), __builtin_prefetch(row + lesser(bytes - 1, 64));
            }
          int64_t position = *rows.indices;
          if (!rows.locate(position)) return false;
          const char* from = rows.second + position * rows.axis.stride;
          if (kPiece == 0 || bytes < kPiece) {
            std::memcpy(rows.first, from, bytes);
            continue;
          }
          for (int64_t at = 0; at + kPiece < bytes; at += kPiece) std::memcpy(rows.first + at, from + at, kPiece);
          std::memcpy(rows.first + bytes - kPiece, from + bytes - kPiece, kPiece);
        }
        return true;
      },
      given);
}

struct Replace {
  template <class T>
  static T of(const T&, T value) {
    return value;
  }
};

template <Merge kMerge>
struct Merged {
  template <class T>
  static T of(T old, T value) {
    return merged(kMerge, old, value);
  }
};

// Calls visit(first, second, offset) at each point that comes before a bad index, in order. With kUnit, the steps are
// those of an index along the last axis of contiguous kUnit-byte elements, where the operand kIndexed has none.
// With kWidth, the rows have that width, which spares short ones the upkeep of a loop.
template <int kIndexed, int64_t kUnit, int64_t kWidth = 0, class Visit>
PYDL_INLINE bool each_point(Rows rows, const Visit& visit) {
  const int64_t to = kUnit ? kUnit * (kIndexed != 0) : rows.steps[0], by = kUnit ? 1 : rows.steps[2];
  const int64_t from = kUnit ? kUnit * (kIndexed != 1) : rows.steps[1], stride = kUnit ? kUnit : rows.axis.stride;
  for (int64_t left = rows.height; left > 0; --left, rows.next()) {
    const auto point = [&](int64_t i) {
      int64_t position = rows.indices[i * by];
      return rows.locate(position) && (visit(rows.first + i * to, rows.second + i * from, position * stride), true);
    };
    if constexpr (kWidth > 0) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kWidth; ++i)
        if (!point(i)) return false;
    } else {
      int64_t i = 0;
      for (; kUnit && i + 4 <= rows.width; i += 4)
        if (!(point(i) && point(i + 1) && point(i + 2) && point(i + 3))) return false;
      for (; i < rows.width; ++i)
        if (!point(i)) return false;
    }
  }
  return true;
}

// Sets each element of the first operand to Rule::of(it, the second's), where the operand kIndexed goes by the index.
template <int kIndexed, class T, class Rule>
bool move_points(const Rows& given) {
  constexpr int64_t kSize = sizeof(T), kTogether = 4, kLong = 96;
  Rows rows = given;
  const int64_t down = rows.pitches[0], next = rows.pitches[1];
  // All the loads come first: where rows lie a multiple of a page apart, each would wait for the store before it.
  const auto move = [=]<int64_t kRows>(char* first, char* second, int64_t offset) {
    (kIndexed ? second : first) += offset;
    T values[kRows];
#pragma GCC unroll 4
    for (int64_t k = 0; k < kRows; ++k)
      values[k] = Rule::of(element<T>(first + k * down), element<T>(second + k * next));
#pragma GCC unroll 4
    for (int64_t k = 0; k < kRows; ++k) element<T>(first + k * down) = values[k];
  };
  const auto one = [=](auto... point) { move.template operator()<1>(point...); };
  const bool unit = kSize == 4 && rows.steps[kIndexed] == 0 && rows.steps[1 - kIndexed] == kSize &&
                    rows.steps[2] == 1 && rows.axis.stride == kSize;
  // Rows that share their indices and lie apart go several at a time, unless each is a long stream.
  if (!(unit && rows.width >= kLong) && rows.pitches[2] == 0 && rows.separate && down != 0 &&
      rows.height >= kTogether) {
    Rows groups = rows;
    groups.height /= kTogether, groups.pitches[0] *= kTogether, groups.pitches[1] *= kTogether;
    if (!each_point<kIndexed, 0>(groups, [=](auto... point) { move.template operator()<kTogether>(point...); }))
      return false;
    rows.first += groups.height * groups.pitches[0], rows.second += groups.height * groups.pitches[1];
    rows.height %= kTogether;
  }
  if constexpr (kSize == 4)
    if (unit) switch (rows.width) {
        case 2: return each_point<kIndexed, kSize, 2>(rows, one);
        case 3: return each_point<kIndexed, kSize, 3>(rows, one);
        case 4: return each_point<kIndexed, kSize, 4>(rows, one);
        case 5: return each_point<kIndexed, kSize, 5>(rows, one);
        case 6: return each_point<kIndexed, kSize, 6>(rows, one);
        case 7: return each_point<kIndexed, kSize, 7>(rows, one);
        default: return each_point<kIndexed, kSize>(rows, one);
      }
  return each_point<kIndexed, 0>(rows, one);
}

// For words whose index is the same down each column. Tiles of four by four store whole vectors; the last ones overlap.
bool take_columns(const Rows& given) {
  if (lesser(given.width, given.height) < 4) return move_points<1, uint32_t, Replace>(given);
  return vectorised(
      [](Rows rows) {
        typedef uint32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
        for (int64_t next = 0; next < rows.height; next += 4)
          for (int64_t column = 0, row = lesser(next, rows.height - 4); column < rows.width; column += 4) {
            const int64_t i = lesser(column, rows.width - 4), *index = rows.indices + i;
            int64_t a = index[0], b = index[1], c = index[2], d = index[3];
            if (!(rows.locate(a) && rows.locate(b) && rows.locate(c) && rows.locate(d))) return false;
#pragma GCC unroll 4
            for (int64_t k = row; k < row + 4; ++k) {
              const uint32_t* from = &element<uint32_t>(rows.second + k * rows.pitches[1]);
              *reinterpret_cast<Four*>(rows.first + k * rows.pitches[0] + 4 * i) =
                  Four{from[a], from[b], from[c], from[d]};
            }
          }
        return true;
      },
      given);
}

template <class T, class Rule>
bool put_blocks(const Rows& given) {
  return vectorised(
      [](Rows rows) {
        for (int64_t left = rows.height; left > 0; --left, rows.next()) {
          int64_t position = *rows.indices;
          if (!rows.locate(position)) return false;
          if (high_product(static_cast<uint64_t>(position) * 0x9E3779B97F4A7C15, rows.shares) != rows.share) continue;
          T* target = &element<T>(rows.first + position * rows.axis.stride);
          const T* values = &element<T>(rows.second);
          if (const T value = *values; rows.steps[1] == 0)
            for (int64_t i = 0; i < rows.width; ++i) target[i] = Rule::of(target[i], value);
          else
#pragma GCC ivdep
            for (int64_t i = 0; i < rows.width; ++i) target[i] = Rule::of(target[i], values[i]);
        }
        return true;
      },
      given);
}

RowsKernel put_kernel(const Put& put, bool blocks) {
  RowsKernel kernel;
  const auto choose = [&]<class T, class Rule>(T, Rule) {
    kernel = blocks ? put_blocks<T, Rule> : move_points<0, T, Rule>;
  };
  const auto choose_wide = [&](auto rule) {
    put.dtype == DType::Float32   ? choose(float{}, rule)
    : put.dtype == DType::Float64 ? choose(double{}, rule)
                                  : choose(int64_t{}, rule);
  };
  if (!put.accumulate)
    with_size(item_size(put.dtype), [&](auto zero) { choose(zero, Replace{}); });
  else if (put.merge == Merge::Sum)
    with_type(put.dtype, [&](auto zero) { choose(zero, Merged<Merge::Sum>{}); });
  else if (put.merge == Merge::Product)
    choose_wide(Merged<Merge::Product>{});
  else
    put.merge == Merge::Max ? choose_wide(Merged<Merge::Max>{}) : choose_wide(Merged<Merge::Min>{});
  return kernel;
}

}  // namespace

template <>
void Backend::run(const Context& context, const IndexOffsets& contract) {
  const Loop& loop = contract.loop;
  const IndexedAxis axis = contract.axis;
  std::atomic<bool> faulty = false;
  staged(loop, {DType::Int64, DType::Int64, DType::Int64}, 0.4, [=, &faulty](void* const* arrays, int64_t count) {
    auto* out = static_cast<uint64_t*>(arrays[0]);
    const auto *base = static_cast<const int64_t*>(arrays[1]), *index = static_cast<const int64_t*>(arrays[2]);
    int64_t valid = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = axis.position(index[i]);
      valid += axis.holds(position);
      out[i] = base[i] + static_cast<uint64_t>(position) * axis.stride;
    }
    if (valid < count) faulty = true;
  });
  if (faulty) IndexWalker::raise_first(context, loop, axis);
}

template <>
void Backend::run(const Context& context, const Take& take) {
  const Loop& loop = take.loop;
  const int64_t size = item_size(take.dtype), bytes = loop.sizes[0] * size;
  const bool blocks = has_blocks(loop) && stride_of(loop, 1, 0) == 1 && bytes >= 8;
  RowsKernel kernel = bytes <= 16    ? take_blocks<8>
                      : bytes <= 32  ? take_blocks<16>
                      : bytes <= 256 ? take_blocks<32>
                                     : take_blocks<0>;
  if (!blocks) with_size(size, [&]<class T>(T) { kernel = move_points<1, T, Replace>; });
  if (size == 4 && take.axis.stride == 1 && stride_of(loop, 1, 0) == 0 && stride_of(loop, 2, 0) == 1 &&
      stride_of(loop, 2, 1) == 0)
    kernel = take_columns;
  IndexWalker walker(loop, take.dtype, take.axis, true, kernel);
  walker.use_strips(1);
  walker.cover_all(cost_of(loop, take.dtype, blocks));
  walker.finish(context);
}

// Points that collide must apply in order, so each element of the target belongs to one thread: by its place along an
// axis that is not indexed, or else by a hash of its block's position.
template <>
void Backend::run(const Context& context, const Put& put) {
  const Loop& loop = put.loop;
  if (put.guarded) {
    const Loop indices = indices_of(loop);
    IndexWalker guard(indices, put.dtype, put.axis, true, check_rows);
    guard.cover_all(0.15 * static_cast<double>(indices.count));
    guard.finish(context);
  }
  const bool blocks = has_blocks(loop) && stride_of(loop, 1, 0) <= 1 && loop.sizes[0] >= kShortestBlock;
  IndexWalker walker(loop, put.dtype, put.axis, put.separate, put_kernel(put, blocks));
  walker.use_strips(0);
  const Nanoseconds cost = cost_of(loop, put.dtype, blocks);
  const int threads = put.separate ? threads_for(cost) : 1;
  // Between its parts, the pool answers Ctrl-C.
  const int64_t parts = threads * (1 + static_cast<int64_t>(cost / threads / 5e7));
  // Narrow shares of a row would have cache lines in common.
  const int64_t narrowest = blocks ? 512 : 32;
  int axis = -1;
  for (int d = loop.ndim - 1; threads > 1 && d >= 0 && (axis < 0 || !walker.cuts_evenly(axis, parts)); --d)
    if (stride_of(loop, 0, d) && loop.sizes[d] >= parts * (d ? 1 : narrowest)) axis = d;
  const bool hashes = axis < 0 && blocks && threads > 1;
  parallel_tasks(parts, cost, axis >= 0 || hashes ? threads : 1, [&](int64_t part, int) {
    hashes ? walker.cover(0, 0, 1, part, parts) : walker.cover(axis < 0 ? loop.ndim - 1 : axis, part, parts);
  });
  walker.finish(context);
}

}  // namespace pydl::cpu::generic
