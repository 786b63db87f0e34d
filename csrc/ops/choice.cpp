#include "ops/choice.h"

#include <cfloat>
#include <cmath>

#include "kernels/choice.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/reduce.h"

namespace pydl {
namespace {

void check_range(const char* op, const Tensor& x, double low, double high, Fault fault, int64_t limit = 0) {
  if (x.numel() == 0) return;
  const bool computable = is_floating(x.dtype()) && x.device().is_cpu();
  const Tensor real = computable ? x : to(x, DType::Float32);
  const Tensor values = dense_values(real);
  launch(op, values, CheckRange{fault, low, high, values.data(), values.numel(), limit});
}

}  // namespace

Tensor coin_flips(const Dims& sizes, Device device, const Tensor& p, Generator* generator) {
  const GradMode mode(false);
  PYDL_CHECK(Value, broadcasts_to(p.sizes(), sizes), "bernoulli: probabilities of shape ", p.sizes(),
             " do not broadcast to shape ", sizes);
  check_range("bernoulli", p, 0, 1, Fault::Probability);
  return lt(draw_(Tensor::empty(sizes, DType::Float32, device), Distribution::Uniform, 0, 1, generator), p);
}

Tensor normal(const Tensor& mean, const Tensor& deviation, Generator* generator) {
  const GradMode mode(false);
  check_range("normal", deviation, 0, INFINITY, Fault::Deviation);
  const Tensor& model = mean.is_number() ? deviation : mean;
  const Dims sizes = broadcast_sizes("normal", mean.sizes(), deviation.sizes());
  const Tensor noise =
      draw_(Tensor::empty(sizes, model.dtype(), model.device()), Distribution::Normal, 0, 1, generator);
  return map_(MapOp::Add, map_(MapOp::Mul, noise, deviation), mean, 1);
}

Tensor multinomial(const Tensor& input, int64_t samples, bool replacement, Generator* generator) {
  constexpr const char* kOp = "multinomial";
  PYDL_CHECK(Value, input.dim() == 1 || input.dim() == 2, kOp, ": input must be 1-D or 2-D, got shape ", input.sizes());
  check_real_operands(kOp, input);
  PYDL_CHECK(Value, samples > 0, kOp, ": num_samples must be positive, got ", samples);
  const GradMode mode(false);
  const int64_t rows = input.dim() == 2 ? input.size(0) : 1, count = input.size(-1), needed = replacement ? 1 : samples;
  const Dims sizes = input.sizes().with(input.dim() - 1, samples);
  if (rows == 0) return Tensor::empty(sizes, DType::Int64, input.device());
  if (count < needed) raise_fault(kOp, Fault::TooFewWeights, 0, needed);
  const bool wide = input.dtype() == DType::Float64;
  const double largest = wide ? DBL_MAX : FLT_MAX;
  Tensor weights = as_contiguous(input);
  check_range(kOp, weights, 0, largest, Fault::Weight);

  if (needed > 1) {
    // Each category arrives after an exponential wait whose rate is its weight; the first to arrive are drawn.
    const Tensor waits = draw_(empty_like(weights), Distribution::Exponential, 1, 0, generator);
    const Indexed first = sort(map_(MapOp::Add, log(weights), map_(MapOp::Log, waits), -1), -1, true, samples);
    check_range(kOp, first.values, -largest, largest, Fault::TooFewWeights, needed);
    return first.indices;
  }
  // The kernel's sums are doubles too, and must neither overflow nor vanish.
  if (wide) weights = weights / map(MapOp::Maximum, extremum(true, weights, Dims{-1}, true), Tensor::number(DBL_MIN));
  Tensor keys = Tensor::empty(sizes, DType::Int64, input.device());
  random_integers_(keys, 0, int64_t{1} << Choose::kBits, generator);
  launch(kOp, weights, Choose{weights.data(), keys.data<int64_t>(), rows, count, samples});
  return keys;
}

}  // namespace pydl
