// What the loops over parallel text share: sentences, links between their words, and a way to run.
#pragma once

#include <array>
#include <atomic>
#include <compare>
#include <exception>
#include <span>
#include <utility>

#include "core/thread_pool.h"
#include "text/ngram.h"

namespace pydl::text {

// Rows of different lengths, in memory that someone else owns.
template <class T>
struct Ragged {
  int64_t size() const { return std::ssize(offsets) - 1; }
  std::span<const T> operator[](int64_t row) const {
    return values.subspan(offsets[row], offsets[row + 1] - offsets[row]);
  }

  std::span<const T> values;
  std::span<const int64_t> offsets;
};

using Sentences = Ragged<int32_t>;

// Positions in a pair of sentences.
struct Link {
  int32_t source, target;
  auto operator<=>(const Link&) const = default;
};

template <class T>
struct UnfilledAllocator : HostAllocator<T> {
  using HostAllocator<T>::HostAllocator;
  template <class Item>
  void construct(Item*) {}
};

// `resize` leaves its items unset, so that the threads that fill it also pay for its pages.
template <class T>
using Buffer = std::vector<T, UnfilledAllocator<T>>;

// `parallel_tasks` for a body that may throw, as it does when memory runs out.
template <class Body>
void guarded_tasks(int64_t tasks, Nanoseconds cost, int threads, const Body& body) {
  std::exception_ptr error;
  std::atomic<bool> failed = false;
  parallel_tasks(tasks, cost, threads, [&](int64_t task, int worker) {
    try {
      if (!failed.load(std::memory_order_relaxed)) body(task, worker);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

// Calls body(task, scratch), with a copy of `blank` for each thread.
template <class Scratch, class Body>
void for_tasks(int64_t tasks, Nanoseconds cost, const Scratch& blank, const Body& body) {
  struct alignas(64) Apart {
    Scratch scratch;
  };
  const int threads = static_cast<int>(lesser(threads_for(cost), greater(tasks, 1)));
  std::vector<Apart> workers(threads, Apart{blank});
  guarded_tasks(tasks, cost, threads, [&](int64_t task, int worker) { body(task, workers[worker].scratch); });
}

template <class Body>
void for_tasks(int64_t tasks, Nanoseconds cost, const Body& body) {
  guarded_tasks(tasks, cost, threads_for(cost), [&](int64_t task, int) { body(task); });
}

// On one thread, but like any long loop without the interpreter's lock and open to Ctrl-C.
template <class Body>
void for_tasks_in_order(int64_t tasks, Nanoseconds cost, const Body& body) {
  guarded_tasks(tasks, cost, 1, [&](int64_t task, int) { body(task); });
}

}  // namespace pydl::text
