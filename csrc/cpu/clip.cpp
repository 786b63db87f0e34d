// Gradient clipping, an array at a time.
#include "kernels/clip.h"

#include "cpu/backend.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"

namespace pydl::cpu::PYDL_COPY {

template <>
void Backend::run(const Context& context, const JointNorm& joint) {
  const Scratch scratch(context, joint.count * sizeof(real));
  real* norms = scratch.as<real>();
  for (int64_t i = 0; i < joint.count; ++i)
    run(context, Reduce{ReduceOp::Norm2, joint.arrays[i].data, norms + i, {1, joint.arrays[i].count, 1}, 1});
  run(context, Reduce{ReduceOp::Norm2, norms, joint.norm, {1, joint.count, 1}, 1});
}

template <>
void Backend::run(const Context& context, const ClipToNorm& clip) {
  const double factor = formula::clip_factor(*static_cast<const real*>(clip.norm), static_cast<real>(clip.limit));
  for (int64_t i = 0; factor != 1 && i < clip.count; ++i) {
    const int64_t count = clip.arrays[i].count;
    const Operand values{clip.arrays[i].data, {1}, {}};
    run(context, Map{MapOp::Mul, 0, 0, {1, 3, count, {count}, {values, values, {nullptr, {}, Scalar(factor)}}}});
  }
}

}  // namespace pydl::cpu::PYDL_COPY
