// One recurrent layer over a whole sequence, in one direction or both.
#pragma once

#include "autograd/record.h"
#include "kernels/recurrent.h"

namespace pydl {

struct Recurrence {
  Tensor y, h, c;
};

// x is (steps, batch, features); or (tokens, features), packed as the CPU tensor `batch_sizes` says; or without
// that, (batch, features) for one step. The states are (directions, batch, units), or (batch, units) for one step,
// and only an LSTM has c. Unless x is packed, both may be undefined, for zeros. `weights` has weight_ih, weight_hh,
// bias_ih and bias_hh for each direction, of which the biases may be undefined. y has the shape of x, with
// directions * units features.
Recurrence recurrent(const char* op, Cell cell, const Tensor& x, const Tensor& batch_sizes, const Tensor& h0,
                     const Tensor& c0, Tensors weights);

}  // namespace pydl
