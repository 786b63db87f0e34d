// The habits that let one kernel source build with nvcc and, against tests/emulator, with the host compiler:
// `launch` in place of <<< >>>, PYDL_SHARED or `dynamic_shared` in place of __shared__, and inline PTX only with
// a body for the emulator (ptx.cuh). The emulator defines PYDL_EMULATED and not __CUDACC__ or __CUDA_ARCH__. It has:
//   threadIdx, blockIdx, blockDim, gridDim, warpSize, __launch_bounds__, __grid_constant__, __align__
//   __syncthreads, __syncthreads_{or,and,count}, __syncwarp, __threadfence, cooperative_groups::this_grid().sync()
//   __shfl{,_up,_down,_xor}_sync, __{ballot,any,all,match_any}_sync
//   atomic{Add,Sub,Min,Max,And,Or,Xor,Exch,CAS}, __ldg, __ldcg, __trap
//   {float,int,uint}{2,4}, uchar4, longlong2, ulonglong2, double2 and their make_ functions
//   <math.h>, min, max, rsqrtf, __expf, __logf, __fdividef, __frcp_rn, __f{add,mul}_rn, __fmaf_rn
//   __float_as_{int,uint}, __{int,uint}_as_float, __popc{,ll}, __clz{,ll}, __ffs, __brev, __umulhi, __umul64hi
// It rejects a read or a write that races with another thread's write, unless both are atomic or both write global
// memory. As on a card, shuffles do not order memory. Kernels must not call memcpy or memset on device memory.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "core/device.h"

// Declares a block's shared variable, aligned to 16 bytes: PYDL_SHARED(partial, float[32]);
#ifdef PYDL_EMULATED
#define PYDL_SHARED(name, ...) auto& name = ::emulator::static_shared<__VA_ARGS__>([] {})
#else
#define PYDL_SHARED(name, ...) __shared__ __align__(16)::pydl::cuda::Same<__VA_ARGS__> name
#endif

namespace pydl::cuda {

template <class T>
using Same = T;

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xffffffffu;

// The `shared_bytes` of the launch, aligned to 128 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
#ifdef PYDL_EMULATED
  return static_cast<T*>(::emulator::dynamic_shared());
#else
  extern __shared__ __align__(128) unsigned char dynamic_bytes[];
  return reinterpret_cast<T*>(dynamic_bytes);
#endif
}

// Raises an error that names `op`, unless `status` is cudaSuccess.
void check(cudaError_t status, const char* op);

// The allocator calls this when it hands out `bytes` of a block of `capacity`. The emulator then fills them with
// NaN and rejects accesses to the rest of the block.
inline void mark_fresh([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes, [[maybe_unused]] size_t capacity,
                       [[maybe_unused]] cudaStream_t stream) {
#ifdef PYDL_EMULATED
  ::emulator::mark_fresh(block, bytes, capacity, stream);
#endif
}

// A kernel's parameter that can be read only once the work before it on the stream has finished. On sm_90, a kernel
// whose parameters are all of this type, or numbers, is started while that work still runs, which hides most of the
// time that a launch takes. Every thread must call `get`. The kernel must not use __ldg or __restrict__, because such
// loads can move ahead of the wait.
template <class T>
class Awaited {
 public:
  Awaited(const T& value) : value_(value) {}

  __device__ __forceinline__ const T& get() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
    return value_;
  }

 private:
  T value_;
};

template <class T>
inline constexpr bool kIsAwaited = false;
template <class T>
inline constexpr bool kIsAwaited<Awaited<T>> = true;

// The blocks of a launch. From sm_90, each `cluster` neighbours along x run together and can share their memory.
struct Grid {
  Grid(dim3 blocks, int cluster = 1) : blocks(blocks), cluster(cluster) {}
  Grid(int64_t blocks, int cluster = 1) : Grid(dim3(static_cast<unsigned>(blocks)), cluster) {}

  dim3 blocks;
  int cluster;
};

struct LaunchShape {
  Grid grid;
  dim3 block;
  size_t shared_bytes;
  bool cooperative, awaits;
};

// The part of `launch` that needs no types.
void start_kernel(const Context& context, const void* kernel, const LaunchShape& shape, const void** arguments);

// Queues `kernel` on the context's stream. With kCooperative all its blocks run at once, and may wait for each other.
template <bool kCooperative = false, class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), Grid grid, dim3 block, size_t shared_bytes,
            const Arguments&... arguments) {
#ifdef PYDL_EMULATED
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes)),
        context.op);
  cudaLaunchAttribute together{cudaLaunchAttributeCooperative, {kCooperative || grid.cluster > 1}};
  const auto stream = static_cast<cudaStream_t>(context.stream);
  const cudaLaunchConfig_t config{grid.blocks, block, shared_bytes, stream, &together, 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), context.op);
#else
  constexpr bool kAwaits =
      (kIsAwaited<Parameters> || ...) && ((kIsAwaited<Parameters> || std::is_arithmetic_v<Parameters>) && ...);
  [&](const Parameters&... values) {
    const void* pointers[] = {&values..., nullptr};
    start_kernel(context, reinterpret_cast<const void*>(kernel), {grid, block, shared_bytes, kCooperative, kAwaits},
                 pointers);
  }(arguments...);
#endif
}

}  // namespace pydl::cuda
