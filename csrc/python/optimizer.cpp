// The step of pydl.optim's first-order optimisers, and gradient clipping.
#include "ops/optimizer.h"

#include "ops/clip.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using List = const std::vector<Tensor>&;

void step(std::string_view name, List parameters, List gradients, List state0, List state1, List state2, List steps,
          const std::vector<bool>& fresh, const Operand& lr, double weight_decay, double eps, double momentum,
          double decay, double dampening, double lr_decay, bool nesterov, bool maximize, bool decoupled,
          const std::vector<double>& terms) {
  static constexpr std::string_view kNames[] = {"sgd",    "adagrad", "adadelta", "rmsprop", "adam",
                                                "adamax", "nadam",   "asgd",     "rprop"};
  const auto kind = static_cast<OptimizerKind>(std::ranges::find(kNames, name) - kNames);
  PYDL_CHECK(Value, kind != OptimizerKind::Count, "optimizer step: there is no kind ", name);
  PYDL_CHECK(Value, terms.size() <= kOptimizerTerms, "optimizer step: expected at most ", kOptimizerTerms, " terms");
  OptimizerOptions options{0, weight_decay, eps, momentum, decay, dampening, lr_decay, nesterov, maximize, decoupled};
  std::ranges::copy(terms, options.terms);
  optimizer_step(kind, options, lr, {parameters, gradients, {state0, state1, state2}, steps, fresh});
}

}  // namespace

void bind_optimizer(py::module_& module) {
  function(module, "_step_parameters", step, "kind"_a, "params"_a, "grads"_a, "state0"_a, "state1"_a, "state2"_a,
           "steps"_a, "fresh"_a, py::kw_only(), "lr"_a, "weight_decay"_a = 0.0, "eps"_a = 0.0, "momentum"_a = 0.0,
           "decay"_a = 0.0, "dampening"_a = 0.0, "lr_decay"_a = 0.0, "nesterov"_a = false, "maximize"_a = false,
           "decoupled"_a = false, "terms"_a = py::tuple());
  function(module, "_joint_norm", joint_norm, "tensors"_a);
  function(module, "_clip_to_norm", clip_to_norm, "tensors"_a, "norm"_a, "limit"_a);
  function(module, "_clip_to_value", clip_to_value, "tensors"_a, "limit"_a);
}

}  // namespace pydl::python
