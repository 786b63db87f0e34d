// The threads of the launch that is running.
#pragma once

#include <cuda_runtime.h>

#include <string>
#include <vector>

#include "fiber.h"

namespace emulator {

inline constexpr int kDevices = 2;
inline constexpr int kMultiprocessors = 4;  // few, so that small tests reach the loops that stride over a grid
inline constexpr int kResidentBlocks = kMultiprocessors * kBlocksPerMultiprocessor;
inline constexpr size_t kDefaultSharedBytes = 48 << 10;
inline constexpr size_t kStackBytes = 64 << 10;

size_t shared_limit();

// Logical time, which advances at every barrier.
using Time = uint64_t;

// Runs once all the lanes of `mask` have arrived, on the data that each has brought.
using Collective = void (*)(void* const* lanes, unsigned mask);

struct AsyncCopy {
  char* to;
  char data[16];
  int bytes, group;
};

struct Block;

struct Thread {
  enum class State { Ready, Waiting, AtWarp, AtBlock, AtGrid, Done };

  Block* block;
  int rank;
  uint3 index;
  State state;
  Fiber fiber;
  char* stack;  // lowest address; null unless started and not done
  Time warp_synced;
  Time acquired;  // the latest phase of an mbarrier that it has waited for ended then
  Condition condition;
  Collective collective;
  unsigned mask;
  bool vote;
  int groups_committed;
  std::vector<AsyncCopy> copies;
};

struct Block {
  uint64_t rank;
  uint3 index;
  char* shared;
  Time started, synced;
  Votes votes;
  std::vector<Thread> threads;
  void* brought[1024];  // by each thread, to its collective
};

struct Launch {
  int device;
  dim3 grid, block;
  size_t shared_bytes;
  bool cooperative;
  std::function<void()> body;
};

struct Clock {
  Time now = 1;
  Time published = 0;  // what any thread did to global memory before this is visible to all
};

extern Clock logical_clock;
extern const Launch* running;
// Null in host code.
extern __thread Thread* current __attribute__((tls_model("initial-exec")));

// Returns what went wrong, or nothing.
std::string run_grid(const Launch& launch);

void join_warp(unsigned mask, Collective collective, void* data);

// Lands the current thread's copies of groups below `group`.
void land_copies(int group);

}  // namespace emulator
