// Indexing. Where a whole row shares one offset, as in an embedding or a batch of samples, it moves as a block.
#include "kernels/index.h"

#include "cpu/first_fault.h"
#include "cpu/generic/staging.h"

namespace pydl::cpu::generic {
namespace {

// Calls row(first, second, offsets, width) for each row of the points [begin, end) of a Take or a Put.
template <class T, class Row>
void for_rows(const Loop& loop, DType dtype, int64_t begin, int64_t end, const Row& row) {
  const Elements second(loop, 1, dtype);
  const int64_t pitches[] = {stride_of(loop, 0, 1), stride_of(loop, 1, 1), stride_of(loop, 2, 1)};
  for_rectangles(loop, begin, end, [&](const int64_t* at, int64_t width, int64_t height) {
    T* a = static_cast<T*>(loop.operands[0].data) + at[0];
    const T* b = reinterpret_cast<const T*>(second.at(at[1]).data);
    const int64_t* offsets = static_cast<const int64_t*>(loop.operands[2].data) + at[2];
    for (int64_t r = 0; r < height; ++r) row(a + r * pitches[0], b + r * pitches[1], offsets + r * pitches[2], width);
  });
}

struct Steps {
  int64_t first, second, offsets;

  explicit Steps(const Loop& loop)
      : first(stride_of(loop, 0, 0)), second(stride_of(loop, 1, 0)), offsets(stride_of(loop, 2, 0)) {}
  bool blocks() const { return first == 1 && second == 1 && offsets == 0; }
};

Nanoseconds cost_of(const Loop& loop, DType dtype) {
  const double per_point = Steps(loop).blocks() ? 0.03 * static_cast<double>(item_size(dtype)) : 1;
  return static_cast<double>(loop.count) * (per_point + 5 / static_cast<double>(loop.sizes[0]));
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

// Points may collide, so they apply in order on one thread; the pool only answers Ctrl-C between the parts.
template <class T, class Combine>
void put(const Put& put, const Combine& combine) {
  const Steps steps(put.loop);
  const Nanoseconds cost = cost_of(put.loop, put.dtype);
  const int64_t count = put.loop.count, parts = lesser(count, 1 + static_cast<int64_t>(cost / 1e7));
  parallel_tasks(parts, cost, 1, [&](int64_t part, int) {
    for_rows<T>(put.loop, put.dtype, count * part / parts, count * (part + 1) / parts,
                [=](T* target, const T* value, const int64_t* offsets, int64_t width) {
                  if (steps.blocks()) {
                    target += *offsets;
                    for (int64_t i = 0; i < width; ++i) target[i] = combine(target[i], value[i]);
                    return;
                  }
                  for (int64_t i = 0; i < width; ++i) {
                    T& element = target[i * steps.first + offsets[i * steps.offsets]];
                    element = combine(element, value[i * steps.second]);
                  }
                });
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const IndexOffsets& contract) {
  const Loop& loop = contract.loop;
  const Elements out(loop, 0, DType::Int64), base(loop, 1, DType::Int64), index(loop, 2, DType::Int64);
  FirstFault fault;
  parallel_rectangles(loop, 0.6, [&](const int64_t* at, int64_t width, int64_t height) {
    const int64_t limit = contract.limit, stride = contract.stride, wrap = contract.wraps ? limit : 0;
    const Strided to = out.at(at[0]), bases = base.at(at[1]), indices = index.at(at[2]);
    for (int64_t row = 0; row < height; ++row) {
      const auto start = [row](const Strided& operand) {
        return reinterpret_cast<int64_t*>(operand.data) + row * operand.pitch;
      };
      int64_t *offset = start(to), *from = start(bases), *given = start(indices);
      for (int64_t i = 0; i < width; ++i, offset += to.step, from += bases.step, given += indices.step) {
        int64_t position = *given + (*given >> 63 & wrap);
        if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(limit)) [[unlikely]] {
          fault.report(offset - static_cast<int64_t*>(loop.operands[0].data), *given);
          position = 0;
        }
        *offset = *from + position * stride;
      }
    }
  });
  fault.raise_if_any(context.op, Fault::Index, contract.limit);
}

template <>
void Backend::run(const Context&, const Take& take) {
  const Steps steps(take.loop);
  with_size(item_size(take.dtype), [&]<class T>(T) {
    parallel_ranges(take.loop.count, 64, cost_of(take.loop, take.dtype), [&](int64_t begin, int64_t end) {
      for_rows<T>(take.loop, take.dtype, begin, end,
                  [=](T* out, const T* source, const int64_t* offsets, int64_t width) {
                    if (steps.blocks() && width >= 8) {
                      std::memcpy(out, source + *offsets, width * sizeof(T));
                      return;
                    }
                    for (int64_t i = 0; i < width; ++i)
                      out[i * steps.first] = source[i * steps.second + offsets[i * steps.offsets]];
                  });
    });
  });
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
  const auto* mask = reinterpret_cast<const uint8_t*>(nonzero.mask);
  // Every position is written and only the true ones are kept, which needs a true one still to come.
  int64_t end = nonzero.count;
  while (!mask[end - 1]) --end;
  int64_t* out = nonzero.out;
  for (int64_t start = 0; start < end; start += 8) {
    uint64_t eight = 1;
    if (start + 8 <= end) std::memcpy(&eight, mask + start, 8);
    if (!eight) continue;
    for (int64_t i = start; i < lesser(start + 8, end); ++i) {
      *out = i;
      out += mask[i] != 0;
    }
  }
}

}  // namespace pydl::cpu::generic
