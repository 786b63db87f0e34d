// Random number generators, and the ops that draw from them.
#pragma once

#include <optional>

#include "autograd/record.h"
#include "kernels/random.h"

namespace pydl {

class Generator {
 public:
  static constexpr uint64_t kDefaultSeed = 0x5EED;

  explicit Generator(Device device, uint64_t seed = kDefaultSeed);

  Device device() const { return state_.device(); }
  RandomState state() const;
  void set_state(RandomState state);

  // Reserves `counters` of the stream, and returns a RandomState on the device from which to draw them.
  Tensor ticket(uint64_t counters);
  // For a kernel that reserves its own counters.
  RandomState* device_state() { return state_.data<RandomState>(); }

 private:
  Tensor state_;
};

// From the system's entropy.
uint64_t fresh_seed();

// Lives as long as the process. It starts from the last manual_seed, or without one from a fresh seed.
Generator& default_generator(Device device);
void manual_seed(uint64_t seed);

// A null generator means the device's default one.
// The parameters are those of PyTorch's method: Exponential takes a rate, and Geometric a probability.
Tensor draw_(const Tensor& self, Distribution distribution, double a, double b, Generator* generator);
// Whole numbers in [low, high); without `high`, up to the largest that the dtype holds exactly.
Tensor random_integers_(const Tensor& self, int64_t low, std::optional<int64_t> high, Generator* generator);

Tensor dropout(const Tensor& x, double p, bool training);
// Drops each of the blocks that the first `axes` axes number as a whole.
Tensor drop_channels(const Tensor& x, int axes, double p, bool in_place);
// Sets elements to the lower limit of SELU, and restores mean 0 and variance 1.
Tensor alpha_dropout(const Tensor& x, double p);

}  // namespace pydl
