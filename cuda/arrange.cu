// Triangles, their positions, runs of numbers, and sums of overlapping windows.
#include "cuda/items.cuh"
#include "cuda/loop.cuh"
#include "kernels/arrange.h"

namespace pydl::cuda {
namespace {

template <class Word>
struct Keep {
  static constexpr int kOperands = 3, kPoints = 4;
  Word* out;
  const Word* in;
  int64_t highest;

  __device__ Word load(const Offsets<3>& at) const { return at.of[2] <= highest ? in[at.of[1]] : 0; }
  __device__ void store(int64_t at, Word value) const { out[at] = value; }
};

struct Add {
  static constexpr int kOperands = 2, kPoints = 4;
  float* out;
  const float* in;

  __device__ float load(const Offsets<2>& at) const { return in[at.of[1]]; }
  __device__ void store(int64_t at, float value) const { atomicAdd(out + at, value); }
};

}  // namespace

template <>
void Backend::run(const Context& context, const Triangle& triangle) {
  const Operand* operands = triangle.loop.operands;
  with_word(triangle.dtype, [&](auto zero) {
    using Word = decltype(zero);
    launch_loop(
        context, triangle.loop,
        Keep<Word>{static_cast<Word*>(operands[0].data), static_cast<const Word*>(operands[1].data), triangle.highest});
  });
}

template <>
void Backend::run(const Context& context, const TriangleIndices& indices) {
  run_items<void>(context, indices);
}

template <>
void Backend::run(const Context& context, const RunNumbers& runs) {
  run_items<void>(context, runs);
}

template <>
void Backend::run(const Context& context, const Spread& spread) {
  const Operand* operands = spread.loop.operands;
  launch_loop(context, spread.loop,
              Add{static_cast<float*>(operands[0].data), static_cast<const float*>(operands[1].data)});
}

}  // namespace pydl::cuda
