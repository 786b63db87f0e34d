// The host bodies of cuda/ptx_hopper.cuh. A cluster is a pair of neighbouring blocks of a cooperative launch.
#pragma once

#include <cstdint>

namespace emulator {

void need_hopper(const char* instruction);

// The same place in the shared memory of the block `rank` of the current block's pair.
void* in_pair(void* shared, int rank);

void init_barrier(void* barrier, int count);
void arrive(void* barrier, int expected_bytes);
void arrive_after_copies(void* barrier);
void wait_barrier(void* barrier, int parity);

// What a tensor map holds here. A box is 32 floats by `box_rows`, and lands with the 128-byte swizzle.
struct TensorMap {
  const float* data;
  uint64_t sizes[3], stride_bytes[2];
  uint32_t box_rows;
  bool rounds_to_tf32;
};
// Whether the driver would accept it.
bool is_valid(const TensorMap& map);
void copy_box(float* to, const void* map, int x, int y, int z, void* barrier);
void copy_box_to_pair(float* to, const void* map, int x, int y, int z, void* barrier);

void begin_products();
void multiply_async(float* c, int width, const uint32_t* a, uint64_t b, bool add);
void commit_products();
void wait_products(int groups_left);

}  // namespace emulator
