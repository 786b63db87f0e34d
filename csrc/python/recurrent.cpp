// The op under pydl.nn's recurrent layers and cells.
#include "ops/recurrent.h"

#include "python/bind.h"

namespace pydl::python {
namespace {

using Maybe = const OptionalTensor&;

std::vector<Tensor> run(std::string_view mode, In x, Maybe batch_sizes, const std::vector<Tensor>& state,
                        const std::vector<OptionalTensor>& weights) {
  static constexpr const char* kModes[] = {"RNN_TANH", "RNN_RELU", "GRU", "LSTM"};  // in the order of Cell
  const auto* found = std::find(std::begin(kModes), std::end(kModes), mode);
  PYDL_CHECK(Value, found != std::end(kModes), "unknown recurrent mode \"", mode, "\"");
  PYDL_CHECK(Value, state.size() <= 2, mode, ": the state must be [h], [h, c], or [] for zeros");
  const auto [y, h, c] =
      recurrent(*found, static_cast<Cell>(found - kModes), x, batch_sizes, state.empty() ? Tensor() : state[0],
                state.size() == 2 ? state[1] : Tensor(), std::vector<Tensor>(weights.begin(), weights.end()));
  if (c) return {y, h, c};
  return {y, h};
}

}  // namespace

void bind_recurrent(py::module_& module) {
  function(module, "_recurrent", run, "mode"_a, "input"_a, "batch_sizes"_a, "state"_a, "weights"_a);
}

}  // namespace pydl::python
