#include "cuda/items.cuh"
#include "kernels/products.h"

namespace pydl::cuda {

template <>
void Backend::run(const Context& context, const Trace& trace) {
  run_items<float>(context, trace);
}

template <>
void Backend::run(const Context& context, const Cross& cross) {
  run_items<float>(context, cross);
}

}  // namespace pydl::cuda
