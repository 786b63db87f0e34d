// Indexing. Points that add to one element do so atomically, so the order of a floating-point sum varies.
#include <optional>

#include "cuda/atomic.cuh"
#include "cuda/fault.cuh"
#include "cuda/loop.cuh"
#include "cuda/scan.cuh"
#include "kernels/index.h"

namespace pydl::cuda {
namespace {

struct CheckedAxis {
  IndexedAxis axis;
  FaultReporter faults;

  __device__ __forceinline__ int64_t offset(int64_t index, int64_t if_bad = 0) const {
    const int64_t position = axis.position(index);
    if (axis.holds(position)) return position * axis.stride;
    faults.report(Fault::Index, index, axis.limit);
    return if_bad;
  }
};

// Where the points of a Put go.
struct Places {
  CheckedAxis axis;
  const int64_t* indices;
  const int* refused;  // if not null, whether any index is bad

  // -1 for a point that must not write.
  __device__ __forceinline__ int64_t operator[](int64_t at) const {
    const int64_t offset = axis.offset(indices[at], -1);
    return refused && *refused ? -1 : offset;
  }
};

struct GuardBody {
  static constexpr int kOperands = 3, kPoints = 4;
  Places places;
  int* refused;

  __device__ bool load(const Offsets<3>& at) const { return places[at.of[2]] < 0; }
  __device__ void store(int64_t, bool bad) const {
    if (bad) *refused = 1;
  }
};

struct OffsetsBody {
  static constexpr int kOperands = 3, kPoints = 2;
  CheckedAxis axis;
  int64_t* out;
  Input<int64_t> base, indices;

  __device__ int64_t load(const Offsets<3>& at) const {
    const int64_t start = base[at.of[1]], offset = axis.offset(indices[at.of[2]], -1);
    return start < 0 || offset < 0 ? -1 : start + offset;
  }
  __device__ void store(int64_t at, int64_t offset) const { out[at] = offset; }
};

template <class Word>
struct TakeBody {
  static constexpr int kOperands = 3, kPoints = 4;
  CheckedAxis axis;
  Word* out;
  const Word* source;
  const int64_t* indices;

  __device__ Word load(const Offsets<3>& at) const { return source[at.of[1] + axis.offset(indices[at.of[2]])]; }
  __device__ void store(int64_t at, Word value) const { out[at] = value; }
};

// Four neighbours that share their offset, which may or may not keep them aligned.
struct TakeFour {
  static constexpr int kOperands = 3, kPoints = 2;
  CheckedAxis axis;
  uint32_t* out;
  const uint32_t* source;
  const int64_t* indices;

  __device__ uint4 load(const Offsets<3>& at) const {
    const int64_t offset = axis.offset(indices[at.of[2]]);
    const uint32_t* from = source + at.of[1] + offset;
    return offset % 4 ? uint4{from[0], from[1], from[2], from[3]} : *reinterpret_cast<const uint4*>(from);
  }
  __device__ void store(int64_t at, uint4 values) const { *reinterpret_cast<uint4*>(out + at) = values; }
};

struct AddFour {
  static constexpr int kOperands = 3, kPoints = 2;
  struct Entry {
    int64_t offset;
    Pack<4> values;
  };
  float* target;
  const float* values;
  Places places;

  __device__ Entry load(const Offsets<3>& at) const { return {places[at.of[2]], Pack<4>::load(values, at.of[1])}; }
  __device__ void store(int64_t at, const Entry& entry) const {
    if (entry.offset >= 0) add_atomically(target + at + entry.offset, entry.values, entry.offset % 4 == 0);
  }
};

// Whether Take or Put moves rows of words, as an embedding does, that can go four at a time.
bool moves_fours(const Loop& loop, DType dtype) {
  const Operand* operands = loop.operands;
  return item_size(dtype) == 4 && loop.sizes[0] % 4 == 0 && operands[2].strides[0] == 0 && operands[1].data &&
         is_wide(loop, operands[0], 4) && is_wide(loop, operands[1], 4);
}

// There are no atomics on bytes, so this swaps the word around the byte.
__device__ void add_word(uint8_t* target, uint8_t value, DType dtype) {
  if (!value) return;
  if (dtype == DType::Bool) {
    *target = 1;
    return;
  }
  const auto byte = static_cast<int>(reinterpret_cast<uintptr_t>(target) % 4), shift = 8 * byte;
  auto* word = reinterpret_cast<unsigned*>(target - byte);
  unsigned expected = 0;
  for (;;) {
    const unsigned sum = ((expected >> shift) + value) & 0xffu;
    const unsigned found = atomicCAS(word, expected, (expected & ~(0xffu << shift)) | sum << shift);
    if (found == expected) return;
    expected = found;
  }
}

__device__ void add_word(uint32_t* target, uint32_t value, DType dtype) {
  if (dtype == DType::Float32)
    atomicAdd(reinterpret_cast<float*>(target), __uint_as_float(value));
  else
    atomicAdd(target, value);
}

__device__ void add_word(uint64_t* target, uint64_t value, DType dtype) {
  double real;
  memcpy(&real, &value, sizeof real);
  if (dtype == DType::Float64)
    atomicAdd(reinterpret_cast<double*>(target), real);
  else
    atomicAdd(reinterpret_cast<unsigned long long*>(target), static_cast<unsigned long long>(value));
}

template <class Word>
struct PutBody {
  static constexpr int kOperands = 3, kPoints = 4;
  struct Entry {
    int64_t offset;
    Word value;
  };
  bool accumulate;
  DType dtype;
  Word* target;
  Input<Word> values;
  Places places;

  __device__ Entry load(const Offsets<3>& at) const { return {places[at.of[2]], values[at.of[1]]}; }
  __device__ void store(int64_t at, const Entry& entry) const {
    if (entry.offset < 0) return;
    if (accumulate)
      add_word(target + at + entry.offset, entry.value, dtype);
    else
      target[at + entry.offset] = entry.value;
  }
};

// The merges that have no atomic instruction swap their result in, until no other thread has come between.
template <class Word>
struct MergeBody {
  static constexpr int kOperands = 3, kPoints = 1;
  using Entry = typename PutBody<Word>::Entry;
  PutBody<Word> put;
  Merge merge;

  template <class T>
  __device__ Word merged_as(Word a, Word b) const {
    T x, y;
    memcpy(&x, &a, sizeof x), memcpy(&y, &b, sizeof y);
    x = merged(merge, x, y);
    memcpy(&a, &x, sizeof x);
    return a;
  }

  __device__ Entry load(const Offsets<3>& at) const { return put.load(at); }
  __device__ void store(int64_t at, const Entry& entry) const {
    if (entry.offset < 0) return;
    using Bits = std::conditional_t<sizeof(Word) == 4, unsigned, unsigned long long>;
    auto* word = reinterpret_cast<Bits*>(put.target + at + entry.offset);
    for (Bits found = atomicCAS(word, Bits{0}, Bits{0});;) {
      const Bits old = found;
      Bits next;
      if constexpr (sizeof(Word) == 4)
        next = merged_as<float>(old, entry.value);
      else
        next = put.dtype == DType::Int64 ? merged_as<int64_t>(old, entry.value) : merged_as<double>(old, entry.value);
      if (next == old || (found = atomicCAS(word, old, next)) == old) return;
    }
  }
};

struct NonzeroBody {
  Nonzero nonzero;
  const int64_t* counts;  // of the true elements up to and including each

  __device__ void operator()(int64_t i) const {
    if (!nonzero.mask[i]) return;
    int64_t* out = nonzero.out + (counts[i] - 1) * nonzero.ndim;
#pragma unroll
    for (int d = kMaxDims - 1; d > 0; --d)
      if (d < nonzero.ndim) out[d] = i % nonzero.sizes[d], i /= nonzero.sizes[d];
    out[0] = i;
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const IndexOffsets& index) {
  const Operand* operands = index.loop.operands;
  launch_loop(context, index.loop,
              OffsetsBody{{index.axis, FaultReporter(context)},
                          static_cast<int64_t*>(operands[0].data),
                          Input<int64_t>(operands[1], DType::Int64),
                          Input<int64_t>(operands[2], DType::Int64)});
}

template <>
void Backend::run(const Context& context, const Take& take) {
  const Operand* operands = take.loop.operands;
  const CheckedAxis axis{take.axis, FaultReporter(context)};
  if (moves_fours(take.loop, take.dtype))
    return launch_loop(
        context, packed(take.loop, 4),
        TakeFour{axis, static_cast<uint32_t*>(operands[0].data), static_cast<const uint32_t*>(operands[1].data),
                 static_cast<const int64_t*>(operands[2].data)});
  with_word(take.dtype, [&](auto zero) {
    using Word = decltype(zero);
    launch_loop(context, take.loop,
                TakeBody<Word>{axis, static_cast<Word*>(operands[0].data), static_cast<const Word*>(operands[1].data),
                               static_cast<const int64_t*>(operands[2].data)});
  });
}

template <>
void Backend::run(const Context& context, const Put& put) {
  const Operand* operands = put.loop.operands;
  Places places{{put.axis, FaultReporter(context)}, static_cast<const int64_t*>(operands[2].data), nullptr};
  std::optional<Scratch> verdict;
  if (put.guarded) {
    int* refused = verdict.emplace(context, sizeof(int)).as<int>();
    check(cudaMemsetAsync(refused, 0, sizeof(int), static_cast<cudaStream_t>(context.stream)), context.op);
    launch_loop(context, indices_of(put.loop), GuardBody{places, refused});
    places.refused = refused;
  }
  const bool adds = put.accumulate && put.merge == Merge::Sum;
  // Without an atomic on four floats, neighbouring threads should add to neighbouring elements.
  if (adds && put.dtype == DType::Float32 && properties(context.device.index).architecture == 90 &&
      moves_fours(put.loop, put.dtype))
    return launch_loop(
        context, packed(put.loop, 4),
        AddFour{static_cast<float*>(operands[0].data), static_cast<const float*>(operands[1].data), places});
  with_word(put.dtype, [&](auto zero) {
    using Word = decltype(zero);
    const PutBody<Word> body{adds, put.dtype, static_cast<Word*>(operands[0].data), {operands[1], put.dtype}, places};
    if constexpr (sizeof(Word) > 1)
      if (put.accumulate && !adds) return launch_loop(context, put.loop, MergeBody<Word>{body, put.merge});
    launch_loop(context, put.loop, body);
  });
}

template <>
void Backend::run(const Context& context, const Nonzero& nonzero) {
  const Scratch counts(context, nonzero.count * sizeof(int64_t));
  scan(context, false, DType::Bool, nonzero.mask, DType::Int64, counts.as<int64_t>(), {1, nonzero.count, 1});
  launch_each(context, nonzero.count, NonzeroBody{nonzero, counts.as<int64_t>()});
}

}  // namespace pydl::cuda
