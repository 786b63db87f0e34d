// The list of all contracts. A device fills a table with one function for each, so a missing kernel is a link error.
// Only the files that fill or install a table include this one: a change to a contract then rebuilds little.
#pragma once

#include "kernels/arrange.h"
#include "kernels/attention.h"
#include "kernels/choice.h"
#include "kernels/class_losses.h"
#include "kernels/clip.h"
#include "kernels/conv.h"
#include "kernels/copies.h"
#include "kernels/crf.h"
#include "kernels/ctc.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "kernels/grid.h"
#include "kernels/index.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/order.h"
#include "kernels/pool.h"
#include "kernels/products.h"
#include "kernels/random.h"
#include "kernels/recurrent.h"
#include "kernels/reduce.h"
#include "kernels/resample.h"
#include "kernels/run.h"
#include "kernels/sampling.h"
#include "kernels/softmax.h"
#include "kernels/sort.h"
#include "kernels/spaced.h"
#include "kernels/statistics.h"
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
using RealKernels = KernelTable<                                                                                      //
    Map, MapTotal, Reduce, NanSum, Variance, Gemm, Trace, Cross, Distances, DistanceGradient, DistancesFromProducts,  //
    ConvForward, ConvBackwardInput, ConvBackwardWeight, MaxPool, MaxPoolBackward, AvgPool, Spread, Resample, GridSample,
    BatchNorm, BatchNormBackward, LayerNorm, LayerNormBackward,  //
    Softmax, SoftmaxBackward, CrossEntropy, CrossEntropyBackward, CrossEntropyMean, LabelLoss, PickedLossBackward,
    SoftLoss, Ctc, CtcBackward, CrfForward, CrfBackward,                                                        //
    RecurrentForward, RecurrentBackward, Attention, AttentionBackward, AdditiveScores, AdditiveScoresBackward,  //
    Random, RandomIntegers, Dropout, CheckRange, Choose, OptimizerStep, JointNorm, ClipToNorm,                  //
    AddRows, AdagradRows, EmbeddingBag, EmbeddingBagBackward, NegativeSampling, TrainWords, TrainBags>;

// Kernels that are told their types.
using GenericKernels = KernelTable<                                                                   //
    Copy, Copies, IntegerMap, Compare, Where, Arange, Spaced, Triangle, TriangleIndices, RunNumbers,  //
    IntegerReduce, ArgReduce, Scan, ScanFromEnd, LogScan, RunningExtreme,                             //
    Sort, SearchSorted, Median, Mode, DropRepeats, Histogram,                                         //
    IndexOffsets, Take, Put, Nonzero, RandomTicket, Shuffle>;

struct DeviceKernels {
  const GenericKernels* generic;
  const RealKernels* float32;
  const RealKernels* float64;  // null if the device has none
};

void set_kernels(DeviceType type, const DeviceKernels& kernels);

}  // namespace pydl
