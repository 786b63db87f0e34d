#include "cpu/first_fault.h"

#include <thread>

namespace pydl::cpu {

void FirstFault::report(int64_t position, int64_t value) {
  while (__atomic_test_and_set(&locked_, __ATOMIC_ACQUIRE)) std::this_thread::yield();
  if (!found_ || position < position_) found_ = true, position_ = position, value_ = value;
  __atomic_clear(&locked_, __ATOMIC_RELEASE);
}

}  // namespace pydl::cpu
