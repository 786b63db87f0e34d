// Parallel loops in which each thread keeps to memory of its own. A line that another core holds can take longer to
// fetch than one from main memory, and far longer than to compute again.
#pragma once

#include "cpu/conv_images.h"

namespace pydl::cpu::PYDL_COPY {

// Cuts `items` into blocks of about `size`, as many for each thread. If there are enough, blocks are multiples of
// `whole`, which is a row of tiles or an image: planes are read fastest in long runs.
struct Cuts {
  Cuts() = default;
  PYDL_INLINE Cuts(int64_t items, int64_t whole, int64_t size, int64_t threads)
      : unit(whole <= size && items >= 8 * threads * whole ? whole : 1),
        units(items / unit),
        count(lesser(round_up(ceil_div(units, (size + unit / 2) / unit), threads), units)) {}

  PYDL_INLINE Span operator[](int64_t block) const {
    const Span own = share_of(units, block, count);
    return {own.first * unit, own.count * unit};
  }
  PYDL_INLINE int64_t largest() const { return ceil_div(units, count) * unit; }

  int64_t unit, units, count;
};

struct Tasks {
  int64_t count;
  Nanoseconds cost;
  int threads;
  int64_t scratch_size;  // in values, for each thread
};

// Calls body(task, the thread's scratch, whether this is its first task).
template <class Body>
PYDL_INLINE void tasks_with_scratch(const Context& context, Tasks tasks, const Body& body) {
  const int threads = static_cast<int>(lesser(tasks.threads, tasks.count));
  const int64_t stride = round_up(tasks.scratch_size + 1, kLine);
  const Scratch scratch(context, threads * stride * sizeof(real));
  const auto started = [&](int worker) PYDL_LAMBDA -> real& { return scratch.as<real>()[(worker + 1) * stride - 1]; };
  for (int worker = 0; worker < threads; ++worker) started(worker) = 0;
  parallel_tasks(tasks.count, tasks.cost, threads, [&](int64_t task, int worker) {
    real* own = scratch.as<real>() + worker * stride;
    const bool first = started(worker) == 0;
    started(worker) = 1;
    body(task, own, first);
  });
}

// Filters in the form that the products read: `parts` of `size` values, each made in `pieces`.
struct Preparation {
  int64_t parts, size, pieces;
};

// Calls body(part, its filters, task, scratch) for the tasks of each part, after prepare(part, pieces, to) has made the
// filters. Each thread makes its own copy, unless that would take much memory.
template <class Prepare, class Body>
PYDL_INLINE void tasks_with_filters(const Context& context, Preparation filters, const Prepare& prepare, Tasks tasks,
                                    const Body& body) {
  const bool shared = filters.parts < tasks.threads && filters.size > 4 * cache_budget();
  const int64_t size = round_up(filters.size, kLine), start = round_up(tasks.scratch_size + 1, kLine);
  const Scratch common(context, shared ? filters.parts * size * sizeof(real) : 0);
  if (shared)
    parallel_for(filters.parts * filters.pieces, 0.3 * filters.parts * size, [&](int64_t begin, int64_t end) {
      for_each_image({begin, end - begin}, filters.pieces, [&](int64_t part, Span pieces, int64_t) {
        prepare(part, pieces, common.as<real>() + part * size);
      });
    });
  const Tasks all{filters.parts * tasks.count, tasks.cost, tasks.threads, shared ? start : start + size};
  tasks_with_scratch(context, all, [&](int64_t task, real* scratch, bool first) {
    const int64_t part = task / tasks.count;
    real *values = shared ? common.as<real>() + part * size : scratch + start, &held = scratch[start - 1];
    if (!shared && (first || held != static_cast<real>(part))) prepare(part, Span{0, filters.pieces}, values);
    held = static_cast<real>(part);
    body(part, values, task % tasks.count, scratch);
  });
}

}  // namespace pydl::cpu::PYDL_COPY
