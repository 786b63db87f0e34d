// Runs a contract that carries its own kernel (docs/internals.md) on the CPU, where a team is one thread.
#pragma once

#include "core/thread_pool.h"

namespace pydl::cpu {

struct Team {
  static constexpr int kSize = 1;

  PYDL_INLINE static constexpr int member() { return 0; }
  PYDL_INLINE static void sync() {}
  template <class T>
  PYDL_INLINE static T sum(T value) {
    return value;
  }
  // Items may run at once, so no two may add to the same element.
  template <class T>
  PYDL_INLINE static void add(T* to, T value) {
    *to += value;
  }
};

// Static, so that each instruction set keeps its own copy of the loop.
template <class T, class Contract>
static void run_items(const Contract& contract, Nanoseconds cost) {
  parallel_for(contract.items(), cost, [&](int64_t begin, int64_t end) {
    const Contract own = contract;  // which no store of the kernel can change
    for (int64_t item = begin; item < end; ++item) own.template work<T>(item, Team{});
  });
}

}  // namespace pydl::cpu
