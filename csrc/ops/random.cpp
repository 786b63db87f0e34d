#include "ops/random.h"

#include <cmath>
#include <map>
#include <random>

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/launch.h"
#include "ops/layout.h"

namespace pydl {
namespace {

auto& defaults = *new std::map<int, Generator>;  // by device index; never destroyed, like the runtimes
uint64_t last_seed = fresh_seed();

Generator& generator_for(const char* op, const Tensor& x, Generator* generator) {
  PYDL_CHECK(Value, !generator || generator->device() == x.device(), op, ": the generator is on ", generator->device(),
             " but the tensor is on ", x.device());
  return generator ? *generator : default_generator(x.device());
}

// Has `draw` fill a row-major tensor of `dtype`, so that a seed gives the same values under any strides.
template <class Draw>
Tensor fill_with(const char* op, const Tensor& self, DType dtype, const Draw& draw) {
  const bool direct = physical(self).is_contiguous() && self.dtype() == dtype && !tracks({&self, 1});
  if (direct) begin_write(op, self);
  const Tensor target = direct ? self : Tensor::empty(self.sizes(), dtype, self.device());
  if (target.numel()) draw(target);
  return direct ? self : copy_(self, target);
}

// Raises if the parameters are out of range.
void check_parameters(const char* op, Distribution distribution, double a, double b) {
  using enum Distribution;
  PYDL_CHECK(Value, distribution != Uniform || (a <= b && std::isfinite(b - a)), op,
             ": expected finite from <= to, got ", a, " and ", b);
  PYDL_CHECK(Value, (distribution != Normal && distribution != LogNormal) || b >= 0, op,
             ": std must not be negative, got ", b);
  PYDL_CHECK(Value, distribution != Exponential || a > 0, op, ": lambd must be positive, got ", a);
  PYDL_CHECK(Value, distribution != Geometric || (a > 0 && a < 1), op, ": p must lie between 0 and 1, got ", a);
  PYDL_CHECK(Value, distribution != Cauchy || b > 0, op, ": sigma must be positive, got ", b);
  PYDL_CHECK(Value, distribution != Bernoulli || (a >= 0 && a <= 1), op, ": probabilities must lie in [0, 1], got ", a);
}

// Runs `job`, which has all but its arrays, on `x`. The mask follows the order in memory of an image that is
// `channels_last`, or else row-major order. It is never stored: backward draws it again, from the ticket that the first
// call, which has the generator's state, writes.
Tensor drop(const char* op, const Tensor& x, Dropout job, const Tensor& ticket, bool channels_last) {
  const Tensor out =
      channels_last ? empty_image(x.sizes(), x.dtype(), x) : Tensor::empty(x.sizes(), x.dtype(), x.device());
  const Tensor values = as_laid_out(x, out), result = physical(out);
  job.source.ticket = ticket.data<RandomState>(), job.x = values.data(), job.y = result.data(), job.count = x.numel();
  launch(op, x, job);
  return record(op, out, {x}, {}, [=, p = job.p, scale = job.scale](Backward& b) {
    b.give(0, drop(op, b.grad, {{}, p, nullptr, nullptr, 0, scale}, ticket, channels_last));
  });
}

Tensor drop(const char* op, const Tensor& x, double p, double scale, double kept_shift, double dropped_shift) {
  if (p == 0 || x.numel() == 0) return x;
  check_real_operands(op, x);
  if (p == 1) return x * 0;
  const RandomSource source{default_generator(x.device()).device_state(), nullptr};
  return drop(op, x, {source, p, nullptr, nullptr, 0, scale, kept_shift, dropped_shift},
              Tensor::empty({2}, DType::Int64, x.device()), is_channels_last(physical(x)));
}

}  // namespace

Generator::Generator(Device device, uint64_t seed) : state_(Tensor::empty({2}, DType::Int64, device)) {
  set_state({seed, 0});
}

RandomState Generator::state() const {
  RandomState state;
  runtime(device().type).transfer(&state, {}, state_.data(), device(), sizeof state);
  return state;
}

void Generator::set_state(RandomState state) {
  PYDL_CHECK(Value, state.offset % kRandomLanes == 0, "set_state: this is not the state of a generator");
  runtime(device().type).transfer(state_.data(), device(), &state, {}, sizeof state);
}

Tensor Generator::ticket(uint64_t counters) {
  Tensor ticket = Tensor::empty({2}, DType::Int64, device());
  launch("random", ticket, RandomTicket{state_.data<RandomState>(), ticket.data<RandomState>(), counters});
  return ticket;
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

Generator& default_generator(Device device) {
  return defaults.try_emplace(device.index, device, last_seed).first->second;
}

void manual_seed(uint64_t seed) {
  last_seed = seed;
  for (auto& entry : defaults) entry.second.set_state({seed, 0});
}

Tensor draw_(const Tensor& self, Distribution distribution, double a, double b, Generator* generator) {
  using enum Distribution;
  static constexpr const char* kNames[] = {"uniform_",   "normal_", "log_normal_", "exponential_",
                                           "geometric_", "cauchy_", "bernoulli_"};
  const char* op = kNames[static_cast<int>(distribution)];
  const bool whole = distribution == Geometric || distribution == Bernoulli;
  const DType dtype = whole && !(is_floating(self.dtype()) && self.device().is_cpu()) ? DType::Float32 : self.dtype();
  check_real(op, self.device(), dtype);
  check_parameters(op, distribution, a, b);
  if (distribution == Exponential || distribution == Geometric)
    a = distribution == Geometric ? -1 / std::log1p(-a) : 1 / a;
  return fill_with(op, self, dtype, [&](const Tensor& out) {
    const RandomSource source{generator_for(op, out, generator).device_state(), nullptr};
    launch(op, out, Random{distribution, source, a, b, out.data(), out.numel()});
  });
}

Tensor random_integers_(const Tensor& self, int64_t low, std::optional<int64_t> high, Generator* generator) {
  static constexpr int64_t kLargest[kDTypes] = {1, 255, INT32_MAX, INT64_MAX, 1 << 24, int64_t{1} << 53};
  const int64_t largest = kLargest[static_cast<int>(self.dtype())];
  PYDL_CHECK(Value, !high || low < *high, "random_: expected from < to, got ", low, " and ", *high);
  const int64_t last = high ? *high - 1 : largest;
  const uint64_t range = static_cast<uint64_t>(last) - low + 1;
  PYDL_CHECK(Value, range && low <= last && last <= largest && low >= (self.dtype() <= DType::UInt8 ? 0 : -largest - 1),
             "random_: ", self.dtype(), " cannot hold every integer from ", low, " to ", last);
  return fill_with("random_", self, self.dtype(), [&](const Tensor& out) {
    RandomState* state = generator_for("random_", out, generator).device_state();
    run_kernel("random_", out.device(), DType::Float32,
               RandomIntegers{state, low, range, out.dtype(), out.data(), out.numel()});
  });
}

Tensor dropout(const Tensor& x, double p, bool training) {
  PYDL_CHECK(Value, p >= 0 && p <= 1, "dropout: p must be between 0 and 1, got ", p);
  return training ? drop("dropout", x, p, 1 / (1 - p), -0.0, -0.0) : x;
}

Tensor drop_channels(const Tensor& x, int axes, double p, bool in_place) {
  Dims sizes = x.sizes();
  for (int d = std::max(axes, 0); d < x.dim(); ++d) sizes[d] = 1;
  const Tensor mask = dropout(full(sizes, 1, x.dtype(), x.device()), p, true);
  return in_place ? map_(MapOp::Mul, x, mask) : x * mask;
}

Tensor alpha_dropout(const Tensor& x, double p) {
  constexpr double kLimit = -1.7580993408473766;
  const double scale = 1 / std::sqrt((1 - p) * (1 + p * kLimit * kLimit)), shift = -p * kLimit * scale;
  return drop("alpha_dropout", x, p, scale, shift, shift + kLimit * scale);
}

}  // namespace pydl
