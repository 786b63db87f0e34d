#include "ops/random.h"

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

// The mask follows the order in memory of a tensor with `strides`. It is never stored: backward draws it again,
// from the ticket that the first call, which has the `state`, writes.
Tensor drop(const Tensor& x, double p, const Tensor& ticket, const Dims& strides, RandomState* state = nullptr) {
  const bool image = x.dim() == 4 && strides == channels_last_strides(x.sizes());
  const Tensor out = image ? empty_image(x.sizes(), x.dtype(), x) : Tensor::empty(x.sizes(), x.dtype(), x.device());
  const Tensor values = as_laid_out(x, out), result = physical(out);
  launch("dropout", x, Dropout{{state, ticket.data<RandomState>()}, p, values.data(), result.data(), x.numel()});
  return record("dropout", out, {x}, {}, [=](Backward& b) { b.give(0, drop(b.grad, p, ticket, strides)); });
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
  const bool uniform = distribution == Distribution::Uniform;
  const char* op = uniform ? "uniform_" : "normal_";
  check_real_operands(op, self);
  PYDL_CHECK(Value, !uniform || (a <= b && std::isfinite(b - a)), "uniform_: expected finite from <= to, got ", a,
             " and ", b);
  PYDL_CHECK(Value, uniform || b >= 0, "normal_: std must not be negative, got ", b);
  return fill_with(op, self, self.dtype(), [&](const Tensor& out) {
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
  return fill_with("random_", self, DType::Int64, [&](const Tensor& out) {
    const Tensor ticket = generator_for("random_", out, generator).ticket(round_up(out.numel(), kRandomLanes));
    launch("random_", out, RandomIntegers{ticket.data<RandomState>(), low, range, out.data<int64_t>(), out.numel()});
  });
}

Tensor dropout(const Tensor& x, double p, bool training) {
  PYDL_CHECK(Value, p >= 0 && p <= 1, "dropout: p must be between 0 and 1, got ", p);
  if (!training || p == 0 || x.numel() == 0) return x;
  check_real_operands("dropout", x);
  if (p == 1) return x * 0;
  const Dims strides = is_channels_last(physical(x)) ? channels_last_strides(x.sizes()) : Dims{};
  return drop(x, p, Tensor::empty({2}, DType::Int64, x.device()), strides,
              default_generator(x.device()).device_state());
}

}  // namespace pydl
