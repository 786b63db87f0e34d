// What the blocks of both resident kernels have in common: their share of the work, and their memory.
#pragma once

#include <cooperative_groups.h>

#include "cuda/recurrent_mail.cuh"
#include "cuda/recurrent_plan.h"
#include "cuda/recurrent_product.cuh"
#include "cuda/recurrent_unit.cuh"

namespace pydl::cuda::recurrent {

// The shuffle tells the compiler that branches on the result do not split the warp.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kFullWarp, threadIdx.x / kWarpSize, 0); }

// Rows of the batch that go through their steps together.
struct Chunk {
  int first_row, length;  // of the first row's sequence, which is the longest
};

// A tile's turn within its chunk.
struct Item {
  int step, tile;

  __device__ __forceinline__ Item next(const Plan& plan) const {
    return tile + 1 < plan.tiles ? Item{step, tile + 1} : Item{step + 1, 0};
  }
};

// A kernel's argument. The grid is (members, groups, directions).
template <class Contract>
struct Job {
  Contract r;
  Plan plan;
  int first_direction;
  Ring ring;
  uint32_t* mail;  // a ring for each group

  __device__ __forceinline__ int direction() const { return first_direction + blockIdx.z; }
  __device__ __forceinline__ int group() const { return blockIdx.z * plan.groups + blockIdx.y; }
  __device__ __forceinline__ int first_unit() const { return blockIdx.x * plan.units; }
  __device__ __forceinline__ int hidden() const { return r.shape.units; }

  // Shared memory is the units' states [tiles, kRoleThreads], the scratch, and the panels.
  __device__ __forceinline__ float2& state(int tile) const {
    return dynamic_shared<float2>()[tile * kRoleThreads + threadIdx.x % kRoleThreads];
  }
  __device__ __forceinline__ float* scratch() const { return dynamic_shared<float>() + plan.tiles * 2 * kRoleThreads; }
  template <bool kSplit>
  __device__ __forceinline__ Panel<kSplit>* panels() const {
    return reinterpret_cast<Panel<kSplit>*>(scratch() + plan.scratch_floats);
  }

  __device__ __forceinline__ Box first_box(int offset) const { return {mail + group() * ring.words + offset, ring}; }

  __device__ __forceinline__ Chunk chunk(int index) const {
    const int first_row = (index * plan.groups + blockIdx.y) * plan.tiles * plan.rows;
    int low = 0, high = first_row < r.shape.batch ? r.shape.steps : 0;
    while (r.shape.starts && low < high) {
      const int middle = low + (high - low) / 2;
      token_of(r.shape, middle, first_row) != kNoToken ? low = middle + 1 : high = middle;
    }
    return {first_row, high};
  }

  __device__ __forceinline__ int token(Chunk chunk, Item item, int row, bool from_last) const {
    if (item.step >= chunk.length) return kNoToken;
    return token_of(r.shape, from_last ? chunk.length - 1 - item.step : item.step,
                    chunk.first_row + item.tile * plan.rows + row);
  }

  // Calls visit(the state in shared memory, its place in the contract's arrays) for each of the chunk's sequences.
  template <class Visit>
  __device__ __forceinline__ void for_states(Chunk chunk, int row, int unit, Visit visit) const {
    row += chunk.first_row;
#pragma unroll 1
    for (int tile = 0; tile < plan.tiles && row < r.shape.batch; ++tile, row += plan.rows)
      visit(state(tile), state_at(r.shape, direction(), row, unit));
  }

  // The row of weight_hh behind the block's `index`th, where a unit's gates are neighbours. Negative past the last.
  __device__ __forceinline__ int weight_row(int index) const {
    const int gates = gate_count(r.shape.cell), own = gates == 3 ? index / 3 : index >> gates / 2;
    return own < plan.units && first_unit() + own < hidden() ? (index - own * gates) * hidden() + first_unit() + own
                                                             : -1;
  }

  // Clears the mail and the scratch, and fills the panels [plan.columns, plan.own]. Their outputs are the columns of
  // weight_hh if kTransposed, and otherwise its rows. All threads of the grid must call it.
  template <bool kTransposed>
  __device__ __forceinline__ void prepare() const {
    uint4* own_mail = reinterpret_cast<uint4*>(first_box(0).words());
#pragma unroll 1
    for (int at = blockIdx.x * kBlockThreads + threadIdx.x; at < ring.words / 4; at += plan.members * kBlockThreads)
      own_mail[at] = make_uint4(0, 0, 0, 0);
#pragma unroll 1
    for (int at = threadIdx.x; at < plan.scratch_floats; at += kBlockThreads) scratch()[at] = 0;

    const float* weight = floats(r.weight[direction()]);
    for (int panel = warp_index(); panel < plan.columns * plan.own; panel += 2 * kRoleWarps) {
      const int first_row = panel % plan.own * kPanel, first_column = panel / plan.own * kPanel;
      float values[4][8];
#pragma unroll
      for (int i = 0; i < (kTransposed ? 8 : 4); ++i) {
        const int row = weight_row(first_row + (kTransposed ? lane_depth(i) : lane_output(i)));
        const int start = first_column + (kTransposed ? lane_output(0) : lane_depth(0));
        const float* from = weight + row * hidden() + start;
#pragma unroll
        for (int j = 0; j < (kTransposed ? 4 : 8); ++j) {
          const int column = kTransposed ? j : lane_depth(j) - lane_depth(0);
          (kTransposed ? values[j][i] : values[i][j]) =
              (row >= 0) & (start + column < hidden()) ? __ldg(from + column) : 0;
        }
      }
      const Halves outputs[] = {to_halves(values[0]), to_halves(values[1]), to_halves(values[2]), to_halves(values[3])};
      plan.split ? panels<true>()[panel].fill(outputs) : panels<false>()[panel].fill(outputs);
    }
    cooperative_groups::this_grid().sync();  // nobody may send before all mail is clear
  }
};

// Calls f(value) with a std::integral_constant, for a value from kFirst to kLast.
template <int kFirst, int kLast, class F>
__device__ __forceinline__ void with_number(int value, F f) {
  if constexpr (kFirst < kLast) {
    if (value > kFirst) return with_number<kFirst + 1, kLast>(value, f);
  }
  f(std::integral_constant<int, kFirst>{});
}

template <class Contract, class... Arguments>
void launch_resident(const Context& context, void (*kernel)(Job<Contract>, Arguments...), const Contract& r,
                     const Plan& plan, Arguments... arguments) {
  const Ring ring(2 * plan.tiles, plan.box_words);
  const Scratch mail(context, sizeof(uint32_t) * plan.directions * plan.groups * ring.words);
  for (int first = 0; first < r.shape.directions; first += plan.directions)
    launch<true>(context, kernel, dim3(plan.members, plan.groups, plan.directions), kBlockThreads, plan.shared_bytes,
                 Job<Contract>{r, plan, first, ring, mail.as<uint32_t>()}, arguments...);
}

}  // namespace pydl::cuda::recurrent
