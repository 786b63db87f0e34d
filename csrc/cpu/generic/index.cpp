// Indexing. Where a whole row shares one index, as in an embedding or a batch of samples, it moves as a block. The
// loops only note that an index is bad; a second pass then finds the first one.
#include "kernels/index.h"

#include <atomic>

#include "cpu/generic/divisor.h"
#include "cpu/generic/staging.h"
#include "kernels/fault.h"

namespace pydl::cpu::generic {
namespace {

constexpr int64_t kShortestBlock = 8, kRowsAhead = 4;

// A rectangle of a Take or a Put.
struct Rows {
  char *first, *second;
  const int64_t* indices;
  int64_t steps[3], pitches[3];  // in bytes, but for those of the indices
  int64_t width, height;
  IndexedAxis axis;        // with its stride in bytes
  uint64_t share, shares;  // of the positions, which put_blocks deals out by a hash
  bool separate;           // as in Put

  void next() { first += pitches[0], second += pitches[1], indices += pitches[2]; }

  // Turns an index into a position, if it stands for one. Few indices are negative, so that case costs a branch.
  PYDL_INLINE bool locate(int64_t& index) const {
    if (axis.holds(index)) [[likely]]
      return true;
    index = axis.position(index);
    return axis.holds(index);
  }

  PYDL_INLINE void prefetch(const char* row, int64_t left) const {
    if (left <= kRowsAhead) return;
    if (const int64_t later = indices[kRowsAhead * pitches[2]]; axis.holds(later))
      __builtin_prefetch(row + later * axis.stride);
  }
};

// Returns whether all the indices were good.
using RowsKernel = bool (*)(const Rows&);

// A loop with the operands (first, second, index), and the kernel for its rectangles.
class Walker {
 public:
  Walker(const Loop& loop, DType dtype, IndexedAxis axis, bool separate, RowsKernel kernel)
      : loop_(loop), second_(loop, 1, dtype), kernel_(kernel), size_(item_size(dtype)) {
    rows_.first = static_cast<char*>(loop.operands[0].data);
    rows_.second = second_.at(0).data;
    rows_.indices = static_cast<const int64_t*>(loop.operands[2].data);
    for (int i = 0; i < 3; ++i) rows_.steps[i] = stride(i, 0), rows_.pitches[i] = stride(i, 1);
    rows_.axis = {axis.limit, axis.stride * size_, axis.wraps};
    rows_.separate = separate;
  }

  // Where the operand `indexed` is met all over its columns, it takes as many at a time as the cache holds.
  void use_strips(int indexed) {
    constexpr int64_t kCached = 256 << 10, kNarrowest = 64, kLine = 64;
    const int64_t limit = rows_.axis.limit;
    if (rows_.separate && rows_.steps[indexed] == size_ && rows_.steps[2] && loop_.ndim > 1 &&
        !rows_.pitches[indexed] && loop_.sizes[1] * (kLine / size_) > limit)
      strip_ = greater(kNarrowest, kCached / size_ / limit / kNarrowest * kNarrowest);
  }

  // Covers the `part`th of `parts` along `axis`.
  void cover(int axis, int64_t part, int64_t parts, int64_t share = 0, int64_t shares = 1) {
    int64_t sizes[kMaxDims], counters[kMaxDims] = {};
    sizes[1] = 1;
    for (int d = 0; d < loop_.ndim; ++d) sizes[d] = loop_.sizes[d];
    Rows rows = rows_;
    rows.share = share, rows.shares = shares;
    if (parts > 1) {
      const int64_t begin = sizes[axis] * part / parts;
      sizes[axis] = sizes[axis] * (part + 1) / parts - begin;
      if (sizes[axis] == 0) return;
      advance(rows, axis, begin);
    }
    rows.height = sizes[1];
    bool good = true;
    for (int d = 0; d < loop_.ndim;) {
      int64_t column = 0;
      for (; sizes[0] - column > strip_; column += strip_, advance(rows, 0, strip_))
        rows.width = strip_, good &= kernel_(rows);
      rows.width = sizes[0] - column, good &= kernel_(rows);
      if (column) advance(rows, 0, -column);
      for (d = 2; d < loop_.ndim && ++counters[d] == sizes[d]; ++d) counters[d] = 0, advance(rows, d, 1 - sizes[d]);
      if (d < loop_.ndim) advance(rows, d, 1);
    }
    if (!good) good_ = false;
  }

  // Covers the loop in any order.
  void cover_all(Nanoseconds cost) {
    const int64_t parts = parts_for(loop_.count, cost);
    int axis = loop_.ndim - 1;
    for (int d = axis; !cuts_evenly(axis, parts) && --d >= 0;)
      if (loop_.sizes[d] > loop_.sizes[axis]) axis = d;
    parallel_tasks(parts, cost, threads_for(cost), [&](int64_t part, int) { cover(axis, part, parts); });
  }

  bool cuts_evenly(int axis, int64_t parts) const {
    return parts == 1 || loop_.sizes[axis] % parts == 0 || loop_.sizes[axis] >= greater(parts, 4 * num_threads());
  }

  // Raises for the first bad index, if a kernel has met one.
  void finish(const Context& context) const {
    if (!good_) raise_first(context, loop_, rows_.axis);
  }

  static void raise_first(const Context& context, const Loop& whole, IndexedAxis axis) {
    const Loop loop = indices_of(whole);
    for_rectangles(loop, 0, loop.count, [&](const int64_t* at, int64_t width, int64_t height) {
      const int64_t* indices = static_cast<const int64_t*>(loop.operands[2].data) + at[2];
      for (int64_t row = 0; row < height; ++row)
        for (int64_t i = 0; i < width; ++i) {
          const int64_t index = indices[row * stride_of(loop, 2, 1) + i * stride_of(loop, 2, 0)];
          if (!axis.holds(axis.position(index))) raise_fault(context.op, Fault::Index, index, axis.limit);
        }
    });
  }

 private:
  int64_t stride(int operand, int axis) const { return stride_of(loop_, operand, axis) * (operand < 2 ? size_ : 1); }
  PYDL_INLINE void advance(Rows& rows, int axis, int64_t steps) const {
    rows.first += steps * stride(0, axis), rows.second += steps * stride(1, axis);
    rows.indices += steps * stride(2, axis);
  }

  const Loop& loop_;
  Elements second_;
  RowsKernel kernel_;
  int64_t size_, strip_ = INT64_MAX;
  Rows rows_;
  std::atomic<bool> good_ = true;
};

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
        uint64_t bad = 0;
        for (int64_t left = rows.height; left > 0; --left, rows.next())
          for (int64_t i = 0; i < rows.width; ++i)
            bad |= !rows.axis.holds(rows.axis.position(rows.indices[i * rows.steps[2]]));
        return !bad;
      },
      given);
}

// Rows of at least kPiece bytes go in pieces of that size, the last two of which overlap. With 0 they go in one.
template <int64_t kPiece>
bool take_blocks(const Rows& given) {
  Rows rows = given;
  const int64_t bytes = rows.width * rows.steps[0];
  for (int64_t left = rows.height; left > 0; --left, rows.next()) {
    int64_t position = *rows.indices;
    if (!rows.locate(position)) return false;
    const char* from = rows.second + position * rows.axis.stride;
    if (kPiece == 0 || bytes < kPiece) {
      rows.prefetch(rows.second, left);
      std::memcpy(rows.first, from, bytes);
      continue;
    }
    for (int64_t at = 0; at + kPiece < bytes; at += kPiece) std::memcpy(rows.first + at, from + at, kPiece);
    std::memcpy(rows.first + bytes - kPiece, from + bytes - kPiece, kPiece);
  }
  return true;
}

// Calls visit(first, second, offset) at each point that comes before a bad index, in order. With kUnit, the steps are
// those of an index along the last axis of contiguous tensors of kUnit-byte elements, and the operand kIndexed has
// none.
template <int kIndexed, int64_t kUnit, class Visit>
PYDL_INLINE bool each_point(Rows rows, const Visit& visit) {
  const int64_t to = kUnit ? kUnit * (kIndexed != 0) : rows.steps[0], by = kUnit ? 1 : rows.steps[2];
  const int64_t from = kUnit ? kUnit * (kIndexed != 1) : rows.steps[1], stride = kUnit ? kUnit : rows.axis.stride;
  for (int64_t left = rows.height; left > 0; --left, rows.next()) {
    const auto point = [&](int64_t i) {
      int64_t position = rows.indices[i * by];
      return rows.locate(position) && (visit(rows.first + i * to, rows.second + i * from, position * stride), true);
    };
    int64_t i = 0;
    for (; kUnit && i + 4 <= rows.width; i += 4)
      if (!(point(i) && point(i + 1) && point(i + 2) && point(i + 3))) return false;
    for (; i < rows.width; ++i)
      if (!point(i)) return false;
  }
  return true;
}

// The same, for elements of type T. Rows that share their indices and lie apart go four at a time.
template <int kIndexed, class T, class Visit>
PYDL_INLINE bool for_points(Rows rows, const Visit& visit) {
  constexpr int64_t kSize = sizeof(T), kTogether = 4;
  const int64_t down = rows.pitches[0], next = rows.pitches[1];
  if (rows.pitches[2] == 0 && rows.separate && down != 0 && rows.height >= kTogether) {
    Rows fours = rows;
    fours.height /= kTogether, fours.pitches[0] *= kTogether, fours.pitches[1] *= kTogether;
    const bool good = each_point<kIndexed, 0>(fours, [&](char* first, char* second, int64_t offset) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < kTogether; ++k) visit(first + k * down, second + k * next, offset);
    });
    if (!good) return false;
    rows.first += fours.height * fours.pitches[0], rows.second += fours.height * fours.pitches[1];
    rows.height %= kTogether;
  }
  if (kSize == 4 && rows.steps[kIndexed] == 0 && rows.steps[1 - kIndexed] == kSize && rows.steps[2] == 1 &&
      rows.axis.stride == kSize)
    return each_point<kIndexed, kSize>(rows, visit);
  return each_point<kIndexed, 0>(rows, visit);
}

template <class T>
bool take_points(const Rows& rows) {
  return for_points<1, T>(
      rows, [](char* out, char* source, int64_t offset) { element<T>(out) = element<T>(source + offset); });
}

struct Replace {
  template <class T>
  static T of(T, T value) {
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

template <class T, class Rule>
bool put_points(const Rows& rows) {
  return for_points<0, T>(rows, [](char* target, char* value, int64_t offset) {
    element<T>(target + offset) = Rule::of(element<T>(target + offset), element<T>(value));
  });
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
    kernel = blocks ? put_blocks<T, Rule> : put_points<T, Rule>;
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
  if (faulty) Walker::raise_first(context, loop, axis);
}

template <>
void Backend::run(const Context& context, const Take& take) {
  const Loop& loop = take.loop;
  const int64_t size = item_size(take.dtype), bytes = loop.sizes[0] * size;
  const bool blocks = has_blocks(loop) && stride_of(loop, 1, 0) == 1 && bytes >= 8;
  RowsKernel kernel = bytes <= 16    ? take_blocks<8>
                      : bytes <= 32  ? take_blocks<16>
                      : bytes <= 128 ? take_blocks<32>
                                     : take_blocks<0>;
  if (!blocks) with_size(size, [&]<class T>(T) { kernel = take_points<T>; });
  Walker walker(loop, take.dtype, take.axis, true, kernel);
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
    Walker guard(indices, put.dtype, put.axis, true, check_rows);
    guard.cover_all(0.15 * static_cast<double>(indices.count));
    guard.finish(context);
  }
  const bool blocks = has_blocks(loop) && stride_of(loop, 1, 0) <= 1 && loop.sizes[0] >= kShortestBlock;
  Walker walker(loop, put.dtype, put.axis, put.separate, put_kernel(put, blocks));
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
