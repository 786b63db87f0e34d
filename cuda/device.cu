#include <map>
#include <mutex>

#include "core/error.h"
#include "cuda/device.cuh"
#include "cuda/trials.h"

namespace pydl::cuda {

void check(cudaError_t status, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error again
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::Memory : ErrorKind::Runtime, op,
       ": CUDA error: ", cudaGetErrorString(status));
}

#ifndef PYDL_EMULATED
namespace {

void allow_shared(const Context& context, const void* kernel, size_t bytes) {
  constexpr size_t kSharedWithoutAsking = 24 << 10;  // half of the limit, which also counts static shared memory
  if (bytes <= kSharedWithoutAsking) return;
  static std::mutex mutex;
  static auto& allowed = *new std::map<std::pair<const void*, int>, size_t>;
  const std::lock_guard lock(mutex);
  size_t& most = allowed[{kernel, context.device.index}];
  if (bytes <= most) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)), context.op);
  most = bytes;
}

// Graphs can record the overlap from CUDA 12.3.
bool may_start_early(const Context& context) {
  return CUDART_VERSION >= 12030 && uses_trial(properties(context.device.index), Trial::Overlap);
}

}  // namespace

void start_kernel(const Context& context, const void* kernel, const LaunchShape& shape, const void** arguments) {
  allow_shared(context, kernel, shape.shared_bytes);
  cudaLaunchAttribute attributes[3];
  const auto stream = static_cast<cudaStream_t>(context.stream);
  cudaLaunchConfig_t config{shape.grid.blocks, shape.block, shape.shared_bytes, stream, attributes, 0};
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attributes[config.numAttrs].id = id;
    return attributes[config.numAttrs++].val;
  };
  if (shape.cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
  if (shape.grid.cluster > 1)
    add(cudaLaunchAttributeClusterDimension).clusterDim = {static_cast<unsigned>(shape.grid.cluster), 1, 1};
  if (shape.awaits && !shape.cooperative && may_start_early(context))
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
  check(cudaLaunchKernelExC(&config, kernel, const_cast<void**>(arguments)), context.op);
}
#endif

}  // namespace pydl::cuda
