// The instructions of sm_90a. Copies land at once, and count as their thread's writes, so a reader that has not
// waited for their barrier races with them. Products run only when they are waited for.
#include <hopper.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "grid.h"
#include "memory.h"

namespace emulator {
namespace {

struct BarrierState {
  int count, pending, bytes, phase;
  Time ended;
};

struct Product {
  float* c;
  const uint32_t* a;
  const char* b;
  int width, group;
  bool add;
};

struct ProductQueue {
  std::vector<Product> products;
  int committed = 0;
  Time block_started = 0;
  bool fenced = false;
};

// Never destroyed, like the scheduler.
auto& barriers = *new std::unordered_map<const void*, BarrierState>;
auto& queues = *new std::unordered_map<const Thread*, ProductQueue>;

BarrierState& state_of(void* barrier) {
  if (!is_shared(barrier) || *static_cast<uint64_t*>(barrier)) reject("an mbarrier that was not initialised");
  return barriers[barrier];
}

void settle(BarrierState& state) {
  if (state.pending < 0) reject("more arrivals at an mbarrier than it counts");
  if (state.pending || state.bytes) return;
  state = {state.count, state.count, 0, state.phase + 1, ++logical_clock.now};
}

ProductQueue& own_queue() {
  ProductQueue& queue = queues[current];
  if (queue.block_started != current->block->started) queue = {.block_started = current->block->started};
  return queue;
}

// The 128-byte swizzle works on addresses: bits 7 to 9 flip bits 4 to 6.
template <class T>
T* swizzled(T* at) {
  const auto address = reinterpret_cast<uintptr_t>(at);
  return reinterpret_cast<T*>(address ^ (address >> 3 & 0x70));
}

float rounded_to_tf32(float x) {
  const uint32_t bits = __float_as_uint(x);
  return x != x ? x : __uint_as_float((bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000);
}

// To a warp, a product is one mma for each 8 columns.
void run(const Product& product) {
  if (!product.add) std::fill_n(product.c, product.width / 2, 0.0f);
  for (int column = 0; column < product.width; column += 8) {
    uint32_t b[2];
    for (int i = 0; i < 2; ++i) {
      const char* word = swizzled(product.b + (column + lane() / 4) * 128 + (lane() % 4 + 4 * i) * 4);
      check_access(word, 4, Access::Read, nullptr);
      std::memcpy(&b[i], word, 4);
    }
    mma_tf32(product.c + column / 2, product.a, b);
  }
}

}  // namespace

void need_hopper(const char* instruction) {
  if (architecture() != 90) reject("%s needs sm_90a", instruction);
}

void* in_pair(void* shared, int rank) {
  if (!running->cooperative || gridDim.x % 2) reject("a block's pair exists only in a launch of clusters");
  return shared_memory(current->block->rank / 2 * 2 + rank) + (static_cast<char*>(shared) - current->block->shared);
}

void init_barrier(void* barrier, int count) {
  need_hopper("mbarrier");
  check_access(barrier, 8, Access::Write, __builtin_return_address(0));
  std::memset(barrier, 0, 8);
  barriers[barrier] = {count, count, 0, 0, 0};
}

void arrive(void* barrier, int expected_bytes) {
  BarrierState& state = state_of(barrier);
  state.bytes += expected_bytes;
  --state.pending;
  settle(state);
}

void arrive_after_copies(void* barrier) {
  land_copies(INT_MAX);
  arrive(barrier, 0);
}

void wait_barrier(void* barrier, int parity) {
  const BarrierState& state = state_of(barrier);
  wait_until([&] { return state.phase % 2 != parity; });
  current->acquired = std::max(current->acquired, state.ended);
}

bool is_valid(const TensorMap& map) {
  bool valid = reinterpret_cast<uintptr_t>(map.data) % 16 == 0 && map.box_rows >= 1 && map.box_rows <= 256;
  for (const uint64_t size : map.sizes) valid &= size >= 1 && size <= uint64_t{1} << 32;
  for (const uint64_t stride : map.stride_bytes) valid &= stride % 16 == 0 && stride < uint64_t{1} << 40;
  return valid;
}

void copy_box(float* to, const void* opaque, int x, int y, int z, void* barrier) {
  need_hopper("cp.async.bulk.tensor");
  const auto& map = *static_cast<const TensorMap*>(opaque);
  if (!is_shared(to) || reinterpret_cast<uintptr_t>(to) % 1024) reject("a swizzled box must be aligned to 1024 bytes");
  const int bytes = map.box_rows * 128;
  check_access(to, bytes, Access::Write, __builtin_return_address(0));
  for (uint32_t row = 0; row < map.box_rows; ++row) {
    const bool inside = y + row < map.sizes[1] && uint64_t(z) < map.sizes[2];
    const int length = inside ? std::clamp<int64_t>(int64_t(map.sizes[0]) - x, 0, 32) : 0;
    const float* from = map.data + ((y + row) * map.stride_bytes[0] + z * map.stride_bytes[1]) / 4 + x;
    if (length) check_access(from, 4 * length, Access::Read, __builtin_return_address(0));
    for (int i = 0; i < 32; ++i)
      *swizzled(to + row * 32 + i) = i >= length ? 0 : map.rounds_to_tf32 ? rounded_to_tf32(from[i]) : from[i];
  }
  BarrierState& state = state_of(barrier);
  state.bytes -= bytes;
  settle(state);
}

void copy_box_to_pair(float* to, const void* map, int x, int y, int z, void* barrier) {
  for (int rank = 0; rank < 2; ++rank)
    copy_box(static_cast<float*>(in_pair(to, rank)), map, x, y, z, in_pair(barrier, rank));
}

void begin_products() {
  need_hopper("wgmma");
  own_queue().fenced = true;
}

void multiply_async(float* c, int width, const uint32_t* a, uint64_t b, bool add) {
  ProductQueue& queue = own_queue();
  if (!std::exchange(queue.fenced, false) && queue.products.empty()) reject("wgmma without its fence");
  if (b >> 14 != (uint64_t{1} << 62 | uint64_t{64} << 32 | 1 << 16) >> 14)
    reject("an unknown kind of wgmma descriptor");
  queue.products.push_back({c, a, current->block->shared + (b & 0x3fff) * 16, width, queue.committed, add});
}

void commit_products() { ++own_queue().committed; }

void wait_products(int groups_left) {
  ProductQueue& queue = own_queue();
  auto product = queue.products.begin();
  for (; product != queue.products.end() && product->group < queue.committed - groups_left; ++product) run(*product);
  queue.products.erase(queue.products.begin(), product);
}

}  // namespace emulator
