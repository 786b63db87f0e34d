// Usage: planted CASE right|wrong. Prints "ok", or what went wrong.
#include <cooperative_groups.h>

#include <cstdio>
#include <cstring>

#include "core/error.h"
#include "cuda/ptx.cuh"
#include "cuda/ptx_hopper.cuh"

namespace pydl::cuda {
namespace {

constexpr int kCount = 64;
constexpr size_t kBytes = kCount * sizeof(float);

const Context context{"planted", {}};
bool bug;
float *in, *out;  // in[i] = i

void must(cudaError_t status) { check(status, "planted"); }

void expect(const float* values, float (*expected)(int)) {
  for (int i = 0; i < kCount; ++i)
    PYDL_CHECK(Runtime, values[i] == expected(i), "wrong result: ", values[i], " at ", i);
}

void expect_out(float (*expected)(int)) {
  float values[kCount];
  must(cudaMemcpy(values, out, kBytes, cudaMemcpyDeviceToHost));
  expect(values, expected);
}

float same(int i) { return i; }
float reversed(int i) { return kCount - 1 - i; }

using Kernel = void(const float* in, float* out, bool bug);

template <Kernel kKernel, float (*kExpected)(int), int kBlocks = 1>
void run() {
  launch(context, kKernel, kBlocks, kCount / kBlocks, 0, in, out, bug);
  expect_out(kExpected);
}

__global__ void barrier_before_read(const float* in, float* out, bool bug) {
  PYDL_SHARED(tile, float[kCount]);
  tile[threadIdx.x] = in[threadIdx.x];
  if (!bug) __syncthreads();
  out[threadIdx.x] = tile[kCount - 1 - threadIdx.x];
}

// In the order that the emulator runs the threads, the result is right even without the barrier.
__global__ void barrier_before_reuse(const float* in, float* out, bool bug) {
  PYDL_SHARED(tile, float[kCount]);
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x] + 0 * tile[kCount - 1];
  if (!bug) __syncthreads();
  if (threadIdx.x == kCount - 1) tile[threadIdx.x] = 0;
}

__global__ void warp_barrier(const float* in, float* out, bool bug) {
  PYDL_SHARED(tile, float[kCount]);
  tile[threadIdx.x ^ 1] = in[threadIdx.x ^ 1];
  if (bug)
    __ballot_sync(kFullWarp, true);
  else
    __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x];
}

__global__ void divergent_shuffle(const float* in, float* out, bool bug) {
  float value = in[threadIdx.x ^ 1];
  if (!bug || threadIdx.x != 5) value = __shfl_xor_sync(kFullWarp, value, 1);
  __syncthreads();
  out[threadIdx.x] = value;
}

enum class Copy { Wait, WaitCount, Barrier, Alignment, Bounds };

template <Copy kBug>
__global__ void copy_async(const float* in, float* out, bool bug) {
  PYDL_SHARED(tile, float[kCount]);
  const int shift = !bug ? 0 : kBug == Copy::Alignment ? 1 : kBug == Copy::Bounds ? 4 : 0;
  if (threadIdx.x < kCount / 4) ptx::copy_async<float4>(tile + 4 * threadIdx.x, in + 4 * threadIdx.x + shift, true);
  ptx::commit_copies();
  if (bug && kBug == Copy::Barrier) __syncthreads();
  if (bug && kBug == Copy::WaitCount) ptx::wait_copies<1>();
  if (!bug || (kBug != Copy::Wait && kBug != Copy::WaitCount)) ptx::wait_copies<0>();
  if (!bug || kBug != Copy::Barrier) __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

enum class Hopper { BarrierWait, ExpectedBytes, ProductFence, ProductWait };

// Takes `in` as a box of 32 rows, and multiplies ones by its first 8 columns.
template <Hopper kBug>
__global__ void warpgroup(const float* in, float* out, bool bug) {
  const auto planted = [&](Hopper one) { return bug && kBug == one; };
  float* tile = dynamic_shared<float>();
  PYDL_SHARED(full, ptx::Barrier);
  if (threadIdx.x == 0) full.init(1);
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::TensorMap map;
    new (&map)::emulator::TensorMap{in, {32, 2, 1}, {128, 256}, 32, false};
    full.arrive_expecting(4096 + 16 * planted(Hopper::ExpectedBytes));
    ptx::copy_box(tile, map, 0, 0, 0, full);
  }
  if (!planted(Hopper::BarrierWait)) full.wait(0);
  const uint32_t one = __float_as_uint(1), ones[] = {one, one, one, one};
  float sums[16] = {};
  if (!planted(Hopper::ProductFence)) ptx::begin_products();
  ptx::multiply_async<32>(sums, ones, ptx::describe_tile(tile), false);
  ptx::commit_products();
  planted(Hopper::ProductWait) ? ptx::wait_products<1>(sums) : ptx::wait_products<0>(sums);
  if (threadIdx.x < kCount) out[threadIdx.x] = threadIdx.x + sums[0] + sums[1] - (threadIdx.x % 4 ? 0 : 28 + 284);
}

template <Hopper kBug>
void run_warpgroup() {
  launch(context, warpgroup<kBug>, 1, ptx::kWarpgroupSize, 4096, in, out, bug);
  expect_out(same);
}

__global__ void read_past_end(const float* in, float* out, bool bug) { out[threadIdx.x] = in[threadIdx.x + bug]; }

__global__ void write_before_start(const float* in, float* out, bool bug) {
  out[int(threadIdx.x) - bug] = in[threadIdx.x];
}

__global__ void past_shared_end(const float* in, float* out, bool bug) {
  PYDL_SHARED(tile, float[kCount]);
  PYDL_SHARED(next, float[kCount]);
  next[threadIdx.x] = 0;
  tile[threadIdx.x + bug] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x] + next[threadIdx.x];
}

__global__ void misaligned_vector(const float* in, float* out, bool bug) {
  const float4 four = *reinterpret_cast<const float4*>(in + (threadIdx.x ? 0 : 2 * bug));
  out[threadIdx.x] = four.x + in[threadIdx.x];
}

__global__ void unset_shared(const float* in, float* out, bool bug) {
  PYDL_SHARED(zero, float);
  if (threadIdx.x == 0 && !(bug && blockIdx.x == 1)) zero = 0;
  __syncthreads();
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] + zero;
}

__global__ void unset_global(const float* in, float* out, bool bug) {
  out[threadIdx.x] = in[threadIdx.x] + (bug ? out[threadIdx.x] : 0);
}

__global__ void add_in_two_blocks(const float* in, float* out, bool bug) {
  if (bug)
    out[threadIdx.x] += in[threadIdx.x] / 2;
  else
    atomicAdd(out + threadIdx.x, in[threadIdx.x] / 2);
}

__global__ void reverse_across_blocks(float* in, float* out, bool bug) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  in[i] = i;
  if (!bug) cooperative_groups::this_grid().sync();
  out[i] = in[kCount - 1 - i];
}

// Each row of a is 1 + 2^-12, 0, ..., and b is all ones: TF32 drops the 2^-12.
__global__ void tensor_cores(const float* in, float* out, bool) {
  const uint32_t a = threadIdx.x % 4 ? 0 : __float_as_uint(1 + 0x1p-12f), one = __float_as_uint(1);
  float c[4] = {in[threadIdx.x] - 1};
  ptx::mma_tf32(c, {a, a, 0, 0}, {one, one});
  out[threadIdx.x] = c[0];
}

__global__ void copy(const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x]; }

void cooperate(unsigned blocks, bool cooperative, bool skip_barrier) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeCooperative, {cooperative}};
  const cudaLaunchConfig_t config{blocks, kCount / blocks, 0, nullptr, &attribute, 1};
  must(cudaLaunchKernelEx(&config, reverse_across_blocks, in, out, skip_barrier));
  expect_out(reversed);
}

// Captures a copy from `in` to `out`, with `meddle` in the middle if there is to be a bug, and replays it.
void capture(void (*meddle)(cudaStream_t)) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  must(cudaStreamCreate(&stream));
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch({"planted", {}, stream}, copy, 1, kCount, 0, in, out);
  if (bug) meddle(stream);
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiateWithFlags(&executable, graph));
  must(cudaMemset(out, 0, kBytes));  // this would spoil a copy that had run during the capture
  must(cudaGraphLaunch(executable, stream));
  expect_out(same);
}

float* pinned() {
  float* data;
  must(cudaMallocHost(&data, kBytes));
  return data;
}

const struct {
  const char* name;
  void (*run)();
} cases[] = {
    {"barrier_before_read", run<barrier_before_read, reversed>},
    {"barrier_before_reuse", run<barrier_before_reuse, same>},
    {"warp_barrier", run<warp_barrier, same>},
    {"divergent_shuffle", run<divergent_shuffle, same>},
    {"copy_wait", run<copy_async<Copy::Wait>, same>},
    {"copy_wait_count", run<copy_async<Copy::WaitCount>, same>},
    {"copy_barrier", run<copy_async<Copy::Barrier>, same>},
    {"copy_alignment", run<copy_async<Copy::Alignment>, same>},
    {"copy_bounds", run<copy_async<Copy::Bounds>, same>},
    {"read_past_end", run<read_past_end, same>},
    {"write_before_start", run<write_before_start, same>},
    {"past_shared_end", run<past_shared_end, same>},
    {"misaligned_vector", run<misaligned_vector, same>},
    {"unset_shared", run<unset_shared, same, 2>},
    {"unset_global", run<unset_global, same>},
    {"tensor_cores", run<tensor_cores, same>},
    {"past_cached_block",
     [] {
       mark_fresh(out, kBytes - bug, kBytes, nullptr);
       launch(context, copy, 1, kCount, 0, in, out);
     }},
    {"missing_atomic",
     [] {
       must(cudaMemset(out, 0, kBytes));
       launch(context, add_in_two_blocks, 2, kCount, 0, in, out, bug);
       expect_out(same);
     }},
    {"grid_barrier", [] { cooperate(4, true, bug); }},
    {"not_cooperative", [] { cooperate(4, !bug, false); }},
    {"too_many_to_cooperate", [] { cooperate(bug ? 16 : 8, true, false); }},
    {"host_read",
     [] {
       launch(context, copy, 1, kCount, 0, in, out);
       bug ? expect(out, same) : expect_out(same);
     }},
    {"host_pointer", [] { launch(context, copy, 1, kCount, 0, bug ? new float[kCount]{} : pinned(), out); }},
    {"other_device",
     [] {
       must(cudaSetDevice(bug));
       launch(context, copy, 1, kCount, 0, in, out);
     }},
    {"freed_memory",
     [] {
       if (bug) must(cudaFree(in));
       launch(context, copy, 1, kCount, 0, in, out);
     }},
    {"copy_past_end", [] { must(cudaMemcpy(out, in + bug, kBytes, cudaMemcpyDeviceToDevice)); }},
    {"early_download",
     [] {
       float* host = pinned();
       must(cudaMemcpyAsync(host, in, kBytes, cudaMemcpyDeviceToHost));
       if (!bug) must(cudaStreamSynchronize(nullptr));
       expect(host, same);
     }},
    {"early_reuse",
     [] {
       float* host = pinned();
       must(cudaMemcpyAsync(out, host, kBytes, cudaMemcpyHostToDevice));
       if (!bug) must(cudaStreamSynchronize(nullptr));
       host[0] = 1;
       must(cudaDeviceSynchronize());
     }},
    {"mbarrier_wait", run_warpgroup<Hopper::BarrierWait>},
    {"mbarrier_bytes", run_warpgroup<Hopper::ExpectedBytes>},
    {"wgmma_fence", run_warpgroup<Hopper::ProductFence>},
    {"wgmma_wait", run_warpgroup<Hopper::ProductWait>},
    {"empty_grid", [] { launch(context, copy, !bug, kCount, 0, in, out); }},
    {"tall_grid", [] { launch(context, copy, dim3(1, bug ? 65536 : 2), 1, 0, in, out); }},
    {"large_shared", [] { launch(context, copy, 1, kCount, (bug ? 164 : 163) << 10, in, out); }},
    {"synchronize_in_capture", [] { capture([](cudaStream_t stream) { must(cudaStreamSynchronize(stream)); }); }},
    {"allocate_in_capture", [] { capture([](cudaStream_t) { must(cudaMalloc(&out, kBytes)); }); }},
    {"default_stream_in_capture", [] { capture([](cudaStream_t) { must(cudaMemset(out, 0, kBytes)); }); }},
    {"ignored_error_in_capture", [] { capture([](cudaStream_t) { cudaDeviceSynchronize(); }); }},
};

void run_case(const char* name) {
  float values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = i;
  must(cudaMalloc(&in, kBytes));
  must(cudaMalloc(&out, kBytes));
  must(cudaMemcpy(in, values, kBytes, cudaMemcpyHostToDevice));
  for (const auto& one : cases)
    if (!std::strcmp(one.name, name)) return one.run();
  fail(ErrorKind::Value, "no case is called ", name);
}

}  // namespace
}  // namespace pydl::cuda

int main(int count, char** arguments) {
  if (count != 3) return 2;
  pydl::cuda::bug = !std::strcmp(arguments[2], "wrong");
  try {
    pydl::cuda::run_case(arguments[1]);
    std::puts("ok");
  } catch (const pydl::Error& error) {
    std::puts(error.what());
  }
}
