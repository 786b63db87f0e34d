// Drives the thread pool and the host allocator from several threads at once, for ThreadSanitizer. The loops write
// plain memory that their caller then reads, so a missing barrier shows as a race.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/allocator.h"
#include "core/thread_pool.h"

namespace {

using namespace pydl;
using namespace std::chrono_literals;

constexpr int kCallers = 3, kRounds = 600;
constexpr Nanoseconds kLong = 1e6;

thread_local bool interrupt = false;

void expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::abort();
}

void fill_a_block(int64_t count) {
  const size_t bytes = count * sizeof(int64_t);
  auto* values = static_cast<int64_t*>(host_allocate(bytes));
  parallel_for(count, kLong, [&](int64_t begin, int64_t end) { std::iota(values + begin, values + end, begin); });
  expect(std::accumulate(values, values + count, int64_t{0}) == count * (count - 1) / 2, "each item is visited");
  host_release(values, bytes);
}

void nest_loops(int64_t tasks) {
  const int threads = threads_for(kLong);
  std::vector<int64_t> by_worker(threads);
  parallel_tasks(tasks, kLong, threads, [&](int64_t, int worker) {
    int64_t ones[10];
    parallel_for(10, kLong, [&](int64_t begin, int64_t end) { std::fill(ones + begin, ones + end, 1); });
    by_worker[worker] += std::accumulate(ones, ones + 10, int64_t{0});
  });
  expect(std::accumulate(by_worker.begin(), by_worker.end(), int64_t{0}) == 10 * tasks, "each task runs once");
}

void abandon_a_loop() {
  constexpr int64_t kTasks = 100'000;
  std::vector<char> done(kTasks);
  interrupt = true;
  try {
    parallel_tasks(kTasks, kLong, 4, [&](int64_t task, int) { std::this_thread::sleep_for(1ms), done[task] = 1; });
  } catch (const std::runtime_error&) {
  }
  interrupt = false;
  expect(std::accumulate(done.begin(), done.end(), int64_t{0}) < kTasks, "a signal ends the loop");
}

void call(int caller) {
  for (int round = 0; round < kRounds; ++round) {
    fill_a_block(1 + (round * 7919 + caller) % (round % 16 ? 500 : 100'000));
    nest_loops(round % 9);
    if (round % 25 == 0) set_num_threads(2 + (round / 25 + caller) % 5);
    if (round % 40 == 0) std::this_thread::sleep_for(2ms);  // long enough for the workers to fall asleep
    if (round % 150 == 0) empty_host_cache();
  }
  abandon_a_loop();
}

}  // namespace

int main() {
  set_interpreter_hooks({
      .unlock = []() -> void* { return &interrupt; },
      .relock = [](void*) {},
      .check_signals =
          [] {
            if (interrupt) throw std::runtime_error("interrupted");
          },
  });
  call(0);
  std::vector<std::thread> callers;
  for (int caller = 0; caller < kCallers; ++caller) callers.emplace_back(call, caller);
  for (std::thread& caller : callers) caller.join();
  expect(host_memory().live == 0, "every block is returned");
}
