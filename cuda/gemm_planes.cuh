// The operand b [batch, n, k] of a product, written out with the depth innermost, in the form that its kernel takes.
// Warpgroups read it straight from shared memory, so for an accurate product it is already split into two planes.
#pragma once

#include "cuda/gemm_plan.cuh"
#include "cuda/ptx_hopper.cuh"

namespace pydl::cuda::gemm {

struct Planes {
  float* data;
  int batches, rows, depth;  // one batch serves all
  int64_t row_stride, batch_stride;
  bool split;  // if not, the numbers are plain, and the copy engine can round them to TF32

  __host__ __device__ int count() const { return split ? 2 : 1; }

  __device__ __forceinline__ float* at(int batch, int row, int k) const {
    return data + (batches > 1 ? batch : 0) * batch_stride + row * row_stride + k;
  }

  // A number that cannot be split stays whole, and its low part, NaN, spoils every sum that it is in.
  __device__ __forceinline__ void store(int batch, int row, int k, float x) const {
    float* high = at(batch, row, k);
    const bool splits = split && fabsf(x) < 0x1.fep127f;
    *high = splits ? __uint_as_float(tf32::high_part(x)) : x;
    if (!split) return;
    high[batches * batch_stride] = splits ? __uint_as_float(tf32::high_part(tf32::low_part(x))) : NAN;
  }

  // Of split planes.
  __device__ __forceinline__ float load(int batch, int row, int k) const {
    const float* high = at(batch, row, k);
    const float low = high[batches * batch_stride];
    return low == low ? *high + low : *high;
  }

  // Its batches are those of the first plane, and then those of the second.
  MatrixSource as_source() const { return MatrixSource(data, rows, depth, row_stride, batch_stride); }
};

// Memory for the planes of a plan.
class PlaneBuffer {
 public:
  PlaneBuffer(const Context& context, const Plan& plan, int batches);
  const Planes& planes() const { return planes_; }

 private:
  Planes planes_;
  Scratch memory_;
};

// Fills the planes from a matrix.
void pack(const Context& context, Order order, const MatrixSource& b, const Planes& planes);

// Whether the copy engine can read matrices where they are.
inline bool is_mappable(const MatrixSource& matrices) {
  return is_vector_aligned(matrices.data, matrices.outer_stride | matrices.batch_stride) &&
         matrices.outer_stride >= matrices.inners;
}

// For boxes of `box_lines` lines of 32 elements, which the copy engine rounds to TF32 if it `rounds`.
ptx::TensorMap map_matrices(const Context& context, const MatrixSource& matrices, int batches, int box_lines,
                            bool rounds);

}  // namespace pydl::cuda::gemm
