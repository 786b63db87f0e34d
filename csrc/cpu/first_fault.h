// Carries a fault out of a parallel loop, whose tasks must not throw.
#pragma once

#include "kernels/fault.h"

namespace pydl::cpu {

// Keeps the bad value at the lowest position, so that the message does not depend on the threads.
class FirstFault {
 public:
  void report(int64_t position, int64_t value);

  // For the calling thread, after the loop.
  PYDL_INLINE void raise_if_any(const char* op, Fault fault, int64_t limit) const {
    if (found_) raise_fault(op, fault, value_, limit);
  }

 private:
  bool locked_ = false, found_ = false;
  int64_t position_ = 0, value_ = 0;
};

}  // namespace pydl::cpu
