// The contract and the formulas of the optimiser steps, which are PyTorch's.
#pragma once

#include "kernels/scalar_math.h"

namespace pydl {

enum class OptimizerKind { Sgd, Adagrad, Adadelta, RmsProp, Adam, Adamax, Nadam, Asgd, Rprop, Count };

inline constexpr int kOptimizerStates = 3, kOptimizerTerms = 4;

// One parameter. Its arrays have `count` > 0 elements in the same order. A state that is not in use is null.
//   kind      state[0]         state[1]          state[2]
//   Sgd       momentum_buffer
//   Adagrad   sum
//   Adadelta  square_avg       acc_delta
//   RmsProp   square_avg       momentum_buffer   grad_avg
//   Adam      exp_avg          exp_avg_sq        max_exp_avg_sq
//   Adamax    exp_avg          exp_inf
//   Nadam     exp_avg          exp_avg_sq
//   Asgd      ax
//   Rprop     prev             step_size
struct OptimizerSlot {
  void* parameter;
  const void* gradient;
  void* state[kOptimizerStates];
  float* step;  // on the device: the steps so far, which the kernel first raises by one; null for Sgd
  int64_t count;
  bool fresh;  // Sgd: the momentum buffer holds zeros and has not been used, so dampening does not apply
};

struct OptimizerOptions {
  double lr = 0, weight_decay = 0, eps = 0;
  double momentum = 0;  // Adam's beta1
  double decay = 0;     // of the squares: Adam's beta2, RmsProp's alpha, Adadelta's rho
  double dampening = 0, lr_decay = 0;
  bool nesterov = false, maximize = false;
  bool decoupled = false;  // AdamW's weight decay
  // Nadam  the shares of the gradient and of its mean in the step, and the factor of the root. RAdam is a case of it.
  // Asgd   the factor of the parameter, and its share in the mean
  // Rprop  the factors by which a step shrinks and grows, and its least and greatest size
  double terms[kOptimizerTerms] = {};
};

// Updates every slot, in as few passes or launches as the device allows.
struct OptimizerStep {
  OptimizerKind kind;
  OptimizerOptions options;
  const float* lr;             // on the device; if not null, it replaces options.lr
  const OptimizerSlot* slots;  // on the host
  int64_t slot_count;
};

namespace formula {

// What one step needs for one parameter, worked out once in double.
template <class T>
struct StepFactors {
  T rate, sign, weight_decay, shrink, eps, momentum, gain, decay, complement, correction, terms[kOptimizerTerms];
  bool nesterov, decays, has[kOptimizerStates];
};

// By squaring, which is several times shorter than pow on a GPU.
PYDL_INLINE double whole_power(double base, double exponent) {
  double result = 1;
  for (auto bits = static_cast<int64_t>(exponent); bits > 0; bits >>= 1, base *= base)
    if (bits & 1) result *= base;
  return result;
}

// `step` counts this step too.
template <class T>
PYDL_INLINE StepFactors<T> step_factors(OptimizerKind kind, const OptimizerOptions& options, const OptimizerSlot& slot,
                                        double lr, double step) {
  double rate = lr, gain = slot.fresh ? 1 : 1 - options.dampening, correction = 1;
  if (kind == OptimizerKind::Adagrad) rate /= 1 + (step - 1) * options.lr_decay;
  if (kind == OptimizerKind::Adam || kind == OptimizerKind::Adamax) rate /= 1 - whole_power(options.momentum, step);
  if (kind == OptimizerKind::Adam) correction = 1 / sqrt(1 - whole_power(options.decay, step));
  if (kind >= OptimizerKind::Adam) gain = 1 - options.momentum;
  return {T(rate),
          T(options.maximize ? -1 : 1),
          T(options.weight_decay),
          T(options.decoupled ? 1 - lr * options.weight_decay : 1),
          T(options.eps),
          T(options.momentum),
          T(gain),
          T(options.decay),
          T(1 - options.decay),
          T(correction),
          {T(options.terms[0]), T(options.terms[1]), T(options.terms[2]), T(options.terms[3])},
          options.nesterov,
          options.weight_decay != 0 && !options.decoupled,
          {slot.state[0] != nullptr, slot.state[1] != nullptr, slot.state[2] != nullptr}};
}

// Updates the states that are in use and returns the new parameter.
template <OptimizerKind kind, class T>
PYDL_INLINE T optimizer_update(const StepFactors<T>& f, T parameter, T gradient, T (&state)[kOptimizerStates]) {
  T g = f.sign * gradient;
  if (f.decays) g = g + f.weight_decay * parameter;
  T direction = g;
  if constexpr (kind == OptimizerKind::Sgd) {
    if (f.has[0]) {
      state[0] = f.momentum * state[0] + f.gain * g;
      direction = f.nesterov ? g + f.momentum * state[0] : state[0];
    }
  } else if constexpr (kind == OptimizerKind::Adagrad) {
    state[0] = state[0] + g * g;
    direction = g / (sqrt(state[0]) + f.eps);
  } else if constexpr (kind == OptimizerKind::Adadelta) {
    state[0] = f.decay * state[0] + f.complement * g * g;
    direction = sqrt((state[1] + f.eps) / (state[0] + f.eps)) * g;
    state[1] = f.decay * state[1] + f.complement * direction * direction;
  } else if constexpr (kind == OptimizerKind::RmsProp) {
    T spread = state[0] = f.decay * state[0] + f.complement * g * g;
    if (f.has[2]) {
      state[2] = state[2] + f.complement * (g - state[2]);
      spread = spread - state[2] * state[2];
    }
    direction = g / (sqrt(spread) + f.eps);
    if (f.has[1]) direction = state[1] = f.momentum * state[1] + direction;
  } else if constexpr (kind == OptimizerKind::Adam) {
    state[0] = state[0] + f.gain * (g - state[0]);
    T square = state[1] = f.decay * state[1] + f.complement * g * g;
    if (f.has[2]) square = state[2] = select(state[2] > square, state[2], square);
    direction = state[0] / (sqrt(square) * f.correction + f.eps);
  } else if constexpr (kind == OptimizerKind::Adamax) {
    state[0] = state[0] + f.gain * (g - state[0]);
    const T faded = f.decay * state[1], size = abs(g) + f.eps;
    state[1] = select(faded > size, faded, size);
    direction = state[0] / state[1];
  } else if constexpr (kind == OptimizerKind::Nadam) {
    state[0] = state[0] + f.gain * (g - state[0]);
    state[1] = f.decay * state[1] + f.complement * g * g;
    direction = (f.terms[0] * g + f.terms[1] * state[0]) / (sqrt(state[1]) * f.terms[2] + f.eps);
  } else if constexpr (kind == OptimizerKind::Asgd) {
    const T moved = f.terms[0] * parameter - f.rate * g;
    state[0] = select(f.terms[1] >= T(1), moved, state[0] + f.terms[1] * (moved - state[0]));
    return moved;
  } else {
    const T agreement = g * state[0], zero(0);
    const T size = state[1] * select(agreement < zero, f.terms[0], select(agreement > zero, f.terms[1], T(1)));
    state[1] = select(size > f.terms[3], f.terms[3], select(size < f.terms[2], f.terms[2], size));
    state[0] = select(agreement < zero, zero, g);
    return parameter - select(state[0] > zero, state[1], select(state[0] < zero, -state[1], zero));
  }
  return f.shrink * parameter - f.rate * direction;
}

}  // namespace formula
}  // namespace pydl
