// The habits that let one kernel source build with nvcc and, against tests/emulator, with the host compiler:
// `launch` in place of <<< >>>, PYDL_SHARED or `dynamic_shared` in place of __shared__, and inline PTX only in
// ptx.cuh. The emulator defines PYDL_EMULATED and not __CUDACC__ or __CUDA_ARCH__. It has:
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

// Queues `kernel` on the context's stream. With kCooperative all its blocks run at once, and may wait for each other.
template <bool kCooperative = false, class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
            const Arguments&... arguments) {
  constexpr size_t kSharedWithoutAsking = 48 << 10;
  if (shared_bytes > kSharedWithoutAsking)
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes)),
          context.op);
  cudaLaunchAttribute together{};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = 1;
  const auto stream = static_cast<cudaStream_t>(context.stream);
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, &together, kCooperative};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), context.op);
}

}  // namespace pydl::cuda
