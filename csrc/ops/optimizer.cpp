#include "ops/optimizer.h"

#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/sparse.h"

namespace pydl {
namespace {

constexpr const char* kOp = "optimizer step";

void check_lists(OptimizerKind kind, const OptimizerTensors& tensors) {
  static constexpr int kRequiredStates[] = {0, 1, 2, 1, 2, 2, 2, 1, 2};
  const size_t count = tensors.parameters.size();
  bool valid = tensors.gradients.size() == count && (tensors.fresh.empty() || tensors.fresh.size() == count) &&
               tensors.steps.size() == (kind == OptimizerKind::Sgd ? 0 : count);
  for (int s = 0; s < kOptimizerStates; ++s)
    valid &= tensors.states[s].size() == count ||
             (tensors.states[s].empty() && s >= kRequiredStates[static_cast<int>(kind)]);
  PYDL_CHECK(Value, valid, kOp, ": expected a gradient and a full state for each parameter");
}

// Parameters of one device and dtype, as the kernel reads them.
class Batch {
 public:
  // With `by_rows`, it only checks: the step is left to step_rows.
  void add(const OptimizerTensors& tensors, size_t i, bool by_rows) {
    const Tensor& parameter = tensors.parameters[i];
    const Tensor layout = dense_values(parameter);
    const auto array = [&](const Tensor& tensor, bool written) -> void* {
      check_real_operands(kOp, parameter, {tensor});
      PYDL_CHECK(Value, tensor.sizes() == parameter.sizes(), kOp, ": a parameter of shape ", parameter.sizes(),
                 " has a gradient or state of shape ", tensor.sizes());
      if (written) begin_write(kOp, tensor);
      if (by_rows) return nullptr;
      held_.push_back(as_laid_out(tensor, layout));
      if (written && !held_.back().is(physical(tensor))) copies_.emplace_back(tensor, held_.back());
      return held_.back().data();
    };
    OptimizerSlot slot{array(parameter, true), array(tensors.gradients[i], false),        {}, nullptr,
                       parameter.numel(),      !tensors.fresh.empty() && tensors.fresh[i]};
    for (int s = 0; s < kOptimizerStates; ++s)
      if (!tensors.states[s].empty()) slot.state[s] = array(tensors.states[s][i], true);
    if (!tensors.steps.empty()) {
      const Tensor& step = tensors.steps[i];
      PYDL_CHECK(Type, step.numel() == 1 && step.dtype() == DType::Float32 && step.device() == parameter.device(), kOp,
                 ": the step count must be one float32 on the parameter's device");
      begin_write(kOp, step);
      slot.step = step.data<float>();
    }
    if (slot.count && !by_rows) slots_.push_back(slot);
  }

  void run(OptimizerKind kind, OptimizerOptions options, const Tensor& lr) {
    if (slots_.empty()) return;
    const Tensor& first = held_[0];
    const Tensor rate = lr.device().is_cpu() ? Tensor() : to(lr, DType::Float32, first.device());
    if (!rate) options.lr = item(lr).as<double>();
    launch(kOp, first,
           OptimizerStep{kind, options, static_cast<float*>(data_or_null(rate)), slots_.data(),
                         static_cast<int64_t>(slots_.size())});
    for (const auto& [original, copy] : copies_) copy_values(original, copy);
  }

 private:
  std::vector<OptimizerSlot> slots_;
  std::vector<Tensor> held_;
  std::vector<std::pair<Tensor, Tensor>> copies_;  // of tensors that were not laid out as their parameter
};

}  // namespace

void optimizer_step(OptimizerKind kind, OptimizerOptions options, const Tensor& lr, const OptimizerTensors& tensors) {
  check_lists(kind, tensors);
  PYDL_CHECK(Value, lr.numel() == 1, kOp, ": lr must be one number, got shape ", lr.sizes());
  const GradMode mode(false);
  const Tensors parameters = tensors.parameters;
  // Everything is checked before anything changes.
  std::vector<Batch> batches;
  std::vector<size_t> sparse;
  const auto entry = [](Tensors list, size_t i) { return list.empty() ? Tensor() : list[i]; };
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (i == 0 || parameters[i].dtype() != parameters[i - 1].dtype() ||
        !(parameters[i].device() == parameters[i - 1].device()))
      batches.emplace_back();
    const bool by_rows = kind <= OptimizerKind::Adam && is_sparse(tensors.gradients[i]) &&
                         steps_by_rows(kind, options) && parameters[i].is_contiguous() &&
                         (tensors.states[0].empty() || tensors.states[0][i].is_contiguous());
    batches.back().add(tensors, i, by_rows);
    if (by_rows) sparse.push_back(i);
  }
  for (Batch& batch : batches) batch.run(kind, options, lr);
  for (const size_t i : sparse)
    step_rows(kind, options, lr, parameters[i], tensors.gradients[i], entry(tensors.states[0], i),
              entry(tensors.steps, i));
}

}  // namespace pydl
