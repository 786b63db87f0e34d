#include "autograd/record.h"

namespace pydl {
namespace {

thread_local bool recording = true;
int64_t next_hook_id = 0;

std::vector<Hook>& hooks_of(const Tensor& tensor) {
  const Edge& creator = creator_of(tensor);
  return creator.node ? creator.node->hooks : history_of(tensor).hooks;
}

}  // namespace

bool grad_enabled() { return recording; }
void set_grad_enabled(bool enabled) { recording = enabled; }

History& history_of(const Tensor& tensor) {
  if (!tensor.impl()->autograd) tensor.impl()->autograd = std::make_unique<History>();
  return *find_history(tensor);
}

Tensor base_of(const Tensor& tensor) {
  const History* history = find_history(tensor);
  // Assigning to `.data` of either one parts them.
  return history && history->base && &history->base.storage() == &tensor.storage() ? history->base : Tensor();
}

bool requires_grad(const Tensor& tensor) {
  const History* history = tensor ? find_history(tensor) : nullptr;
  return history && (history->requires_grad || history->edge.node || requires_grad(base_of(tensor)));
}

void set_requires_grad(const Tensor& tensor, bool required) {
  if (creator_of(tensor).node) {
    PYDL_CHECK(Runtime, required, "requires_grad can be turned off only on a leaf; use detach() instead");
    return;
  }
  PYDL_CHECK(Type, !required || is_floating(tensor.dtype()),
             "only floating-point tensors can require gradients, but this one is ", tensor.dtype());
  if (!required && !find_history(tensor)) return;
  History& history = history_of(tensor);
  history.requires_grad = required;
  if (required) history.base = {};  // it is now a leaf in its own right
}

const Edge& creator_of(const Tensor& tensor) {
  static const Edge kNone;
  History* history = find_history(tensor);
  if (!history) return kNone;
  if (const Tensor base = base_of(tensor); requires_grad(base)) {
    const uint64_t rewrites = history_of(base).rewrites;
    if (!history->edge.node || history->rewrites != rewrites) history->set_edge({tape_ops.view_node(tensor, base)});
    history->rewrites = rewrites;
  }
  return history->edge;
}

Edge edge_of(const Tensor& tensor) {
  if (!requires_grad(tensor)) return {};
  if (const Edge& creator = creator_of(tensor); creator.node) return creator;
  History& history = history_of(tensor);
  if (!history.accumulator) {
    history.accumulator = new Node("accumulate_grad");
    history.accumulator->leaf = tensor;
    history.accumulator->add_output(tensor);
  }
  return {Ref<Node>(history.accumulator)};
}

void set_grad(const Tensor& tensor, const Tensor& grad) {
  if (grad) {
    PYDL_CHECK(Value, !grad.is(tensor), "grad: a tensor cannot be its own gradient");
    PYDL_CHECK(Value, grad.sizes() == tensor.sizes(), "grad: the tensor has shape ", tensor.sizes(),
               " but the gradient has ", grad.sizes());
    PYDL_CHECK(Type, grad.dtype() == tensor.dtype() && grad.device() == tensor.device(), "grad: the tensor is ",
               tensor.dtype(), " on ", tensor.device(), " but the gradient is ", grad.dtype(), " on ", grad.device());
  }
  history_of(tensor).grad = grad;
}

void retain_grad(const Tensor& tensor) {
  PYDL_CHECK(Runtime, requires_grad(tensor), "retain_grad: the tensor does not require a gradient");
  const Edge creator = creator_of(tensor);
  if (!creator.node) return;
  history_of(tensor).retains_grad = true;
  history_of(tensor).set_edge(creator);
}

void detach_in_place(const Tensor& tensor) {
  History& history = history_of(tensor);
  history.set_edge({});
  history.requires_grad = history.retains_grad = false;
  history.base = {};
}

void set_data(const Tensor& tensor, const Tensor& values) {
  PYDL_CHECK(Type, !requires_grad(tensor) || is_floating(values.dtype()),
             "data: a tensor that requires a gradient cannot hold ", values.dtype(), " values");
  const bool same =
      tensor.sizes() == values.sizes() && tensor.dtype() == values.dtype() && tensor.device() == values.device();
  PYDL_CHECK(Runtime, same || !creator_of(tensor).node,
             "data: only a leaf can take values of another shape, dtype or device");
  if (History* history = find_history(tensor)) {
    history->base = {};
    if (!same) history->accumulator = nullptr;  // it expects the old kind of gradient
  }
  tensor.impl()->assign(*values.impl());
}

void set_geometry(const char* op, const Tensor& tensor, const std::function<Tensor(const Tensor&)>& make_view) {
  check_in_place(op, tensor);
  // A history must end in the tensor's shape, so it continues even under no_grad.
  const GradMode mode(static_cast<bool>(creator_of(tensor).node));
  const Tensor view = make_view(tensor);
  if (History* history = find_history(tensor)) {
    history->set_edge(grad_enabled() ? creator_of(view) : Edge{});
    history->accumulator = nullptr;
  }
  tensor.impl()->assign(*view.impl());
}

int64_t add_hook(const Tensor& tensor, std::function<Tensor(const Tensor&)> hook) {
  PYDL_CHECK(Runtime, requires_grad(tensor), "register_hook: the tensor does not require a gradient");
  hooks_of(tensor).push_back({next_hook_id, creator_of(tensor).output, std::move(hook)});
  return next_hook_id++;
}

void remove_hook(const Tensor& tensor, int64_t id) {
  const auto remove_from = [id](std::vector<Hook>& hooks) {
    // Freeing a hook can run any Python code, so the copy keeps it until the list is whole again.
    const std::vector<Hook> held = hooks;
    return std::erase_if(hooks, [id](const Hook& hook) { return hook.id == id; }) > 0;
  };
  if (remove_from(history_of(tensor).hooks)) return;
  // Ops in place since then stand between the tensor and the node that has the hook.
  Ref<Node> node = creator_of(tensor).node;
  while (node && !remove_from(node->hooks) && !node->inputs.empty()) node = node->inputs[0].node;
}

void mark_view(const Tensor& view, const Tensor& parent) {
  // Under no_grad, a view of something tracked is detached from it. Nothing can come to track integers.
  if (!is_floating(view.dtype()) || (!grad_enabled() && requires_grad(parent))) return;
  const Tensor base = base_of(parent);
  History& history = history_of(view);
  history.base = base ? base : parent;
  const History* base_history = find_history(history.base);
  history.rewrites = base_history ? base_history->rewrites : 0;
}

void check_in_place(const char* op, const Tensor& tensor) {
  if (!find_history(tensor) || !grad_enabled()) return;
  const Tensor base = base_of(tensor);
  const History* owner = find_history(base ? base : tensor);
  PYDL_CHECK(Runtime, !owner || !owner->requires_grad, op, ": ", base ? "a view of " : "",
             "a leaf tensor that requires grad is being used in an in-place operation; do it under pydl.no_grad()");
}

void rewrite_history(const Tensor& tensor, Edge edge) {
  const Tensor base = base_of(tensor);
  History& history = history_of(base ? base : tensor);
  history.set_edge(base ? Edge{tape_ops.view_write_node(tensor, base, std::move(edge))} : std::move(edge));
  ++history.rewrites;
  if (base && find_history(tensor)->retains_grad) creator_of(tensor);
}

Ref<Node> make_node(const char* op, Tensors inputs, std::function<void(Backward&)> rule) {
  Ref<Node> node(new Node(op));
  node->rule = std::move(rule);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->add_input(input);
  return node;
}

void record_always(const char* op, const Tensor& out, Tensors inputs, Tensors saved,
                   std::function<void(Backward&)> rule) {
  Ref<Node> node = make_node(op, inputs, std::move(rule));
  node->add_output(out);
  node->saved.reserve(saved.size());
  for (const Tensor& value : saved) value.is(out) ? node->save_output(value, 0) : node->save(value);
  if (inputs[0].is(out))
    rewrite_history(out, {std::move(node)});
  else
    history_of(out).edge = {std::move(node)};
}

}  // namespace pydl
