// Draws whose probabilities or parameters lie in a tensor. A GPU checks them itself, and raises at the next
// synchronisation. A null generator means the device's default one.
#pragma once

#include "ops/random.h"

namespace pydl {

// Bools of `sizes` on `device` that are true with the probabilities `p`, which broadcast.
Tensor coin_flips(const Dims& sizes, Device device, const Tensor& p, Generator* generator);

// One of `mean` and `deviation` may be a number.
Tensor normal(const Tensor& mean, const Tensor& deviation, Generator* generator);

// `samples` positions in each row of `weights`, which has one or two axes.
Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement, Generator* generator);

}  // namespace pydl
