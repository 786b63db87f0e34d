#include "core/error.h"
#include "cuda/device.cuh"

namespace pydl::cuda {

void check(cudaError_t status, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error again
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::Memory : ErrorKind::Runtime, op,
       ": CUDA error: ", cudaGetErrorString(status));
}

}  // namespace pydl::cuda
