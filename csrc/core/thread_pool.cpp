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
constexpr Nanoseconds kWorthWaking = 1e5;  // in a virtual machine, waking a thread costs the caller a third of this
constexpr auto kSpinTime = 300us;
constexpr auto kMoveInterval = 2ms;  // with more threads than cores, moving is in vain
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
  bool run(const Job& job, int64_t tasks, Nanoseconds cost, Caller& caller) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(job.threads - 1);
    for (int t = 0; t < job.threads; ++t) {
      shares_[t].next.store(tasks * t / job.threads, std::memory_order_relaxed);
      shares_[t].end = tasks * (t + 1) / job.threads;
    }
    job_ = job;
    callers_cpu_.store(current_cpu(), std::memory_order_relaxed);
    ++epoch_;
    const bool short_handed = workers_ - sleepers_ < job.threads - 1;
    const Clock::time_point start = short_handed ? Clock::now() : Clock::time_point();
    if (sleepers_ > 0 && (!short_handed || is_worth_waking(start, cost))) {
      const std::lock_guard lock(mutex_);
      ++wakes_;
      wake_.notify_all();
    }
    drain(0, [&] { return caller.interrupted(); });
    if (short_handed) {
      alone_until_ = Clock::now();
      alone_for_ += std::chrono::duration<double, std::nano>(alone_until_ - start).count();
    }
    // Only workers that have joined are waited for: one that is still waking finds the job closed.
    ++epoch_;
    while (!spin_until([&] { return working_ == 0; }, kSpinTime)) continue;
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // Sleepers are left alone until the loops that they miss in a row add up to more than it costs to wake them.
  bool is_worth_waking(Clock::time_point now, Nanoseconds cost) {
    if (now - alone_until_ > kSpinTime) alone_for_ = 0;
    return cost == 0 || cost + alone_for_ >= kWorthWaking;
  }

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
    Clock::time_point moved;
    for (uint64_t seen = 0;;) {
      const auto posted = [&] { return is_open(epoch_) && epoch_ != seen; };
      if (worker >= num_threads() || !spin_until(posted, kSpinTime)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, [&, wakes = wakes_] { return wakes_ != wakes || posted(); });
        --sleepers_;
      }
      // The system may wake a worker on the core of its caller, and leave it there while others are idle.
      if (const int cpu = callers_cpu_.load(std::memory_order_relaxed);
          cpu == current_cpu() && Clock::now() > moved + kMoveInterval) {
        leave_cpu(cpu);
        moved = Clock::now();
      }
      ++working_;
      seen = epoch_;
      if (is_open(seen) && worker < job_.threads) {
        set_float_mode(job_.float_mode);
        drain(worker, [&] { return epoch_.load(std::memory_order_relaxed) != seen; });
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

  static bool is_open(uint64_t epoch) { return epoch % 2; }

  alignas(64) std::atomic<uint64_t> epoch_{0};  // rises when a job opens, and when it closes
  std::atomic<int> callers_cpu_{-1};
  Job job_{};
  alignas(64) std::atomic<int> working_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  Clock::time_point alone_until_;
  Nanoseconds alone_for_ = 0;
  uint64_t wakes_ = 0;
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
  if (threads <= 1 || !pool->run({body, closure, threads, float_mode()}, tasks, cost, caller))
    for (int64_t task = 0; task < tasks && !caller.interrupted(); ++task) body(closure, task, 0);
  caller.rethrow();
}

FlushDenormals::FlushDenormals() : previous_(float_mode()) { set_float_mode(previous_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(previous_); }

}  // namespace pydl
