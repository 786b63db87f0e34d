// A long loop whose steps depend on each other, and which still answers Ctrl-C.
#pragma once

#include <exception>

#include "core/thread_pool.h"

namespace pydl::text {

// Calls body(i) for each i in [0, count), in order and on this thread. `body` may throw.
template <class Body>
void in_order(int64_t count, Nanoseconds item_cost, const Body& body) {
  constexpr int64_t kPart = 1 << 12;
  std::exception_ptr error;
  parallel_tasks(ceil_div(count, kPart), item_cost * static_cast<double>(count), 1, [&](int64_t part, int) {
    if (error) return;
    try {
      for (int64_t i = part * kPart, end = lesser(i + kPart, count); i < end; ++i) body(i);
    } catch (...) {
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace pydl::text
