// How ops reach kernels. A contract is a struct of arguments whose comment says what must be computed. A device
// fills a table with one function for each contract, so a missing kernel is a link error.
//
// All pointers in a contract are to the device's memory, unless it says otherwise. A kernel checks only what it
// alone can see (fault.h): the op has checked the rest, and does not call it on an empty result.
#pragma once

#include <type_traits>

#include "core/device.h"
#include "kernels/attention.h"
#include "kernels/conv.h"
#include "kernels/crf.h"
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "kernels/index.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/pool.h"
#include "kernels/random.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/sampling.h"
#include "kernels/softmax.h"
#include "kernels/sort.h"

namespace pydl {

template <class Contract>
struct KernelSlot {
  void (*kernel)(const Context&, const Contract&);
};

template <class... Contracts>
struct KernelTable : KernelSlot<Contracts>... {
  // A device declares `struct Backend { template <class C> static void run(const Context&, const C&); };` and
  // specialises `run` for each contract in the file of its family.
  template <class Backend>
  static constexpr KernelTable of() {
    return {KernelSlot<Contracts>{&Backend::template run<Contracts>}...};
  }
};

// Kernels of one floating-point type, which all their untyped pointers point to.
using RealKernels =
    KernelTable<Map, Reduce, Gemm, ConvForward, ConvBackwardInput, ConvBackwardWeight, MaxPool, MaxPoolBackward,
                CrfForward, CrfBackward, AddRows, AdagradRows, EmbeddingBag, EmbeddingBagBackward, NegativeSampling,  //
                AvgPool, Softmax, SoftmaxBackward, CrossEntropy, CrossEntropyBackward, BatchNorm, BatchNormBackward,
                LayerNorm, LayerNormBackward, Random, Dropout, OptimizerStep, RecurrentForward, RecurrentBackward,
                Attention, AttentionBackward, AdditiveScores, AdditiveScoresBackward>;

// Kernels that are told their types.
using GenericKernels = KernelTable<Copy, IntegerMap, Compare, Where, Arange, IntegerReduce, ArgReduce, Scan, Sort,
                                   SearchSorted, IndexOffsets, Take, Put, Nonzero, RandomTicket, RandomIntegers>;

struct DeviceKernels {
  const GenericKernels* generic;
  const RealKernels* float32;
  const RealKernels* float64;  // null if the device has none
};

void set_kernels(DeviceType type, const DeviceKernels& kernels);
const GenericKernels& generic_kernels(Device device);
// Raises unless the device computes in `dtype`.
const RealKernels& real_kernels(const char* op, Device device, DType dtype);

// Runs the kernel of a contract. `op` is a string literal, for errors; `dtype` picks among the real kernels.
template <class Contract>
void run_kernel(const char* op, Device device, DType dtype, const Contract& contract) {
  const KernelSlot<Contract>* slot;
  if constexpr (std::is_base_of_v<KernelSlot<Contract>, RealKernels>)
    slot = &real_kernels(op, device, dtype);
  else
    slot = &generic_kernels(device);
  slot->kernel(runtime(device.type).context(op, device), contract);
}

}  // namespace pydl
