// The GPU's side of kernels/fault.h.
#pragma once

#include "cuda/device.cuh"
#include "cuda/fault_record.h"

namespace pydl::cuda {

class FaultReporter {
 public:
  explicit FaultReporter(const Context& context) : record_(static_cast<FaultRecord*>(context.fault)), op_(context.op) {}

  // The first report stands until a synchronisation raises it.
  __device__ __forceinline__ void report(Fault fault, int64_t value = 0, int64_t limit = 0) const {
    if (atomicCAS(&record_->fault, 0, static_cast<int32_t>(fault)) != 0) return;
    record_->op = op_;
    record_->value = value;
    record_->limit = limit;
  }

 private:
  FaultRecord* record_;
  const char* op_;
};

}  // namespace pydl::cuda
