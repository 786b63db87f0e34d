// How ops put themselves on the tape, and a tensor's state on it.
#pragma once

#include "autograd/node.h"

namespace pydl {

// Whether ops are recorded on this thread.
bool grad_enabled();
void set_grad_enabled(bool enabled);

class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(grad_enabled()) { set_grad_enabled(enabled); }
  GradMode(const GradMode&) = delete;
  ~GradMode() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

inline History* find_history(const Tensor& tensor) { return static_cast<History*>(tensor.impl()->autograd.get()); }
History& history_of(const Tensor& tensor);

// The tensor that `tensor` is a view of, if any.
Tensor base_of(const Tensor& tensor);

// False for an undefined tensor.
bool requires_grad(const Tensor& tensor);
void set_requires_grad(const Tensor& tensor, bool required);

// The edge to the op that made `tensor`; empty for a leaf.
const Edge& creator_of(const Tensor& tensor);
// The same, or for a leaf that requires a gradient, the edge to its accumulator.
Edge edge_of(const Tensor& tensor);

void set_grad(const Tensor& tensor, const Tensor& grad);
void retain_grad(const Tensor& tensor);
void detach_in_place(const Tensor& tensor);
// `tensor.data = values`
void set_data(const Tensor& tensor, const Tensor& values);
// Gives `tensor` the sizes and strides of a view that `make_view` takes of all its elements.
void set_geometry(const char* op, const Tensor& tensor, const std::function<Tensor(const Tensor&)>& make_view);
int64_t add_hook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook);
void remove_hook(const Tensor& tensor, int64_t id);

// Notes that `view` shares the memory of `parent`.
void mark_view(const Tensor& view, const Tensor& parent);

// Raises if changing `tensor` in place would lose a leaf's history.
void check_in_place(const char* op, const Tensor& tensor);
// Makes `edge` the history of a tensor that was changed in place.
void rewrite_history(const Tensor& tensor, Edge edge);

using Tensors = std::span<const Tensor>;
using TensorList = std::initializer_list<Tensor>;

// Whether an op on these inputs has to be recorded.
inline bool tracks(Tensors inputs) {
  for (const Tensor& input : inputs)
    if (input && input.impl()->autograd && requires_grad(input)) return grad_enabled();
  return false;
}

Ref<Node> make_node(const char* op, Tensors inputs, std::function<void(Backward&)> rule);

// `out` may be among `saved`. It is among `inputs` if the op worked in place, and is then saved as it is now.
void record_always(const char* op, const Tensor& out, Tensors inputs, Tensors saved,
                   std::function<void(Backward&)> rule);

// Records that `out` came from `inputs`, if any needs a gradient, and returns it.
template <class Rule>
const Tensor& record(const char* op, const Tensor& out, TensorList inputs, TensorList saved, Rule&& rule) {
  if (is_floating(out.dtype()) && tracks(inputs)) record_always(op, out, inputs, saved, std::forward<Rule>(rule));
  return out;
}

}  // namespace pydl
