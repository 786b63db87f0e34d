// Where kernels leave the first bad value that they meet. The record lies in pinned host memory that the device
// can write, so looking at it after a synchronisation costs no copy.
#pragma once

#include "kernels/fault.h"

namespace pydl::cuda {

struct FaultRecord {
  int32_t fault;   // a Fault
  const char* op;  // a host pointer, which kernels only pass along
  int64_t value, limit;
};

}  // namespace pydl::cuda
