// A row is moved in chunks of the widest size that it holds. The last chunk overlaps the one before it, so a short row
// costs two moves, with no call and no remainder.
#include "cpu/generic/movers.h"

#include <utility>

namespace pydl::cpu::generic {
namespace {

template <class T, int kBytes>
struct Chunk {
  typedef T Type __attribute__((vector_size(kBytes)));
};

// Lane i of `to` becomes lane kPick[i] of a and b laid end to end.
template <int... kPick, class V>
PYDL_INLINE void shuffle(V& to, const V& a, const V& b) {
#if defined(__clang__)
  to = __builtin_shufflevector(a, b, kPick...);
#else
  to = __builtin_shuffle(a, b, V{kPick...});
#endif
}

// out[i] = in[i * kStep] for each of kLane.
template <int kStep, class T, int... kLane>
PYDL_INLINE void move_chunk(T* out, const T* in, std::integer_sequence<int, kLane...>) {
  constexpr int kCount = sizeof...(kLane);
  using V = typename Chunk<T, kCount * sizeof(T)>::Type;
  [[maybe_unused]] V a, b;
  if constexpr (kStep == 0) {
    a = V{} + *in;
  } else {
    std::memcpy(&a, kStep < 0 ? in + 1 - kCount : in, sizeof a);
    if constexpr (kStep == -1) shuffle<(kCount - 1 - kLane)...>(a, a, a);
    if constexpr (kStep == 2) {
      // The second half ends with the last element that is wanted, so nothing past it is read.
      std::memcpy(&b, in + kCount - 1, sizeof b);
      shuffle<(2 * kLane + (2 * kLane >= kCount))...>(a, a, b);
    }
  }
  std::memcpy(out, &a, sizeof a);
}

template <class T, int kStep, int kBytes>
void move_chunks(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  constexpr int kCount = kBytes / sizeof(T);
  constexpr auto kLanes = std::make_integer_sequence<int, kCount>{};
  const int64_t to_pitch = to.pitch, from_pitch = from.pitch, last = width - kCount;
  T* out = reinterpret_cast<T*>(to.data);
  const T* in = reinterpret_cast<const T*>(from.data);
  if (last <= kCount) {
    for (; height > 0; --height, out += to_pitch, in += from_pitch) {
      move_chunk<kStep>(out, in, kLanes);
      move_chunk<kStep>(out + last, in + last * kStep, kLanes);
    }
  } else if constexpr (kBytes >= 16) {
    // Long rows are stored at aligned places.
    const uintptr_t low_bits = width >= 16 * kCount ? kBytes - 1 : 0;
    for (; height > 0; --height, out += to_pitch, in += from_pitch) {
      const T first = *in;
      const T* source = kStep ? in : &first;
      move_chunk<kStep>(out, source, kLanes);
      int64_t i = kCount - (reinterpret_cast<uintptr_t>(out) & low_bits) / sizeof(T);
      for (; i + kCount < last; i += 2 * kCount) {
        move_chunk<kStep>(out + i, source + i * kStep, kLanes);
        move_chunk<kStep>(out + i + kCount, source + (i + kCount) * kStep, kLanes);
      }
      if (i < last) move_chunk<kStep>(out + i, source + i * kStep, kLanes);
      move_chunk<kStep>(out + last, source + last * kStep, kLanes);
    }
  }
}

#if defined(__x86_64__)
// Wider chunks would gain only within the L1 cache.
template <class T, int kStep>
__attribute__((target("avx2"), flatten)) void move_wide_chunks(const Strided& to, const Strided& from, int64_t width,
                                                               int64_t height) {
  move_chunks<T, kStep, 32>(to, from, width, height);
}
#endif

template <class T>
void move_elements(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  const auto line = [](T* out, int64_t out_step, const T* in, int64_t in_step, int64_t count) {
#pragma GCC unroll 4
    for (; count > 0; --count, out += out_step, in += in_step) *out = *in;
  };
  T* const out = reinterpret_cast<T*>(to.data);
  const T* const in = reinterpret_cast<const T*>(from.data);
  if (width >= 8 || width >= height) {
    for (int64_t row = 0; row < height; ++row)
      line(out + row * to.pitch, to.step, in + row * from.pitch, from.step, width);
    return;
  }
  // Short rows: go down the columns instead, a few cache lines at a time.
  constexpr int64_t kStrip = 64;
  for (int64_t row = 0; row < height; row += kStrip)
    for (int64_t column = 0; column < width; ++column)
      line(out + row * to.pitch + column * to.step, to.pitch, in + row * from.pitch + column * from.step, from.pitch,
           lesser(kStrip, height - row));
}

template <class T>
void move_transposed(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  const Tile tile{from.data, to.data, from.step, to.pitch, width, height};
  sizeof(T) == 4 ? transpose_words(tile) : float64::transpose_tile(tile);
}

template <class T, int kStep>
Mover chunk_mover(int64_t width) {
  const int64_t bytes = width * sizeof(T);
#if defined(__x86_64__)
  if (bytes >= 32 && vector_bytes >= 32) return move_wide_chunks<T, kStep>;
#endif
  if (bytes >= 16) return move_chunks<T, kStep, 16>;
  if constexpr (sizeof(T) <= 4)
    if (bytes >= 8) return move_chunks<T, kStep, 8>;
  if constexpr (sizeof(T) == 1 && kStep == 1)
    if (bytes >= 4) return move_chunks<T, kStep, 4>;
  return move_elements<T>;
}

// The C library may use string instructions, which need not read the lines that they overwrite. They are slow between
// places of different alignment.
template <class T, int kStep>
void move_long_rows(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  for (int64_t row = 0; row < height; ++row) {
    char *out = to.data + row * to.pitch * int64_t{sizeof(T)}, *in = from.data + row * from.pitch * int64_t{sizeof(T)};
    if (kStep == 0 && *reinterpret_cast<const T*>(in) == 0)
      std::memset(out, 0, width * sizeof(T));
    else if (kStep == 1 && (out - in) % 64 == 0)
      std::memmove(out, in, width * sizeof(T));
    else
      chunk_mover<T, kStep>(width)({out, 1, 0}, {in, kStep, 0}, width, 1);
  }
}

template <class T>
Mover typed_mover(const Strided& to, const Strided& from, int64_t width, int64_t height) {
  constexpr int64_t kLong = 4096 / sizeof(T);
  if (to.step != 1) return move_elements<T>;
  if (from.step == 1) return width >= kLong ? move_long_rows<T, 1> : chunk_mover<T, 1>(width);
  if (from.step == 0) return width >= kLong ? move_long_rows<T, 0> : chunk_mover<T, 0>(width);
  if (from.step == -1) return chunk_mover<T, -1>(width);
  if (from.step == 2) return chunk_mover<T, 2>(width);
  if constexpr (sizeof(T) > 1) {
    const bool interleaves = to.pitch == width || from.step == height;
    if (from.pitch == 1 && lesser(width, height) >= (interleaves ? 2 : 4) && width * height >= 16)
      return move_transposed<T>;
  }
  return move_elements<T>;
}

}  // namespace

Mover mover_for(int64_t size, const Strided& to, const Strided& from, int64_t width, int64_t height) {
  return size == 4   ? typed_mover<uint32_t>(to, from, width, height)
         : size == 8 ? typed_mover<uint64_t>(to, from, width, height)
                     : typed_mover<uint8_t>(to, from, width, height);
}

}  // namespace pydl::cpu::generic
