// The scheduler. Each thread is a fiber. A warp runs as far ahead of the others as it can, and a lane as far ahead
// of its warp, so code that counts on lockstep goes wrong.
#include "grid.h"

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "memory.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {

Clock logical_clock;
const Launch* running;
__thread Thread* current;

namespace {

using State = Thread::State;

struct SharedVariable {
  const void* key;
  size_t offset;
};

struct Stack {
  char* base;
};

// Never destroyed: the interpreter may launch kernels while it exits.
struct Scheduler {
  Fiber fiber;
  Thread* resumed;
  char error[512];
  Block blocks[kResidentBlocks];
  int resident;
  std::vector<Stack> idle_stacks;
  std::vector<SharedVariable> variables;
  size_t shared_used, shared_end;  // without and with the gaps between variables
}& scheduler = *new Scheduler{};

uint3 unrank(uint64_t rank, dim3 size) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y), unsigned(rank / size.x / size.y)};
}

void suspend(State state) {
  Thread* self = scheduler.resumed;
  self->state = state;
  switch_fiber(&self->fiber, scheduler.fiber);
}

void thread_main() {
  running->body();
  land_copies(INT_MAX);
  suspend(State::Done);
}

void release_stack(Thread& thread) {
  if (thread.stack) scheduler.idle_stacks.push_back({thread.stack});
  thread.stack = nullptr;
}

// Threads that never wait all use one stack, which stays in cache.
void resume(Thread& thread) {
  if (thread.stack) {
    current = &thread;
  } else {
    if (scheduler.idle_stacks.empty()) scheduler.idle_stacks.push_back({map_stack(kStackBytes)});
    thread.stack = scheduler.idle_stacks.back().base;
    scheduler.idle_stacks.pop_back();
    const size_t stagger = thread.rank % 32 * 128;  // or all the tops would compete for a few cache sets
    thread.fiber = make_fiber(thread.stack + kStackBytes - stagger, thread_main);
  }
  threadIdx = thread.index;
  scheduler.resumed = &thread;
  switch_fiber(&scheduler.fiber, thread.fiber);
  current = nullptr;
  if (thread.state == State::Done) release_stack(thread);
}

void describe(const Thread& thread, const char* problem) {
  const uint3 t = thread.index, b = thread.block->index;
  std::snprintf(scheduler.error, sizeof scheduler.error, "%s, in thread (%u, %u, %u) of block (%u, %u, %u)", problem,
                t.x, t.y, t.z, b.x, b.y, b.z);
}

// Runs a warp until each lane is done, waits for a condition or is at a barrier. False after an error.
bool run_warp(Thread* lanes, int count, void* const* brought) {
  for (;;) {
    unsigned live = 0, waiting = 0;
    bool polls = false;
    for (int i = 0; i < count; ++i) {
      if (lanes[i].state == State::Ready) resume(lanes[i]);
      if (scheduler.error[0]) return false;
      live |= unsigned{lanes[i].state != State::Done} << i;
      waiting |= unsigned{lanes[i].state == State::AtWarp} << i;
      polls |= lanes[i].state == State::Waiting;
    }
    if (!waiting) return true;

    bool progress = false;
    for (unsigned left = waiting; left;) {
      const Thread& first = lanes[__builtin_ctz(left)];
      unsigned arrived = 0;
      for (int i = 0; i < count; ++i)
        arrived |= unsigned{(left >> i & 1) && lanes[i].mask == first.mask && lanes[i].collective == first.collective}
                   << i;
      left &= ~arrived;
      if (arrived != (first.mask & live)) continue;
      first.collective(brought, arrived);
      for (int i = 0; i < count; ++i)
        if (arrived >> i & 1) lanes[i].state = State::Ready;
      progress = true;
    }
    if (!progress) {
      if (polls) return true;
      describe(lanes[__builtin_ctz(waiting)], "deadlock: not every lane of the mask reaches this warp operation");
      return false;
    }
  }
}

// Readies the threads whose conditions hold, and tells whether there were any.
bool wake(Block& block) {
  bool woken = false;
  for (Thread& thread : block.threads) {
    if (thread.state != State::Waiting || !thread.condition.holds(thread.condition.data)) continue;
    thread.state = State::Ready;
    woken = true;
  }
  return woken;
}

const Thread* first_waiting(const Block& block) {
  for (const Thread& thread : block.threads)
    if (thread.state == State::Waiting) return &thread;
  return nullptr;
}

// Runs a block until each thread is done or at the grid's barrier, or some wait for another block. False after an
// error.
bool run_block(Block& block) {
  blockIdx = block.index;
  const int count = block.threads.size();
  for (;;) {
    for (int first = 0; first < count; first += warpSize)
      if (!run_warp(&block.threads[first], std::min(warpSize, count - first), block.brought + first)) return false;
    if (wake(block)) continue;
    if (first_waiting(block)) return true;
    block.votes = {};
    for (Thread& thread : block.threads) {
      if (thread.state != State::AtBlock) continue;
      block.votes.ayes += thread.vote;
      ++block.votes.voters;
      thread.state = State::Ready;
    }
    if (!block.votes.voters) return true;
    block.synced = ++logical_clock.now;
  }
}

void start_block(Block& block, uint64_t rank) {
  block.rank = rank;
  block.index = unrank(rank, running->grid);
  block.started = block.synced = ++logical_clock.now;
  std::memset(block.shared, kFreshByte, scheduler.shared_end);
  for (Thread& thread : block.threads) thread.state = State::Ready;
}

// Runs the resident blocks until all their threads are done or at the grid's barrier. False after an error.
bool run_to_grid_barrier() {
  Block* const blocks = scheduler.blocks;
  for (bool woken = true; woken;) {
    for (int i = 0; i < scheduler.resident; ++i)
      if (!run_block(blocks[i])) return false;
    woken = false;
    for (int i = 0; i < scheduler.resident && running->cooperative; ++i) woken |= wake(blocks[i]);
  }
  for (int i = 0; i < scheduler.resident; ++i) {
    if (const Thread* stuck = first_waiting(blocks[i])) {
      describe(*stuck, "deadlock: nothing that runs can end this wait");
      return false;
    }
  }
  return true;
}

// Runs the resident blocks to their end, together.
bool run_blocks() {
  for (bool waiting = true; waiting;) {
    if (!run_to_grid_barrier()) return false;
    if (!running->cooperative) return true;
    waiting = false;
    for (int i = 0; i < scheduler.resident; ++i) {
      for (Thread& thread : scheduler.blocks[i].threads) {
        if (thread.state != State::AtGrid) continue;
        thread.state = State::Ready;
        waiting = true;
      }
    }
    logical_clock.published = ++logical_clock.now;
    for (int i = 0; i < scheduler.resident; ++i) scheduler.blocks[i].synced = logical_clock.now;
  }
  return true;
}

void prepare(Block& block, int slot, const Launch& launch) {
  block.shared = shared_memory(slot);
  set_bounds(block.shared, launch.shared_bytes, kSharedSlotBytes);
  block.threads.resize(launch.block.x * launch.block.y * launch.block.z);
  int rank = 0;
  for (unsigned z = 0; z < launch.block.z; ++z)
    for (unsigned y = 0; y < launch.block.y; ++y)
      for (unsigned x = 0; x < launch.block.x; ++x, ++rank) {
        Thread& thread = block.threads[rank];
        thread.block = &block;
        thread.rank = rank;
        thread.index = {x, y, z};
      }
}

// Clears up after threads that an error left suspended.
void abandon(Block& block) {
  for (Thread& thread : block.threads) {
    release_stack(thread);
    for (const AsyncCopy& copy : thread.copies) forget_accesses(copy.to, copy.bytes);
    thread.copies.clear();
  }
}

}  // namespace

std::string run_grid(const Launch& launch) {
  const uint64_t blocks = uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  running = &launch;
  gridDim = launch.grid;
  blockDim = launch.block;
  scheduler.error[0] = 0;
  scheduler.resident = launch.cooperative ? blocks : 1;
  scheduler.variables.clear();
  scheduler.shared_used = scheduler.shared_end = launch.shared_bytes;
  logical_clock.published = ++logical_clock.now;
  for (int i = 0; i < scheduler.resident; ++i) prepare(scheduler.blocks[i], i, launch);

  for (uint64_t first = 0; first < blocks; first += scheduler.resident) {
    for (int i = 0; i < scheduler.resident; ++i) start_block(scheduler.blocks[i], first + i);
    if (run_blocks()) continue;
    for (int i = 0; i < scheduler.resident; ++i) abandon(scheduler.blocks[i]);
    break;
  }
  close_device_memory();
  return scheduler.error;
}

void begin_kernel() { current = scheduler.resumed; }

void reject(const char* format, ...) {
  char problem[384];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  describe(*current, problem);
  suspend(State::Done);
  __builtin_unreachable();
}

void* dynamic_shared() { return current->block->shared; }

void* shared_variable(const void* key, size_t bytes) {
  for (const SharedVariable& variable : scheduler.variables)
    if (variable.key == key) return current->block->shared + variable.offset;

  scheduler.shared_used += bytes;
  const size_t limit = running->shared_bytes > kDefaultSharedBytes ? shared_limit() : kDefaultSharedBytes;
  if (scheduler.shared_used > limit) reject("%zu bytes of shared memory, of %zu allowed", scheduler.shared_used, limit);
  const size_t offset = (scheduler.shared_end + 255) / 128 * 128;  // leaves a gap that is out of bounds
  scheduler.shared_end = offset + bytes;
  scheduler.variables.push_back({key, offset});
  for (int i = 0; i < scheduler.resident; ++i) {
    set_bounds(scheduler.blocks[i].shared + offset, bytes, bytes);
    std::memset(scheduler.blocks[i].shared + offset, kFreshByte, bytes);
  }
  return current->block->shared + offset;
}

int lane() { return current->rank % warpSize; }

void join_warp(unsigned mask, Collective collective, void* data) {
  if (!(mask >> lane() & 1)) reject("a warp operation's mask %#x leaves out its caller", mask);
  current->mask = mask;
  current->collective = collective;
  current->block->brought[current->rank] = data;
  suspend(State::AtWarp);
}

Votes sync_block(bool vote) {
  current->vote = vote;
  suspend(State::AtBlock);
  return current->block->votes;
}

void sync_grid() {
  if (!running->cooperative) reject("a grid-wide barrier needs a cooperative launch");
  suspend(State::AtGrid);
}

void wait_for(Condition condition) {
  Thread* const self = current;
  current = nullptr;
  const bool holds = condition.holds(condition.data);
  current = self;
  if (holds) return;
  self->condition = condition;
  suspend(State::Waiting);
}

void fence() { logical_clock.published = ++logical_clock.now; }

}  // namespace emulator
