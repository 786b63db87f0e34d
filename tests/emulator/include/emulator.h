// What kernels and the stand-in CUDA headers call. The design is described in ../README.md.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace emulator {

// From PYDL_EMULATED_ARCH; 0 if that names none.
int architecture();

// Ends the launch with an error. Only for a kernel's threads, like all that follows but mark_fresh.
[[noreturn]] void reject(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Fills `bytes` of a block with NaN and makes the rest of its `capacity` out of bounds.
void mark_fresh(void* block, size_t bytes, size_t capacity, CUstream_st* stream);

void* dynamic_shared();
void* shared_variable(const void* key, size_t bytes);

// `Site` is a type that is unique to the declaration.
template <class T, class Site>
T& static_shared(Site) {
  static char key;
  return *static_cast<T*>(shared_variable(&key, sizeof(T)));
}

struct Votes {
  int ayes, voters;
};
Votes sync_block(bool vote);
void sync_grid();
void sync_warp(unsigned mask);
void fence();

// Stands for a loop that polls memory: other threads run until holds(data). `holds` is called outside any thread, so
// its reads are not checked. Blocks can wait for each other only in a cooperative launch.
struct Condition {
  bool (*holds)(const void* data);
  const void* data;
};
void wait_for(Condition condition);

template <class Test>
void wait_until(const Test& test) {
  wait_for({[](const void* data) { return (*static_cast<const Test*>(data))(); }, &test});
}

// Gives all ones if lane `source` takes no part.
uint64_t shuffle(unsigned mask, uint64_t value, int source);
unsigned ballot(unsigned mask, bool vote);
unsigned match(unsigned mask, uint64_t value);
int lane();

void check_atomic(const void* address, size_t bytes, bool writes);

// The host bodies of cuda/ptx.cuh.
void copy_async(void* shared, const void* global, int bytes, int source_bytes);
void commit_copies();
void wait_copies(int groups_left);
void mma_tf32(float* c, const uint32_t* a, const uint32_t* b);
void mma_bf16(float* c, const uint32_t* a, const uint32_t* b);

}  // namespace emulator
