// The list of all contracts. A device fills a table with one function for each, so a missing kernel is a link error.
// Only the files that fill or install a table include this one: a change to a contract then rebuilds little.
#pragma once

#include "kernels/attention.h"
#include "kernels/clip.h"
#include "kernels/conv.h"
#include "kernels/copies.h"
#include "kernels/crf.h"
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "kernels/index.h"
#include "kernels/lists/conv.h"
#include "kernels/lists/copy.h"
#include "kernels/lists/index.h"
#include "kernels/lists/layers.h"
#include "kernels/lists/make.h"
#include "kernels/lists/order.h"
#include "kernels/lists/point.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/order.h"
#include "kernels/pool.h"
#include "kernels/random.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/run.h"
#include "kernels/sampling.h"
#include "kernels/softmax.h"
#include "kernels/sort.h"
#include "kernels/word2vec.h"

namespace pydl {

template <class Contract>
struct KernelSlot {
  Kernel<Contract> kernel;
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
    KernelTable<CrossEntropyMean, JointNorm, ClipToNorm,  //
                Map, Reduce, Gemm, ConvForward, ConvBackwardInput, ConvBackwardWeight, MaxPool, MaxPoolBackward,
                CrfForward, CrfBackward, AddRows, AdagradRows, EmbeddingBag, EmbeddingBagBackward, NegativeSampling,  //
                AvgPool, Softmax, SoftmaxBackward, CrossEntropy, CrossEntropyBackward, BatchNorm, BatchNormBackward,
                LayerNorm, LayerNormBackward, Random, Dropout, OptimizerStep, RecurrentForward, RecurrentBackward,
                Attention, AttentionBackward, AdditiveScores, AdditiveScoresBackward, TrainWords,
                TrainBags PYDL_POINT_REAL PYDL_MAKE_REAL PYDL_COPY_REAL PYDL_INDEX_REAL PYDL_ORDER_REAL PYDL_LAYERS_REAL
                    PYDL_CONV_REAL>;

// Kernels that are told their types.
using GenericKernels =
    KernelTable<Copy, Copies, IntegerMap, Compare, Where, Arange, IntegerReduce, ArgReduce, Scan, Sort, SearchSorted,
                IndexOffsets, Take, Put, Nonzero, RandomTicket, RunningExtreme,
                Shuffle PYDL_POINT_GENERIC PYDL_MAKE_GENERIC PYDL_COPY_GENERIC PYDL_INDEX_GENERIC PYDL_ORDER_GENERIC
                    PYDL_LAYERS_GENERIC PYDL_CONV_GENERIC>;

struct DeviceKernels {
  const GenericKernels* generic;
  const RealKernels* float32;
  const RealKernels* float64;  // null if the device has none
};

void set_kernels(DeviceType type, const DeviceKernels& kernels);

}  // namespace pydl
