// The resident kernel of a recurrent layer's backward pass. A block multiplies its own gates' gradients by the rows of
// the weights that it would hold in forward. That gives a part of dh for every unit, and the mail is those parts: a
// quarter of what an LSTM's block would read if the gates' gradients travelled. Each unit adds its parts in one order.
#include "cuda/recurrent_block.cuh"

namespace pydl::cuda::recurrent {
namespace {

using Backward = Job<RecurrentBackward>;

// A box is [columns, members, kProductRows, kPanel].
constexpr int kPartWords = kProductRows * kPanel;
__device__ __forceinline__ int mail_offset(const Plan& plan, int member, int row, unsigned unit) {
  return (unit / kPanel * plan.members + member) * kPartWords + row * kPanel + unit % kPanel;
}

// The scratch is [2, kProductRows, the block's gates and 16 of padding]. Tiles use its halves alternately.
__device__ __forceinline__ float* gradients_of(const Backward& job, int half, int row) {
  return job.scratch() + (half * kProductRows + row) * (job.plan.own * kPanel + 16);
}

// The last step's product is dh0.
__device__ __forceinline__ int product_count(const Backward& job, Chunk chunk) {
  return max(chunk.length - !job.r.needs_dh0, 0);
}

template <bool kSplit, int kOwn>
__device__ __forceinline__ void multiply_tiles(const Backward& job, int warp) {
  const Plan& plan = job.plan;
  int items = 0;
#pragma unroll 1
  for (int index = 0; index < plan.chunks; ++index) items += product_count(job, job.chunk(index)) * plan.tiles;
  Box box = job.first_box(mail_offset(plan, blockIdx.x, lane_row(0), lane_output(0)));
  for (int item = 0; item < items; ++item, box.advance()) {
    const float4* from = reinterpret_cast<const float4*>(gradients_of(job, item % 2, lane_g()) + lane_depth(0));
    ptx::sync_roles();  // this tile's gradients are there, and those of the last have been read
    if (warp < plan.columns) {
      Rows rows[kOwn][1];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) rows[i][0] = Rows(from[8 * i], from[8 * i + 4]);
#pragma unroll 1
      for (int column = warp; column < plan.columns; column += kRoleWarps) {
        float sums[1][2][4] = {};
#pragma unroll
        for (int i = 0; i < kOwn; ++i) job.panels<kSplit>()[column * kOwn + i].multiply(rows[i], sums);
#pragma unroll
        for (int k = 0; k < 2; ++k)
          if (lane_row(k) < plan.rows) box.send(column * plan.members * kPartWords + k * kPanel, sums[0][k]);
      }
    }
  }
}

// `plan.sharers` lanes of a warp share out the members' parts of four units. The first four end up with a unit each.
struct Collector {
  int apart, share;  // the sharers' distance in lanes, and which of them this is
  int row, own;      // within the tile and the block

  __device__ __forceinline__ explicit Collector(const Plan& plan)
      : apart(kWarpSize / plan.sharers), share(threadIdx.x % kWarpSize / apart) {
    const int first = 4 * (threadIdx.x % kRoleThreads / kWarpSize * apart + threadIdx.x % apart);
    row = first / plan.units, own = first % plan.units + share % 4;
  }

  template <int kReach, class Parts>
  __device__ __forceinline__ float total(const Parts& parts) const {
    float4 sum = parts[0];
#pragma unroll
    for (int i = 1; i < kReach; ++i) {
      const float4 part = parts[i];
      sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
    }
    float result = trade(trade(sum.x, sum.z, 2), trade(sum.y, sum.w, 2), 1);
#pragma unroll 1
    for (int mask = 4 * apart; mask < kWarpSize; mask *= 2) result += __shfl_xor_sync(kFullWarp, result, mask);
    return result;
  }

  // Of two lanes whose shares differ by `bit`, one gets the sum of their lows and the other that of their highs.
  __device__ __forceinline__ float trade(float low, float high, int bit) const {
    return (share & bit ? high : low) + __shfl_xor_sync(kFullWarp, share & bit ? low : high, bit * apart);
  }
};

// Leaves the sums over its tokens of each row's two gradients in the halves of the scratch.
template <Cell kCell>
__device__ __forceinline__ void finish_tiles(const Backward& job) {
  constexpr int kGates = gate_count(kCell);
  const RecurrentBackward& r = job.r;
  const Plan& plan = job.plan;
  const Collector collector(plan);
  const int row = collector.row, unit = job.first_unit() + collector.own;
  const bool collects = row < plan.rows && unit / 4 * 4 < job.hidden();
  const bool real = collects && collector.share < 4 && unit < job.hidden();
  const BackwardUnit<kCell> cell(r, job.direction(), unit);
  const auto publish = [&](int half, const float (&gradients)[kGates]) {
#pragma unroll
    for (int g = 0; g < kGates; ++g)
      if (real) gradients_of(job, half, row)[collector.own * kGates + g] = gradients[g];
  };

  const int first_member = collector.share * plan.parts;
  Letter<kMostParts, kPartWords> parts(collects ? max(min(plan.parts, plan.members - first_member), 0) : 0);
  Box box = job.first_box(mail_offset(plan, first_member, row, unit / 4 * 4));
  typename BackwardUnit<kCell>::Gradients totals{};
  int half = 0;
  for (int index = 0; index < plan.chunks; ++index) {
    const Chunk chunk = job.chunk(index);
    const int products = product_count(job, chunk);
    const auto load = [&](Item item) {
      return cell.load(real ? job.token(chunk, item, row, !job.direction()) : kNoToken);
    };
    auto upcoming = load({});
    if (real)
      job.for_states(chunk, row, unit,
                     [&](float2& state, int64_t at) { state = make_float2(or_zero(r.dh, at), or_zero(r.dc, at)); });

    for (Item item{}; item.step <= products; item = item.next(plan)) {
      const auto token = upcoming;
      upcoming = load(item.next(plan));
      float2 state = job.state(item.tile);
      if (item.step) {
        with_number<1, 3>(plan.parts > 4   ? 3
                          : plan.parts > 2 ? 2
                                           : 1,
                          [&](auto power) {
                            constexpr int kReach = 1 << decltype(power)::value;
                            if (plan.tiles == 1) parts.request<kReach>(box.words());
                            parts.await<kReach>(box.words(), box.tag());
                            state.x += collector.total<kReach>(parts);
                          });
        box.advance();
      }
      if (plan.tiles > 1 && item.next(plan).step) parts.request(box.words());
      const auto d = cell.step(token, state.x, state.y);
      if (item.step < products) {
        publish(half, d.recurrent);
        ptx::sync_roles();  // this tile's gradients are there, and those of the last have been read
        half ^= 1;
      }
      job.state(item.tile) = state;
      cell.store(token, d);
#pragma unroll
      for (int g = 0; g < kGates; ++g) totals.projected[g] += d.projected[g], totals.recurrent[g] += d.recurrent[g];
    }

    if (real)
      job.for_states(chunk, row, unit, [&](float2 state, int64_t at) {
        floats(r.dh0)[at] = state.x;
        if constexpr (kCell == Cell::Lstm) floats(r.dc0)[at] = state.y;
      });
  }
  ptx::sync_roles();  // the last product has read the scratch
  publish(0, totals.projected), publish(1, totals.recurrent);
}

// Adds up the totals over the block's rows, and then over the groups through `parts` [groups, members, kRoleThreads].
__device__ __forceinline__ void sum_biases(const Backward& job, float* parts) {
  const Plan& plan = job.plan;
  const int thread = threadIdx.x % kRoleThreads, which = thread / (kRoleThreads / 2),
            index = thread % (kRoleThreads / 2);
  float* bias = floats(job.r.dbias[job.direction()][which]);
  const bool adds = threadIdx.x < kRoleThreads && bias && job.weight_row(index) >= 0;
  parts += (job.group() * plan.members + blockIdx.x) * kRoleThreads + thread;
  ptx::sync_roles();  // the totals are there
  float sum = 0;
#pragma unroll
  for (int row = 0; row < kProductRows; ++row)
    if (adds) sum += gradients_of(job, which, row)[index];
  if (plan.groups > 1) {
    if (adds) *parts = sum;
    cooperative_groups::this_grid().sync();  // and those of the other groups
    if (!adds || blockIdx.y) return;
#pragma unroll 16
    for (int group = 1; group < plan.groups; ++group) sum += parts[group * plan.members * kRoleThreads];
  }
  if (adds) bias[job.weight_row(index)] = sum;
}

__global__ void __launch_bounds__(kBlockThreads, 1)
    resident_backward_kernel(const __grid_constant__ Backward job, float* bias_parts) {
  if (!ptx::has_half()) return;
  job.prepare<true>();
  const int warp = warp_index();
  if (warp >= kRoleWarps) {
    with_number<0, static_cast<int>(Cell::Count) - 1>(
        static_cast<int>(job.r.shape.cell), [&](auto cell) { finish_tiles<Cell{decltype(cell)::value}>(job); });
  } else {
    with_number<0, 1>(job.plan.split, [&](auto split) {
      with_number<1, kMostOwn>(job.plan.own, [&](auto own) {
        multiply_tiles<decltype(split)::value != 0, decltype(own)::value>(job, warp);
      });
    });
    ptx::sync_roles();  // the last product has read the scratch
  }
  sum_biases(job, bias_parts);
}

}  // namespace

void run_resident(const Context& context, const RecurrentBackward& r, const Plan& plan) {
  const Scratch parts(context, sizeof(float) * plan.directions * plan.groups * plan.members * kRoleThreads);
  launch_resident(context, resident_backward_kernel, r, plan, parts.as<float>());
}

}  // namespace pydl::cuda::recurrent
