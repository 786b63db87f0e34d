// The one thread pool of all CPU kernels.
#pragma once

#include "core/compiler.h"

namespace pydl {

// By default PYDL_NUM_THREADS, else OMP_NUM_THREADS, else the smaller of the CPU affinity and the cgroup quota.
int num_threads();
void set_num_threads(int64_t count);

// What the interpreter does around a long loop, so that its other threads run and Ctrl-C is answered.
struct InterpreterHooks {
  void* (*unlock)();
  void (*relock)(void* token);
  void (*check_signals)();  // called with the lock held; throws to abandon the loop
};
void set_interpreter_hooks(InterpreterHooks hooks);

// An estimate of a loop's time on one core. Short loops stay on the calling thread.
using Nanoseconds = double;

// How many threads a loop of this cost is worth.
int threads_for(Nanoseconds cost);

void run_tasks(int64_t tasks, Nanoseconds cost, int threads, void (*body)(const void*, int64_t, int),
               const void* closure);

// Calls body(task, worker) for each task in [0, tasks). `worker` is below `threads`, and no two tasks with the
// same one run at once, so it can pick scratch memory. A result must not depend on it. `body` must not throw.
template <class Body>
PYDL_INLINE void parallel_tasks(int64_t tasks, Nanoseconds cost, int threads, const Body& body) {
  run_tasks(
      tasks, cost, threads,
      [](const void* closure, int64_t task, int worker) { (*static_cast<const Body*>(closure))(task, worker); }, &body);
}

// How many equal parts to cut `count` items into: the same number for each thread, each part short enough
// for a late thread's share to be taken over and for Ctrl-C to be noticed.
int64_t parts_for(int64_t count, Nanoseconds cost);

// Calls body(begin, end) on ranges that cover [0, count).
template <class Body>
PYDL_INLINE void parallel_for(int64_t count, Nanoseconds cost, const Body& body) {
  const int64_t parts = parts_for(count, cost);
  parallel_tasks(parts, cost, threads_for(cost),
                 [&](int64_t part, int) { body(count * part / parts, count * (part + 1) / parts); });
}

// Treats denormal numbers as zero, on this thread and in the loops that it starts, until destroyed. They
// arise as gradients and moments decay, and many CPUs are a hundred times slower on them.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t previous_;
};

}  // namespace pydl
