// Inline PTX for matrices of float16 in shared memory, which needs sm_80.
//
// A square is 8 rows of 8 of them, in 32 neighbouring words of shared memory. In registers, lane 4 * g + t has word
// 4 * g + t of it: columns 2 * t and 2 * t + 1 of row g.
#pragma once

#include "cuda/ptx_hopper.cuh"
#include "cuda/ptx_math.cuh"

namespace pydl::cuda::ptx {

inline constexpr int kSquareWords = 32;

// Keeps the compiler from working the pointer out in some other way.
template <class T>
__device__ __forceinline__ T* settled(T* pointer) {
#if !defined(PYDL_EMULATED)
  asm volatile("" : "+l"(pointer));
#endif
  return pointer;
}

// A store to global memory that the compiler cannot take apart.
__device__ __forceinline__ void store_quad(float* to, float4 quad) {
#if defined(PYDL_EMULATED)
  *reinterpret_cast<float4*>(to) = quad;
#else
  __stwb(reinterpret_cast<float4*>(to), quad);
#endif
}

// A whole warp reads four squares, which lie 0, `near`, `far` and `near + far` words from `shared`.
template <bool kTransposed>
__device__ __forceinline__ void load_squares([[maybe_unused]] uint32_t (&words)[4], const uint32_t* shared, int near,
                                             int far) {
  [[maybe_unused]] const int lane = threadIdx.x % kWarpSize;
  [[maybe_unused]] const auto square = [=](int i) { return shared + (i & 1) * near + (i >> 1) * far; };
#if defined(PYDL_EMULATED)
  const int g = lane / 4, t = lane % 4;
  for (int i = 0; i < 4; ++i) {
    const auto element = [&](int row) { return square(i)[4 * row + g / 2] >> g % 2 * 16 & 0xffff; };
    words[i] = kTransposed ? element(2 * t) | element(2 * t + 1) << 16 : square(i)[lane];
  }
#elif __CUDA_ARCH__ >= 800
  const auto row = shared_address(square(lane / 8) + lane % 8 * 4);
  if constexpr (kTransposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
#endif
}

// A whole warp writes four squares that follow each other.
__device__ __forceinline__ void store_squares(uint32_t* shared, const uint32_t (&words)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) shared[i * kSquareWords + threadIdx.x % kWarpSize] = words[i];
}

// On sm_90a, four warps start products together, which run while the warps go on. The emulator does not model these.
namespace together {

// Whether the library may hold them, and whether the code being compiled does.
#if defined(PYDL_EMULATED)
inline constexpr bool kPossible = false;
#else
inline constexpr bool kPossible = true;
#endif
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr bool kCompiled = true;
#else
inline constexpr bool kCompiled = false;
#endif

// store_squares in one instruction.
__device__ __forceinline__ void store([[maybe_unused]] uint32_t* shared, [[maybe_unused]] const uint32_t (&words)[4]) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  const auto row = shared_address(shared + threadIdx.x % kWarpSize * 4);
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
#endif
}

// Goes between writing squares and the barrier after which products read them.
__device__ __forceinline__ void publish_squares() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// An operand made of squares, which are `depth_words` apart along the product's depth and `side_words` across it.
class Squares {
 public:
  __device__ __forceinline__ Squares(const uint32_t* shared, int depth_words, int side_words)
      : low_(shared_address(shared) % (1 << 18) / 16 | depth_words / 4 << 16), high_(side_words / 4) {}

  // The descriptor of the part that begins `words` further on.
  __device__ __forceinline__ uint64_t at(int words) const { return uint64_t{high_} << 32 | (low_ + words / 4); }

 private:
  uint32_t low_, high_;
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
// c [64, N] = a [64, 16] * b [N, 16]^T, plus c if `add`. Each warp has 16 rows of c, as N / 8 results of mma_half.
template <int kCount>
__device__ __forceinline__ void multiply(float (&c)[kCount], uint64_t a, uint64_t b, bool add) {
  static_assert(kCount == 16 || kCount == 32);
  if constexpr (kCount == 16)
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %18, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
        "{" PYDL_NAMES_16 "}, %16, %17, add, 1, 1, 0, 0; }"
        : PYDL_SUMS_16(0)
        : "l"(a), "l"(b), "r"(int{add}));
  else
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{" PYDL_NAMES_32 "}, %32, %33, add, 1, 1, 0, 0; }"
        : PYDL_SUMS_16(0), PYDL_SUMS_16(16)
        : "l"(a), "l"(b), "r"(int{add}));
}

// The same for a * b [16, N], where each warp has its rows of a as mma_half takes them.
template <int kCount>
__device__ __forceinline__ void multiply(float (&c)[kCount], const uint32_t (&a)[4], uint64_t b, bool add) {
  static_assert(kCount == 16 || kCount == 32);
  if constexpr (kCount == 16)
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %21, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
        "{" PYDL_NAMES_16 "}, {%16, %17, %18, %19}, %20, add, 1, 1, 1; }"
        : PYDL_SUMS_16(0)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}));
  else
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{" PYDL_NAMES_32 "}, {%32, %33, %34, %35}, %36, add, 1, 1, 1; }"
        : PYDL_SUMS_16(0), PYDL_SUMS_16(16)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}));
}
#else
template <class... Operands>
__device__ __forceinline__ void multiply(const Operands&...) {}
#endif

}  // namespace together
}  // namespace pydl::cuda::ptx
