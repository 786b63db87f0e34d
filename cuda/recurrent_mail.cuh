// How the members of a group hand each other numbers, through the second-level cache.
//
// The mail is a ring of boxes, with one for each tile in each of two steps. The last bit of every word says in which
// lap of the ring it was written. So a reader polls the data itself, and one trip through the cache does all: there is
// no flag, fence or barrier. A block can only send a tile's mail once it has read that of the step before from every
// member, and by then they have all finished with the box.
#pragma once

#include "cuda/ptx_sync.cuh"

namespace pydl::cuda::recurrent {

struct Ring {
  int boxes, box_words, words, rewind;  // the last two are kept because the kernels have no registers to spare

  Ring(int count, int each) : boxes(count), box_words(each), words(count * each), rewind(each - words) {}
};

// One thread's place in the current box. The ring must start as zeros.
class Box {
 public:
  __device__ __forceinline__ Box(uint32_t* first, const Ring& ring) : ring_(ring), at_(first), left_(ring.boxes) {}

  __device__ __forceinline__ void advance() {
    const bool wraps = --left_ == 0;
    at_ += wraps ? ring_.rewind : ring_.box_words;
    if (wraps) left_ = ring_.boxes, tag_ ^= 1;
  }

  __device__ __forceinline__ uint32_t* words(int offset = 0) const { return at_ + offset; }
  __device__ __forceinline__ uint32_t tag() const { return tag_; }

  __device__ __forceinline__ void send(int offset, float value) const {
    ptx::store_relaxed(words(offset), tagged(value));
  }
  __device__ __forceinline__ void send(int offset, const float (&values)[4]) const {
    ptx::store_relaxed(reinterpret_cast<uint4*>(words(offset)),
                       make_uint4(tagged(values[0]), tagged(values[1]), tagged(values[2]), tagged(values[3])));
  }

 private:
  __device__ __forceinline__ uint32_t tagged(float value) const { return (__float_as_uint(value) & ~1u) | tag_; }

  const Ring& ring_;
  uint32_t* at_;
  int left_;
  uint32_t tag_ = 1;
};

// Up to kMost runs of four words, kStride words apart, on their way to a thread. The others read as zeros.
// kReach is a bound on their count, which saves instructions.
template <int kMost, int kStride>
class Letter {
 public:
  __device__ __forceinline__ explicit Letter(int count = kMost) : wanted_((1 << count) - 1) {}

  // Starts the loads, and does not wait for them.
  template <int kReach = kMost>
  __device__ __forceinline__ void request(const uint32_t* from) {
    load<kReach>(from, wanted_);
  }

  // Repeats the loads that came too early, until none does.
  template <int kReach = kMost>
  __device__ __forceinline__ void await(const uint32_t* from, uint32_t tag) {
    const auto arrived = [&](int i) {
      return !ptx::last_bit_differs(*reinterpret_cast<const uint4*>(from + i * kStride), tag);
    };
    for (;;) {
      uint32_t early = 0;
#pragma unroll
      for (int i = 0; i < kReach; ++i) early += ptx::last_bit_differs(runs_[i], tag) << i;
      early &= wanted_;
      if (!early) return;
      ptx::yield_until([&] { return arrived(__ffs(early) - 1); });
      load<kReach>(from, early);
    }
  }

  __device__ __forceinline__ float4 operator[](int i) const {
    const auto value = [](uint32_t word) { return __uint_as_float(word & ~1u); };
    return make_float4(value(runs_[i].x), value(runs_[i].y), value(runs_[i].z), value(runs_[i].w));
  }

 private:
  template <int kReach, int kRun = 0>
  __device__ __forceinline__ void load(const uint32_t* from, uint32_t which) {
    ptx::load_relaxed_if<kRun * kStride>(which & 1 << kRun, runs_[kRun], from);
    if constexpr (kRun + 1 < kReach) load<kReach, kRun + 1>(from, which);
  }

  uint32_t wanted_;  // a bit for each run
  uint4 runs_[kMost] = {};
};

}  // namespace pydl::cuda::recurrent
