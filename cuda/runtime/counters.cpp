// Kernels of one stream run one after another, so they share their counters. A graph can be replayed on any stream,
// so its pool has counters of its own.
#include "cuda/runtime/counters.h"

#include <map>
#include <mutex>
#include <tuple>

#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

std::mutex mutex;
auto& known = *new std::map<std::tuple<int, PoolId, void*>, unsigned*>;  // by device, pool and stream

unsigned* make_counters() {
  constexpr size_t kBytes = kArrivalCounters * sizeof(unsigned);
  const char* op = "allocating memory";
  unsigned* counters;
  check(cudaMalloc(&counters, kBytes), op);
  // On a stream of its own, or a capture would record the clearing and every replay would pay for it.
  cudaStream_t aside;
  check(cudaStreamCreateWithFlags(&aside, cudaStreamNonBlocking), op);
  check(cudaMemsetAsync(counters, 0, kBytes, aside), op);
  check(cudaStreamSynchronize(aside), op);
  check(cudaStreamDestroy(aside), op);
  return counters;
}

}  // namespace

unsigned* arrival_counters(const Context& context) {
  const std::lock_guard lock(mutex);
  unsigned*& counters = known[{context.device.index, capture_pool(), context.stream}];
  if (!counters) counters = make_counters();
  return counters;
}

void free_counters(int device, PoolId pool) {
  const std::lock_guard lock(mutex);
  auto at = known.lower_bound({device, pool, nullptr});
  for (; at != known.end() && std::get<0>(at->first) == device && std::get<1>(at->first) == pool;
       at = known.erase(at)) {
    activate(device);
    check(cudaFree(at->second), "freeing memory");
  }
}

}  // namespace pydl::cuda
