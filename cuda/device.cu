#include <cstring>
#include <vector>

#include "core/error.h"
#include "device.cuh"

namespace pydl::cuda {

void check(cudaError_t status, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error again
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::Memory : ErrorKind::Runtime, op,
       ": CUDA error: ", cudaGetErrorString(status));
}

const Card& card(int index) {
  static const std::vector<Card> cards = [] {
    int count = 0;
    check(cudaGetDeviceCount(&count), "cuda");
    std::vector<Card> found;
    for (int i = 0; i < count; ++i) {
      cudaDeviceProp properties;
      check(cudaGetDeviceProperties(&properties, i), "cuda");
      found.push_back({properties.major * 10 + properties.minor, properties.multiProcessorCount,
                       properties.sharedMemPerBlockOptin, std::strstr(properties.name, "GeForce") != nullptr});
    }
    return found;
  }();
  return cards[index];
}

}  // namespace pydl::cuda
