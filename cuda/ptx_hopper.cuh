// The inline PTX of sm_90a: mbarriers, the tensor copy engine, clusters and warpgroup products. As in ptx.cuh, each
// instruction has a body for the emulator and one for the card. Other architectures compile them to nothing.
#pragma once

#include "cuda/device.cuh"

#ifdef PYDL_EMULATED
#include <hopper.h>
#define PYDL_HOPPER(emulated, ...) ::emulator::emulated
#elif defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define PYDL_HOPPER(emulated, ...) asm volatile(__VA_ARGS__)
#else
#define PYDL_HOPPER(emulated, ...)
#endif

namespace pydl::cuda::ptx {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
#ifdef PYDL_EMULATED
  return static_cast<uint32_t>(static_cast<const char*>(pointer) - dynamic_shared<char>());
#else
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
#endif
}

// An mbarrier in shared memory. A phase ends when `count` arrivals and all expected bytes are in.
struct Barrier {
  uint64_t state;

  __device__ __forceinline__ void init(int count) {
    PYDL_HOPPER(init_barrier(this, count), "mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                "r"(count) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    PYDL_HOPPER(arrive(this, 0), "mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives at the same barrier of the block `rank` of a pair.
  __device__ __forceinline__ void arrive_in(int rank) {
    PYDL_HOPPER(
        arrive(::emulator::in_pair(this, rank), 0),
        "{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::"r"(
            shared_address(this)),
        "r"(rank) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) {
    PYDL_HOPPER(arrive(this, bytes),
                "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                "r"(bytes) : "memory");
  }

  // Arrives once this thread's copy_async calls so far have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    PYDL_HOPPER(arrive_after_copies(this),
                "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Waits for the end of the phase of this parity. Before the first phase, 0, comes one that has ended.
  __device__ __forceinline__ void wait(int parity) {
    PYDL_HOPPER(
        wait_barrier(this, parity),
        "{ .reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra AGAIN; }" ::
            "r"(shared_address(this)),
        "r"(parity) : "memory");
  }
};

// Makes new barriers known to the copy engine and the cluster, from the next synchronisation on.
__device__ __forceinline__ void publish_barriers() {
  PYDL_HOPPER(fence(), "fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" :: : "memory");
}

// A barrier of all threads of a cluster.
__device__ __forceinline__ void sync_cluster() {
  PYDL_HOPPER(sync_grid(), "barrier.cluster.arrive; barrier.cluster.wait;" :: : "memory");
}

// Describes a 3-D array of floats to the copy engine. A kernel takes it as a __grid_constant__ parameter.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

// Starts copying the map's box at (x, y, z) to `to`, with zeros beyond the array. Its bytes count towards `barrier`.
__device__ __forceinline__ void copy_box(float* to, const TensorMap& map, int x, int y, int z, Barrier& barrier) {
  PYDL_HOPPER(copy_box(to, &map, x, y, z, &barrier),
              "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
              "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
              "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&barrier)) : "memory");
}

// The same for both blocks of a pair, with one read.
__device__ __forceinline__ void copy_box_to_pair(float* to, const TensorMap& map, int x, int y, int z,
                                                 Barrier& barrier) {
  PYDL_HOPPER(copy_box_to_pair(to, &map, x, y, z, &barrier),
              "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
              "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
              "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(&barrier)), "h"(uint16_t{3}) : "memory");
}

// Atomic adds to global memory that give nothing back.
__device__ __forceinline__ void add_to(float* at, float value) { atomicAdd(at, value); }
__device__ __forceinline__ void add_to([[maybe_unused]] float2* at, [[maybe_unused]] float2 value) {
#ifdef PYDL_EMULATED
  add_to(&at->x, value.x), add_to(&at->y, value.y);
#elif __CUDA_ARCH__ >= 900
  atomicAdd(at, value);
#endif
}

// A warpgroup is four warps from a multiple of four. All its threads make the calls from here on.
inline constexpr int kWarpgroupSize = 128;

template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  PYDL_HOPPER(need_hopper("setmaxnreg"), "setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  PYDL_HOPPER(need_hopper("setmaxnreg"), "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Names a tile in shared memory, aligned to 1024 bytes, whose rows are 128 bytes along the depth. Piece p of 16 bytes
// of row r lies at piece p ^ r % 8. Adding 2 moves on by one product's 32 bytes of depth, and 8 by one row.
__device__ __forceinline__ uint64_t describe_tile(const void* tile) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62, kEightRows = uint64_t{1024 / 16} << 32, kUnusedStride = 1 << 16;
  return kSwizzle128 | kEightRows | kUnusedStride | (shared_address(tile) & 0x3ffff) >> 4;
}

// Keeps the compiler from putting off the making of an operand until after begin_products.
__device__ __forceinline__ uint32_t settled(uint32_t operand) {
#ifndef PYDL_EMULATED
  asm volatile("" : "+r"(operand));
#endif
  return operand;
}

// Comes between other code's use of some registers and a product's.
__device__ __forceinline__ void begin_products() {
  PYDL_HOPPER(begin_products(), "wgmma.fence.sync.aligned;" :: : "memory");
}

// Closes the group of products since the last one.
__device__ __forceinline__ void commit_products() {
  PYDL_HOPPER(commit_products(), "wgmma.commit_group.sync.aligned;" :: : "memory");
}

// Waits for all but the latest kLeft groups, after which `sums` may be read and the operands overwritten.
template <int kLeft, int kCount>
__device__ __forceinline__ void wait_products([[maybe_unused]] float (&sums)[kCount]) {
  PYDL_HOPPER(wait_products(kLeft), "wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
#ifndef PYDL_EMULATED
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");  // keeps the compiler from reading it earlier
#endif
}

// clang-format off
#define PYDL_SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define PYDL_SUMS_16(i) PYDL_SUMS_4(i), PYDL_SUMS_4(i + 4), PYDL_SUMS_4(i + 8), PYDL_SUMS_4(i + 12)
#define PYDL_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PYDL_NAMES_32 PYDL_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PYDL_NAMES_64 PYDL_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                                    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PYDL_WGMMA(width, operands, flag, ...)                                                                 \
  if constexpr (kWidth == width) {                                                                             \
    PYDL_HOPPER(multiply_async(c, kWidth, a, b, add),                                                          \
                "{ .reg .pred add; setp.ne.b32 add, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" #width     \
                "k8.f32.tf32.tf32 {" operands ", add, 1, 1; }"                                                 \
                : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}));            \
  }

// Starts c [64, kWidth] = a [64, 8] * b [kWidth, 8] transposed in TF32, plus c if `add`. Each warp has 16 rows of a and
// c, with the lanes' shares as in mma_tf32, where c has four more numbers for each 8 columns. `b` comes from
// describe_tile.
template <int kWidth>
__device__ __forceinline__ void multiply_async(float* c, const uint32_t (&a)[4], uint64_t b, bool add) {
  static_assert(kWidth == 32 || kWidth == 64 || kWidth == 128);
  PYDL_WGMMA(32, PYDL_NAMES_16 "}, {%16, %17, %18, %19}, %20", "%21", PYDL_SUMS_16(0))
  PYDL_WGMMA(64, PYDL_NAMES_32 "}, {%32, %33, %34, %35}, %36", "%37", PYDL_SUMS_16(0), PYDL_SUMS_16(16))
  PYDL_WGMMA(128, PYDL_NAMES_64 "}, {%64, %65, %66, %67}, %68", "%69",
             PYDL_SUMS_16(0), PYDL_SUMS_16(16), PYDL_SUMS_16(32), PYDL_SUMS_16(48))
}
// clang-format on

}  // namespace pydl::cuda::ptx
