// Indexing. Where a whole row shares one index, as in an embedding or a batch of samples, it moves as a block.
#include "kernels/index.h"

#include <atomic>

#include "cpu/first_fault.h"
#include "cpu/generic/divisor.h"
#include "cpu/generic/staging.h"

namespace pydl::cpu::generic {
namespace {

// A rectangle of a Take or a Put.
template <class T>
struct Rows {
  T* first;
  const T* second;
  const int64_t* indices;
  int64_t steps[3], pitches[3];
  int64_t width, height;

  void next() { first += pitches[0], second += pitches[1], indices += pitches[2]; }
};

// Calls body(rows) for rectangles that cover the points [begin, end) in order.
template <class T, class Body>
void for_rows(const Loop& loop, DType dtype, int64_t begin, int64_t end, const Body& body) {
  const Elements second(loop, 1, dtype);
  Rows<T> rows;
  for (int i = 0; i < 3; ++i) rows.steps[i] = stride_of(loop, i, 0), rows.pitches[i] = stride_of(loop, i, 1);
  for_rectangles(loop, begin, end, [&](const int64_t* at, int64_t width, int64_t height) {
    rows.first = static_cast<T*>(loop.operands[0].data) + at[0];
    rows.second = reinterpret_cast<const T*>(second.at(at[1]).data);
    rows.indices = static_cast<const int64_t*>(loop.operands[2].data) + at[2];
    rows.width = width, rows.height = height;
    body(rows);
  });
}

constexpr int64_t kShortestBlock = 8, kRowsAhead = 4;

bool moves_blocks(const Loop& loop) {
  return stride_of(loop, 0, 0) == 1 && stride_of(loop, 1, 0) <= 1 && stride_of(loop, 2, 0) == 0 &&
         loop.sizes[0] >= kShortestBlock;
}

Nanoseconds cost_of(const Loop& loop, DType dtype) {
  const double per_point = moves_blocks(loop) ? 0.03 * static_cast<double>(item_size(dtype)) : 1;
  return static_cast<double>(loop.count) * (per_point + 5 / static_cast<double>(loop.sizes[0]));
}

template <class T>
void take_rows(Rows<T> rows, IndexedAxis axis, const void* out, FirstFault& fault) {
  const auto offset = [&](int64_t index, const T* place) {
    const int64_t position = axis.position(index);
    if (axis.holds(position)) [[likely]]
      return position * axis.stride;
    fault.report(place - static_cast<const T*>(out), index);
    return int64_t{0};
  };
  const auto [to, from, by] = rows.steps;
  if (to == 1 && from == 1 && by == 0 && rows.width >= kShortestBlock) {
    for (int64_t left = rows.height; left > 0; --left, rows.next()) {
      if (left > kRowsAhead)
        if (const int64_t later = rows.indices[kRowsAhead * rows.pitches[2]]; axis.holds(later))
          __builtin_prefetch(rows.second + later * axis.stride);
      std::memcpy(rows.first, rows.second + offset(*rows.indices, rows.first), rows.width * sizeof(T));
    }
    return;
  }
  for (int64_t left = rows.height; left > 0; --left, rows.next())
    for (int64_t i = 0; i < rows.width; ++i)
      rows.first[i * to] = rows.second[i * from + offset(rows.indices[i * by], rows.first + i * to)];
}

template <class T>
T added(T a, T b) {
  if constexpr (std::is_same_v<T, bool>)
    return a | b;
  else if constexpr (std::is_integral_v<T>)
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  else
    return a + b;
}

// Puts those blocks whose offsets, scattered by a hash, fall to `share` of `shares`.
template <class T, class Combine>
void put_blocks(Rows<T> rows, uint64_t share, uint64_t shares, Combine combine) {
  for (int64_t left = rows.height; left > 0; --left, rows.next()) {
    if (high_product(static_cast<uint64_t>(*rows.indices) * 0x9E3779B97F4A7C15, shares) != share) continue;
    T* target = rows.first + *rows.indices;
    if (const T value = *rows.second; rows.steps[1] == 0)
      for (int64_t i = 0; i < rows.width; ++i) target[i] = combine(target[i], value);
    else
      for (int64_t i = 0; i < rows.width; ++i) target[i] = combine(target[i], rows.second[i]);
  }
}

template <class T, class Combine>
void put_points(Rows<T> rows, Combine combine) {
  const auto [to, from, by] = rows.steps;
  for (int64_t left = rows.height; left > 0; --left, rows.next())
    for (int64_t i = 0; i < rows.width; ++i) {
      T& element = rows.first[i * to + rows.indices[i * by]];
      element = combine(element, rows.second[i * from]);
    }
}

// The part of a loop from `begin` to `end` along one axis.
Loop part_of(Loop loop, DType dtype, int axis, int64_t begin, int64_t end) {
  loop.count = loop.count / loop.sizes[axis] * (end - begin);
  loop.sizes[axis] = end - begin;
  for (int i = 0; i < 3; ++i)
    if (Operand& operand = loop.operands[i]; operand.data)
      operand.data = static_cast<char*>(operand.data) + begin * operand.strides[axis] * (i < 2 ? item_size(dtype) : 8);
  return loop;
}

// Points that collide must apply in order, so each element of the target belongs to one thread: by its place along an
// axis that is not indexed, or else by its block's offset.
template <class T, class Combine>
void put(const Put& put, Combine combine) {
  const Loop& loop = put.loop;
  const bool blocks = moves_blocks(loop);
  const Nanoseconds cost = cost_of(loop, put.dtype);
  const auto cover = [&](const Loop& own, int64_t begin, int64_t end, int64_t share, int64_t shares) {
    for_rows<T>(own, put.dtype, begin, end, [=](Rows<T> rows) {
      blocks ? vectorised([=] { put_blocks(rows, share, shares, combine); }) : put_points(rows, combine);
    });
  };
  const int threads = put.separate ? threads_for(cost) : 1;
  // Between its parts, the pool answers Ctrl-C.
  const int64_t parts = threads * (1 + static_cast<int64_t>(cost / threads / 5e7));
  // Narrow shares of a row would have cache lines in common.
  const int64_t narrowest = blocks ? 512 : 32;
  int axis = threads > 1 ? loop.ndim - 1 : -1;
  while (axis >= 0 && (!stride_of(loop, 0, axis) || loop.sizes[axis] < parts * (axis ? 1 : narrowest))) --axis;
  const bool hashes = axis < 0 && blocks && threads > 1;
  parallel_tasks(parts, cost, axis >= 0 || hashes ? threads : 1, [&](int64_t part, int) {
    if (hashes) return cover(loop, 0, loop.count, part, parts);
    if (axis < 0) return cover(loop, loop.count * part / parts, loop.count * (part + 1) / parts, 0, 1);
    const Loop own =
        part_of(loop, put.dtype, axis, loop.sizes[axis] * part / parts, loop.sizes[axis] * (part + 1) / parts);
    cover(own, 0, own.count, 0, 1);
  });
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
  if (!faulty) return;
  for_rectangles(loop, 0, loop.count, [&](const int64_t* at, int64_t width, int64_t height) {
    const int64_t* indices = static_cast<const int64_t*>(loop.operands[2].data) + at[2];
    for (int64_t i = 0; i < width * height; ++i) {
      const int64_t index = indices[i / width * stride_of(loop, 2, 1) + i % width * stride_of(loop, 2, 0)];
      if (!axis.holds(axis.position(index))) raise_fault(context.op, Fault::Index, index, axis.limit);
    }
  });
}

template <>
void Backend::run(const Context& context, const Take& take) {
  FirstFault fault;
  with_size(item_size(take.dtype), [&]<class T>(T) {
    parallel_ranges(take.loop.count, 64, cost_of(take.loop, take.dtype), [&](int64_t begin, int64_t end) {
      for_rows<T>(take.loop, take.dtype, begin, end,
                  [&](const Rows<T>& rows) { take_rows(rows, take.axis, take.loop.operands[0].data, fault); });
    });
  });
  fault.raise_if_any(context.op, Fault::Index, take.axis.limit);
}

template <>
void Backend::run(const Context&, const Put& contract) {
  if (contract.accumulate)
    with_type(contract.dtype, [&]<class T>(T) { put<T>(contract, [](T old, T value) { return added(old, value); }); });
  else
    with_size(item_size(contract.dtype), [&]<class T>(T) { put<T>(contract, [](T, T value) { return value; }); });
}

template <>
void Backend::run(const Context&, const Nonzero& nonzero) {
  constexpr int64_t kStretch = 1024;
  const auto* mask = reinterpret_cast<const uint8_t*>(nonzero.mask);
  const int ndim = nonzero.ndim;
  Divisor sizes[kMaxDims];
  for (int d = 1; d < ndim; ++d) sizes[d] = Divisor(nonzero.sizes[d]);
  int64_t* out = nonzero.out;
  for (int64_t start = 0, count = nonzero.count; start < count; start += kStretch) {
    // Every position is written, and only the true ones are kept.
    uint64_t places[kStretch];
    int64_t found = 0, at = start;
    const int64_t end = lesser(start + kStretch, count);
    for (uint64_t eight; at + 8 <= end; at += 8) {
      std::memcpy(&eight, mask + at, 8);
      if (!eight) continue;
      for (int i = 0; i < 8; ++i) places[found] = at + i, found += mask[at + i] != 0;
    }
    for (; at < end; ++at) places[found] = at, found += mask[at] != 0;
    for (int d = ndim - 1; d > 0; --d) {
      const Divisor size = sizes[d];
      for (int64_t i = 0; i < found; ++i) out[i * ndim + d] = static_cast<int64_t>(size.peel(places[i]));
    }
    for (int64_t i = 0; i < found; ++i) out[i * ndim] = static_cast<int64_t>(places[i]);
    out += found * ndim;
  }
}

}  // namespace pydl::cpu::generic
