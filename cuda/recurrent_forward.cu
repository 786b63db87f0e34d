// The resident kernel of a recurrent layer's forward pass. The mail is h. The multiplying warps share out its depth,
// read it straight into their operands, and leave their sums in shared memory. The other warps add those up, apply
// the gates and send the next h, while the first are already at the next tile.
#include "cuda/recurrent_block.cuh"

namespace pydl::cuda::recurrent {
namespace {

using Forward = Job<RecurrentForward>;

// A box is [columns, 2 products, 2 halves of a panel, kProductRows, 16], so that a warp's load is one run of memory.
// Units past the last are zeros.
constexpr int kRunWords = kProductRows * kPanel / 2, kColumnWords = kMostRows * kPanel;
__device__ __forceinline__ int mail_offset(unsigned row, unsigned unit) {
  const int run = row / kProductRows * 2 + unit / 16 % 2;
  return unit / kPanel * kColumnWords + run * kRunWords + row % kProductRows * 16 + unit % 16;
}

// The scratch is [rows, kRoleWarps, the block's gates], with 4 floats of padding to a row.
__device__ __forceinline__ int sums_offset(int own_panels, int row, int warp) {
  return (row * kRoleWarps + warp) * own_panels * kPanel + 4 * row;
}

// A tile has up to kCount * kProductRows rows.
template <bool kSplit, int kCount, int kOwn>
__device__ __forceinline__ void multiply_tiles(const Forward& job, int warp) {
  const Plan& plan = job.plan;
  Letter<2 * kCount, kRunWords> letter(2 * ((plan.rows - lane_g() + kProductRows - 1) / kProductRows));
  int items = 0;
#pragma unroll 1
  for (int index = 0; index < plan.chunks; ++index) items += job.chunk(index).length * plan.tiles;
  Box box = job.first_box(mail_offset(lane_g(), warp * kPanel + lane_depth(0)));
  const uint32_t* from = box.words();
  if (warp < plan.columns) letter.request(from);
  for (; items > 0; --items) {
    const uint32_t tag = box.tag();
    box.advance();
    float sums[kOwn][kCount][2][4] = {};
#pragma unroll 1
    for (int column = warp; column < plan.columns; column += kRoleWarps) {
      const uint32_t* next = column + kRoleWarps < plan.columns ? from + kRoleWarps * kColumnWords : box.words();
      letter.await(from, tag);
      Rows rows[kCount];
#pragma unroll
      for (int n = 0; n < kCount; ++n) rows[n] = Rows(letter[2 * n], letter[2 * n + 1]);
      letter.request(from = next);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        // Or the compiler loads all weights first, and delays the request or spills to make room for them.
        if (i * kCount % 2 == 0) __syncwarp();
        job.panels<kSplit>()[column * kOwn + i].multiply(rows, sums[i]);
      }
    }
    ptx::sync_roles();  // the last tile's sums have been read
    if (warp < plan.columns) {
      float* first = job.scratch() + sums_offset(kOwn, lane_row(0), warp) + lane_output(0);
#pragma unroll
      for (int k = 0; k < 2 * kCount; ++k)
#pragma unroll
        for (int i = 0; i < kOwn; ++i) {
          const float* four = sums[i][k / 2][k % 2];
          float* to = first + sums_offset(kOwn, k / 2 * kProductRows + k % 2, 0) + i * kPanel;
          *reinterpret_cast<float4*>(to) = make_float4(four[0], four[1], four[2], four[3]);
        }
    }
    ptx::sync_roles();  // this tile's are there
  }
}

template <int kGates>
struct alignas(kGates == 4 ? 16 : 4) GateSums {
  float of[kGates];
};

template <Cell kCell>
__device__ __forceinline__ void finish_tiles(const Forward& job) {
  constexpr int kGates = gate_count(kCell);
  const RecurrentForward& r = job.r;
  const Plan& plan = job.plan;
  const int row = threadIdx.x % kRoleThreads / plan.units, own = threadIdx.x % kRoleThreads % plan.units;
  const int unit = job.first_unit() + own, beyond = unit + plan.members * plan.units;
  const bool real = row < plan.rows && unit < job.hidden();
  const ForwardUnit<kCell> cell(r, job.direction(), unit);
  GateSums<kGates> bias{};
#pragma unroll
  for (int g = 0; g < kGates; ++g)
    if (real) bias.of[g] = or_zero(r.bias[job.direction()], g * job.hidden() + unit);

  Box box = job.first_box(mail_offset(row, unit));
  const bool sends = row < plan.rows && unit < plan.columns * kPanel;
  const int padding = sends && beyond < plan.columns * kPanel ? mail_offset(0, beyond) - mail_offset(0, unit) : 0;
  const auto send = [&](float h) {
    if (sends) box.send(0, h);
    if (padding) box.send(padding, 0);
    box.advance();
  };

  for (int index = 0; index < plan.chunks; ++index) {
    const Chunk chunk = job.chunk(index);
    const auto load = [&](Item item) {
      return cell.load(real ? job.token(chunk, item, row, job.direction()) : kNoToken);
    };
    auto upcoming = load({});
#pragma unroll 1
    for (int tile = 0; tile < plan.tiles; ++tile) job.state(tile) = make_float2(0, 0);
    if (real)
      job.for_states(chunk, row, unit,
                     [&](float2& state, int64_t at) { state = make_float2(or_zero(r.h0, at), or_zero(r.c0, at)); });
#pragma unroll 1
    for (int tile = 0; tile < plan.tiles && chunk.length; ++tile) send(job.state(tile).x);

    for (Item item{}; item.step < chunk.length; item = item.next(plan)) {
      auto token = upcoming;
      upcoming = load(item.next(plan));
      float2 state = job.state(item.tile);
      ptx::sync_roles();  // the last tile's sums have been read
      ptx::sync_roles();  // this tile's are there
      if (token.index != kNoToken) {
        GateSums<kGates> sums = bias;
#pragma unroll
        for (int warp = 0; warp < kRoleWarps; ++warp) {  // the parts of idle warps stay zero
          const auto part =
              reinterpret_cast<const GateSums<kGates>*>(job.scratch() + sums_offset(plan.own, row, warp))[own];
#pragma unroll
          for (int g = 0; g < kGates; ++g) sums.of[g] += part.of[g];
        }
        cell.step(token, sums.of, state.x, state.y);
      }
      if (item.step + 1 < chunk.length) send(state.x);
      job.state(item.tile) = state;
      if (token.index != kNoToken) cell.store(token, state.x);
    }

    if (real)
      job.for_states(chunk, row, unit, [&](float2 state, int64_t at) {
        floats(r.h)[at] = state.x;
        if constexpr (kCell == Cell::Lstm) floats(r.c)[at] = state.y;
      });
  }
}

__global__ void __launch_bounds__(kBlockThreads, 1) resident_forward_kernel(const __grid_constant__ Forward job) {
  if (!ptx::has_half()) return;
  job.prepare<false>();
  const int warp = warp_index();
  if (warp >= kRoleWarps)
    return with_number<0, static_cast<int>(Cell::Count) - 1>(
        static_cast<int>(job.r.shape.cell), [&](auto cell) { finish_tiles<Cell{decltype(cell)::value}>(job); });
  with_number<0, 1>(job.plan.split, [&](auto split) {
    with_number<1, 2>((job.plan.rows + kProductRows - 1) / kProductRows, [&](auto count) {
      with_number<1, kMostOwn / decltype(count)::value>(job.plan.own, [&](auto own) {
        multiply_tiles<decltype(split)::value != 0, decltype(count)::value, decltype(own)::value>(job, warp);
      });
    });
  });
}

}  // namespace

void run_resident(const Context& context, const RecurrentForward& r, const Plan& plan) {
  launch_resident(context, resident_forward_kernel, r, plan);
}

}  // namespace pydl::cuda::recurrent
