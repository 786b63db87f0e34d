// The steps of a recurrent layer. A warp takes a tile of 8 rows by 4 units. Its lanes share out the inner axis of the
// product, and then exchange their sums so that each lane has all gates of one unit of one row, and finishes it.
//
// If the weights fit the card's shared memory, one cooperative launch takes all steps: each block keeps its units'
// weights on the chip, and the grid meets once a step. Otherwise they are packed once, and a step is one launch.
#include <cooperative_groups.h>

#include "cuda/threads.cuh"
#include "kernels/recurrent_formulas.h"

namespace pydl::cuda {
namespace {

constexpr int kRows = 8, kUnits = 4, kWarps = kThreads / kWarpSize;
static_assert(kRows * kUnits == kWarpSize);

// A strip is kUnits neighbouring units of one direction. Blocks take strips along x, and tiles of rows along y.
struct Layout {
  int units, depth;  // H, and G * H
  int strips_per_direction, strips, row_tiles;
  int strips_per_block;

  __host__ __device__ int64_t strip_size() const { return int64_t{kUnits} * depth; }
};

struct Tile {
  int direction, first_row, first_unit;
  const float* weights;  // of its strip

  // The lane's own element.
  __device__ __forceinline__ int row() const { return first_row + threadIdx.x % kWarpSize / kUnits; }
  __device__ __forceinline__ int unit() const { return first_unit + threadIdx.x % kUnits; }
};

// Each lane comes with a part of every sum of the tile, and leaves with the whole of its own in sums[0].
template <int kHalf = kWarpSize / 2>
__device__ __forceinline__ void gather_sums(float (&sums)[kWarpSize]) {
  const bool upper = threadIdx.x & kHalf;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float low = sums[i], high = sums[i + kHalf];
    sums[i] = (upper ? high : low) + __shfl_xor_sync(kFullWarp, upper ? low : high, kHalf);
  }
  if constexpr (kHalf > 1) gather_sums<kHalf / 2>(sums);
}

// result[p] = the lane's row times its unit's weights [kUnits, kParts, depth], where row i is at row_at(i).
template <int kParts, class RowAt>
__device__ __forceinline__ void multiply(const float* weights, int depth, RowAt row_at, float (&result)[kParts]) {
  const float* rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = row_at(i);
  float sums[kParts][kWarpSize] = {};
#pragma unroll(kParts == 1 ? 4 : 2)
  for (int k = threadIdx.x % kWarpSize; k < depth; k += kWarpSize) {
    float left[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) left[i] = rows[i][k];
#pragma unroll
    for (int column = 0; column < kUnits * kParts; ++column) {
      const float right = weights[column * depth + k];
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[column % kParts][i * kUnits + column / kParts] += left[i] * right;
    }
  }
#pragma unroll
  for (int p = 0; p < kParts; ++p) {
    gather_sums(sums[p]);
    result[p] = sums[p][0];
  }
}

__device__ __forceinline__ float* floats(void* array) { return static_cast<float*>(array); }
__device__ __forceinline__ const float* floats(const void* array) { return static_cast<const float*>(array); }

template <Cell kCell>
struct Forward {
  using Unit = formula::CellUnit<kCell, float>;
  static constexpr bool kForward = true;

  RecurrentForward r;

  __device__ __forceinline__ void operator()(const Tile& tile, int64_t taken) const {
    const int d = tile.direction, units = r.shape.units;
    const StepTokens step = r.shape.step(d, taken), earlier = r.shape.step(d, taken - 1);
    if (tile.first_row >= step.rows) return;
    const auto y_of = [&](int64_t token) { return floats(r.y) + (token * r.shape.directions + d) * units; };
    const auto h_before = [&](int64_t row) -> const float* {
      return row < earlier.rows ? y_of(earlier.first + row) : floats(r.h0) + (d * r.shape.batch + row) * units;
    };
    float sums[Unit::kGates];
    multiply(tile.weights, units, [&](int i) { return h_before(lesser(tile.first_row + i, step.rows - 1)); }, sums);

    const int row = tile.row(), u = tile.unit();
    if (row >= step.rows || u >= units) return;
    const RecurrentTrace& trace = r.trace[d];
    const int64_t token = step.first + row, state = (d * r.shape.batch + row) * units + u;
    float* gates = floats(trace.gates) + token * Unit::kGates * units + u;
    Unit unit{};
#pragma unroll
    for (int g = 0; g < Unit::kGates; ++g) {
      const float sum = sums[g] + (r.bias[d] ? floats(r.bias[d])[g * units + u] : 0);
      const bool apart = kCell == Cell::Gru && g == 2;
      unit.gates[g] = gates[g * units] + (apart ? 0 : sum);
      if (apart) unit.memo = sum;
    }
    unit.previous = h_before(row)[u];
    if constexpr (kCell == Cell::Lstm) unit.memo = floats(row < earlier.rows ? r.c : r.c0)[state];
    float c = 0;
    const float h = unit.advance(c);
    y_of(token)[u] = floats(r.h)[state] = h;
    if constexpr (kCell == Cell::Lstm) floats(r.c)[state] = c;
    if (!trace.previous) return;
#pragma unroll
    for (int g = 0; g < Unit::kGates; ++g) gates[g * units] = unit.gates[g];
    floats(trace.previous)[token * units + u] = unit.previous;
    if constexpr (Unit::kHasMemo) floats(trace.memo)[token * units + u] = unit.memo;
  }
};

// A phase adds the product of the step after its own to dh, and then goes back through its own step's gates.
template <Cell kCell>
struct Backward {
  using Unit = formula::CellUnit<kCell, float>;
  static constexpr bool kForward = false;

  RecurrentBackward r;

  __device__ __forceinline__ void operator()(const Tile& tile, int64_t phase) const {
    const int d = tile.direction, units = r.shape.units, width = Unit::kGates * units;
    const StepTokens step = r.shape.step(d, r.shape.steps - 1 - phase), later = r.shape.step(d, r.shape.steps - phase);
    float sum[1] = {};
    if (tile.first_row < later.rows) {
      const float* rows = floats(r.drecurrent[d]) + later.first * width;
      multiply(
          tile.weights, width, [&](int i) { return rows + lesser(tile.first_row + i, later.rows - 1) * width; }, sum);
    }

    const int row = tile.row(), u = tile.unit();
    if (row >= greater(step.rows, later.rows) || u >= units) return;
    const int64_t token = step.first + row, state = (d * r.shape.batch + row) * units + u;
    float dh = floats(r.dh)[state] + (row < later.rows ? sum[0] : 0);
    if (row < step.rows) {
      const RecurrentTrace& trace = r.trace[d];
      const int64_t gate = token * width + u;
      Unit unit{};
#pragma unroll
      for (int g = 0; g < Unit::kGates; ++g) unit.gates[g] = floats(trace.gates)[gate + g * units];
      if constexpr (kCell == Cell::Gru) unit.previous = floats(trace.previous)[token * units + u];
      if constexpr (Unit::kHasMemo) unit.memo = floats(trace.memo)[token * units + u];
      if (r.dy) dh += floats(r.dy)[(token * r.shape.directions + d) * units + u];
      float dc = kCell == Cell::Lstm ? floats(r.dc)[state] : 0, dprojected[Unit::kGates], drecurrent[Unit::kGates];
      unit.retreat(dh, dc, dprojected, drecurrent);
      if constexpr (kCell == Cell::Lstm) floats(r.dc)[state] = dc;
#pragma unroll
      for (int g = 0; g < Unit::kGates; ++g) {
        floats(r.dprojected[d])[gate + g * units] = dprojected[g];
        if constexpr (kCell == Cell::Gru) floats(r.drecurrent[d])[gate + g * units] = drecurrent[g];
      }
    }
    floats(r.dh)[state] = dh;
  }
};

// Copies the block's strips, each as [kUnits, G, H]: a unit's rows of the gates' matrices, or for backward its columns.
template <class Pass>
__device__ __forceinline__ void pack_strips(const Pass& pass, const Layout& layout, float* to) {
  const int first = blockIdx.x * layout.strips_per_block, units = layout.units;
  for (int strip = first; strip < min(first + layout.strips_per_block, layout.strips); ++strip) {
    const float* weight = floats(pass.r.weight[strip / layout.strips_per_direction]);
    const int own = threadIdx.x % kUnits, unit = strip % layout.strips_per_direction * kUnits + own;
    float* row = to + (strip - first) * layout.strip_size() + own * layout.depth;
    for (int k = threadIdx.x / kUnits; k < layout.depth; k += kThreads / kUnits) {
      const int64_t at = Pass::kForward ? int64_t{k - k % units + unit} * units + k % units : int64_t{k} * units + unit;
      row[k] = unit < units ? weight[at] : 0;
    }
  }
}

// A tile goes to the same warp in every phase, so a lane alone ever touches its unit's c, dh and dc.
template <class Pass>
__device__ __forceinline__ void run_tiles(const Pass& pass, const Layout& layout, const float* weights, int64_t phase) {
  const int first = blockIdx.x * layout.strips_per_block, strips = min(layout.strips_per_block, layout.strips - first);
  for (int item = threadIdx.x / kWarpSize;; item += kWarps) {
    const int row_tile = item / strips * gridDim.y + blockIdx.y, strip = first + item % strips;
    if (row_tile >= layout.row_tiles) return;
    pass(Tile{strip / layout.strips_per_direction, row_tile * kRows, strip % layout.strips_per_direction * kUnits,
              weights + (strip - first) * layout.strip_size()},
         phase);
  }
}

template <class Pass>
__global__ void __launch_bounds__(kThreads, 1)
    persistent_kernel(const __grid_constant__ Pass pass, const Layout layout, int64_t phases) {
  float* weights = dynamic_shared<float>();
  pack_strips(pass, layout, weights);
  __syncthreads();  // every warp reads weights that others copied
  for (int64_t phase = 0; phase < phases; ++phase) {
    if (phase) cooperative_groups::this_grid().sync();  // a product reads what all blocks wrote in the last phase
    run_tiles(pass, layout, weights, phase);
  }
}

__device__ __forceinline__ int64_t block_offset(const Layout& layout) {
  return blockIdx.x * layout.strips_per_block * layout.strip_size();
}

template <class Pass>
__global__ void __launch_bounds__(kThreads)
    pack_kernel(const __grid_constant__ Pass pass, const Layout layout, float* packed) {
  pack_strips(pass, layout, packed + block_offset(layout));
}

template <class Pass>
__global__ void __launch_bounds__(kThreads, 1)
    step_kernel(const __grid_constant__ Pass pass, const Layout layout, const float* packed, int64_t phase) {
  run_tiles(pass, layout, packed + block_offset(layout), phase);
}

// How many blocks along y leave a block the fewest tiles, when each multiprocessor runs one block that holds its
// weights. Zero if they do not fit.
int persistent_row_blocks(const Properties& card, const Layout& layout) {
  int best = 0;
  int64_t fewest = INT64_MAX;
  for (int row_blocks = 1; row_blocks <= lesser(layout.row_tiles, card.multiprocessors); ++row_blocks) {
    const int64_t strips = ceil_div(layout.strips, card.multiprocessors / row_blocks);
    if (strips * layout.strip_size() * sizeof(float) > card.shared_bytes) break;
    const int64_t tiles = strips * ceil_div(layout.row_tiles, row_blocks);
    if (tiles < fewest) fewest = tiles, best = row_blocks;
  }
  return best;
}

template <class Pass>
void run_phases(const Context& context, const Pass& pass, int64_t phases) {
  constexpr int64_t kMostRows = int64_t{1} << 27, kMostGridRows = 65535;
  const RecurrentShape& shape = pass.r.shape;
  PYDL_CHECK(Value, shape.batch <= kMostRows, context.op, ": a batch of ", shape.batch,
             " is too large for the GPU, which takes ", kMostRows, "; split it up");
  Layout layout;
  layout.units = shape.units, layout.depth = gate_count(shape.cell) * shape.units;
  layout.strips_per_direction = ceil_div(shape.units, kUnits);
  layout.strips = shape.directions * layout.strips_per_direction;
  layout.row_tiles = ceil_div(shape.batch, kRows);

  const Properties& card = properties(context.device.index);
  if (const int row_blocks = persistent_row_blocks(card, layout)) {
    layout.strips_per_block = ceil_div(layout.strips, card.multiprocessors / row_blocks);
    return launch<true>(context, persistent_kernel<Pass>,
                        dim3(ceil_div(layout.strips, layout.strips_per_block), row_blocks), kThreads,
                        layout.strips_per_block * layout.strip_size() * sizeof(float), pass, layout, phases);
  }
  layout.strips_per_block = greater(1, kWarps / layout.row_tiles);
  const dim3 grid(ceil_div(layout.strips, layout.strips_per_block),
                  lesser(ceil_div(layout.row_tiles, kWarps), kMostGridRows));
  const Scratch packed(context, layout.strips * layout.strip_size() * sizeof(float));
  launch(context, pack_kernel<Pass>, grid.x, kThreads, 0, pass, layout, packed.as<float>());
  for (int64_t phase = 0; phase < phases; ++phase)
    launch(context, step_kernel<Pass>, grid, kThreads, 0, pass, layout, packed.as<const float>(), phase);
}

}  // namespace

template <>
void Backend::run(const Context& context, const RecurrentForward& r) {
  formula::with_constant(r.shape.cell,
                         [&](auto cell) { run_phases(context, Forward<decltype(cell)::value>{r}, r.shape.steps); });
}

template <>
void Backend::run(const Context& context, const RecurrentBackward& r) {
  formula::with_constant(r.shape.cell, [&](auto cell) {
    run_phases(context, Backward<decltype(cell)::value>{r}, r.shape.steps + r.needs_dh0);
  });
}

}  // namespace pydl::cuda
