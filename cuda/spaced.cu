#include "cuda/threads.cuh"
#include "cuda/typed.cuh"
#include "kernels/spaced.h"

namespace pydl::cuda {
namespace {

struct SpacedBody {
  Spaced job;

  __device__ void operator()(int64_t i) const {
    store_as(job.dtype, job.out, i, job.powers ? pow(job.base, job.value(i)) : job.value(i));
  }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Spaced& job) {
  launch_each(context, job.count, SpacedBody{job});
}

}  // namespace pydl::cuda
