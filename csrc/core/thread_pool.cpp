#include "core/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "core/cpu_count.h"
#include "core/error.h"

namespace pydl {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kMaxThreads = 1024;
constexpr Nanoseconds kPerThread = 3e3;  // handing over less work than this gains nothing
constexpr Nanoseconds kPerPart = 5e4;
constexpr Nanoseconds kLongestPart = 2e7;
constexpr Nanoseconds kUnlockFrom = 2e5;
constexpr auto kSpinTime = 300us;
constexpr auto kSignalInterval = 200ms;

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, denormals are zero
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;  // FPCR.FZ
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("yield"); }
#else
#error "pydl supports x86-64 and AArch64"
#endif

// Waits for `ready` without sleeping, for at most `limit`. Yielding keeps an oversubscribed machine moving.
template <class Ready>
bool spin_until(const Ready& ready, Clock::duration limit) {
  for (const auto start = Clock::now(); Clock::now() - start < limit; std::this_thread::yield())
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
  return false;
}

InterpreterHooks hooks;
thread_local bool inside_loop = false;

// The calling thread's side of a loop: it lets go of the interpreter if the loop is long, and looks for
// signals between tasks.
class Caller {
 public:
  explicit Caller(Nanoseconds cost) : outermost_(!inside_loop) {
    inside_loop = true;
    if (outermost_ && cost >= kUnlockFrom && hooks.unlock) token_ = hooks.unlock();
  }
  ~Caller() {
    if (token_) hooks.relock(token_);
    inside_loop = !outermost_;
  }

  bool interrupted() {
    if (token_ && !error_ && Clock::now() - checked_ > kSignalInterval) {
      hooks.relock(token_);
      try {
        hooks.check_signals();
      } catch (...) {
        error_ = std::current_exception();
      }
      token_ = hooks.unlock();
      checked_ = Clock::now();
    }
    return static_cast<bool>(error_);
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  bool outermost_;
  void* token_ = nullptr;
  // It outlasts the loop, since one call from Python may run many loops that are each shorter than the interval.
  static inline thread_local Clock::time_point checked_;
  std::exception_ptr error_;
};

struct Job {
  void (*body)(const void*, int64_t, int);
  const void* closure;
  int threads;
  uint64_t float_mode;
};

class Pool {
 public:
  // Returns false, having done nothing, if another loop has the pool.
  bool run(const Job& job, int64_t tasks, Caller& caller) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(job.threads - 1);
    job_ = job;
    for (int t = 0; t < job.threads; ++t) {
      shares_[t].next.store(tasks * t / job.threads, std::memory_order_relaxed);
      shares_[t].end = tasks * (t + 1) / job.threads;
    }
    open_ = true;
    ++epoch_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    drain(0, [&] { return caller.interrupted(); });
    // Only workers that have joined are waited for: one that is still waking finds the job closed.
    open_ = false;
    while (!spin_until([&] { return working_ == 0; }, kSpinTime)) continue;
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // Each thread starts on its own run of tasks, so that it meets the same data in its cache from one op to the
  // next, and then helps with the others'.
  template <class Stop>
  void drain(int worker, const Stop& stop) {
    for (int i = 0; i < job_.threads; ++i) {
      Share& share = shares_[(worker + i) % job_.threads];
      while (share.next.load(std::memory_order_relaxed) < share.end && !stop()) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) job_.body(job_.closure, task, worker);
      }
    }
  }

  void work(int worker) {
    inside_loop = true;
    for (uint64_t seen = 0;;) {
      const auto posted = [&] { return epoch_ != seen; };
      if (worker >= num_threads() || !spin_until(posted, kSpinTime)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, posted);
        --sleepers_;
      }
      seen = epoch_;
      ++working_;
      if (open_ && worker < job_.threads) {
        set_float_mode(job_.float_mode);
        drain(worker, [&] { return !open_.load(std::memory_order_relaxed); });
      }
      --working_;
    }
  }

  void hire(int count) {
    if (workers_ >= count) return;
    sigset_t all, previous;  // workers inherit a full mask, so that signals reach the interpreter's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; workers_ < count; ++workers_) std::thread(&Pool::work, this, workers_ + 1).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist take over the missing ones' tasks.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  alignas(64) std::atomic<uint64_t> epoch_{0};
  std::atomic<bool> open_{false};
  Job job_{};
  alignas(64) std::atomic<int> working_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  Share shares_[kMaxThreads];
};

// Never destroyed, since its threads run until the process ends. A child of fork() has none of them, and
// starts afresh.
Pool* pool = new Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (pool) Pool; });

std::atomic<int> thread_count{0};

}  // namespace

int num_threads() {
  if (thread_count.load(std::memory_order_relaxed) == 0)
    thread_count = static_cast<int>(lesser(default_thread_count(), kMaxThreads));
  return thread_count.load(std::memory_order_relaxed);
}

void set_num_threads(int64_t count) {
  PYDL_CHECK(Value, count >= 1 && count <= kMaxThreads, "set_num_threads: expected 1 to ", kMaxThreads, ", got ",
             count);
  thread_count = static_cast<int>(count);
}

void set_interpreter_hooks(InterpreterHooks interpreter) { hooks = interpreter; }

int threads_for(Nanoseconds cost) {
  return static_cast<int>(std::clamp(cost / kPerThread, 1.0, static_cast<double>(num_threads())));
}

int64_t parts_for(int64_t count, Nanoseconds cost) {
  const int threads = threads_for(cost);
  const double share = cost / threads;
  const double balanced = threads == 1 ? 1.0 : std::clamp(share / kPerPart, 1.0, 8.0);
  return lesser(count, threads * static_cast<int64_t>(std::max(balanced, share / kLongestPart)));
}

void run_tasks(int64_t tasks, Nanoseconds cost, int threads, void (*body)(const void*, int64_t, int),
               const void* closure) {
  if (tasks == 1 && cost < kUnlockFrom) return body(closure, 0, 0);
  Caller caller(cost);
  threads = static_cast<int>(lesser(threads, tasks));
  if (threads <= 1 || !pool->run({body, closure, threads, float_mode()}, tasks, caller))
    for (int64_t task = 0; task < tasks && !caller.interrupted(); ++task) body(closure, task, 0);
  caller.rethrow();
}

FlushDenormals::FlushDenormals() : previous_(float_mode()) { set_float_mode(previous_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(previous_); }

}  // namespace pydl
