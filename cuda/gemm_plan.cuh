// The choice of kernel, method, tile and split for result [batch, m, n] = sum over k of a [m, k] * b [n, k].
#pragma once

#include "cuda/backend.h"
#include "cuda/gemm_warp.cuh"

namespace pydl::cuda::gemm {

struct Sizes {
  int64_t batch, m, n, k;
};

// What the operands' places in memory mean for the cost.
struct Operands {
  bool a_has_vectors;  // see Source::vectors
  bool b_is_direct;    // the copy engine can read it where it is
  bool interleaved;    // the batches lie side by side, as the groups of a convolution do
};

enum class Engine {
  Warps,       // gemm_block.cuh
  Warpgroups,  // gemm_hopper.cuh
  Threads,     // gemm_narrow.cuh
};

// The rows of a tile, where it is not square.
inline constexpr int kGroupTileRows = 128, kNarrowRows = 4;

// Of a warpgroup kernel: its stages, and the shared memory that it needs beside them.
inline constexpr int kMostStages = 6, kGroupSpareBytes = 2048;

// The threads that share out a square tile.
__host__ __device__ constexpr int team_size(int extent) { return extent == kWarpColumns ? kWarpSize : 2 * extent; }

struct Plan {
  int batch, m, n, k;
  Method method;
  Engine engine;
  int teams;    // for warps: in a block
  bool paired;  // for warpgroups: two blocks with neighbouring rows share their reads of b
  int width;    // of a tile
  int row_tiles, column_tiles, stages;
  // A product with too few tiles to fill the card is split along k.
  int parts, part_depth;
  float cycles;  // an estimate, to choose between plans

  __host__ __device__ bool is_split() const { return method == Method::SplitTf32; }
};

// What matmul_precision() means for a product on this card.
Method choose_method(const Properties& card, const Sizes& sizes);

// Raises if a size is too large for the kernels' 32-bit indices.
Plan make_plan(const Context& context, const Sizes& sizes, const Operands& operands);

}  // namespace pydl::cuda::gemm
