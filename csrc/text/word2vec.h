// The drivers of kernels/word2vec.h. Tensors are contiguous, and those of one call are on one device.
#pragma once

#include "core/tensor.h"

namespace pydl {

// The tables (rows, width) that training changes in place, and the learning rate at the start and end of the call.
struct Tables {
  Tensor input, output;
  double lr_start, lr_end;
};

// Int32 lists, laid end to end, and int64 offsets: one more than there are lists.
struct Ragged {
  Tensor ids, offsets;
};

// The rows that stay of int32 `ids`, on the CPU. choices[id] is a word's row, or -1 to drop it, and then the largest of
// 2^32 random numbers that keeps it. A negative id ends a sentence, and stays as -1.
Tensor subsample(const Tensor& ids, const Tensor& choices, uint64_t seed);

// Both return the sum of the losses and their number. `noise` is int32 and `tolerances` float32, both (rows, 2).
Tensor train_words(const Tables& tables, const Tensor& text, bool cbow, int32_t window, int32_t negatives,
                   const Tensor& noise, const Tensor& tolerances, uint64_t seed);
Tensor train_bags(const Tables& tables, const Ragged& bags, const Ragged& labels, const Tensor& order,
                  const Tensor& row_rates, bool one_vs_all, int64_t at_once);

}  // namespace pydl
