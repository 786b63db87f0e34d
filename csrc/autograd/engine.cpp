#include "autograd/engine.h"

#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace pydl {
namespace {

// Whether nothing else can see this tensor's memory, so that it may be kept or overwritten.
bool is_private(const Tensor& tensor) {
  const Storage& storage = tensor.storage();
  const History* history = find_history(tensor);
  const bool private_base = history && history->base && history->base.impl()->references == 1;
  return !grad_enabled() && tensor.impl()->references == 1 && storage.references == 1 + private_base &&
         !storage.release && tensor.is_dense() && !requires_grad(tensor) &&
         storage.bytes == static_cast<size_t>(tensor.numel() * item_size(tensor.dtype()));
}

void add_to(Tensor& sum, Tensor term) {
  if (sum && !is_private(sum)) std::swap(sum, term);
  if (!sum)
    sum = std::move(term);
  else if (is_private(sum))
    tape_ops.add_in_place(sum, term);
  else
    sum = tape_ops.add(sum, term);
}

void accumulate(const Tensor& tensor, Tensor gradient) {
  PYDL_CHECK(Runtime, gradient.sizes() == tensor.sizes(), "backward: a tensor changed its shape from ",
             gradient.sizes(), " to ", tensor.sizes(), " after it was used");
  const Tensor old = history_of(tensor).grad;
  if (old && !grad_enabled()) return tape_ops.add_in_place(old, gradient);
  const bool same_layout = tensor.is_contiguous() ? gradient.is_contiguous() : gradient.strides() == tensor.strides();
  if (old)
    gradient = tape_ops.add(old, gradient);
  else
    gradient = same_layout && is_private(gradient) ? gradient.alias() : tape_ops.copy_like(gradient, tensor);
  history_of(tensor).grad = std::move(gradient);
}

// The list is copied, since a hook may remove itself.
void run_hooks(std::vector<Hook> hooks, std::vector<Tensor>& grads) {
  for (const Hook& hook : hooks) {
    Tensor& grad = grads[hook.output];
    if (!grad) continue;
    if (Tensor changed = hook.call(grad)) grad = std::move(changed);
  }
}

bool matches(const Tensor& gradient, const TensorSpec& spec) {
  return gradient.sizes() == spec.sizes && gradient.dtype() == spec.dtype && gradient.device() == spec.device;
}

// Rules trust their gradients, which a hook may have replaced, or reshaped in place while they waited.
void check_gradients(const Node& node, const std::vector<Tensor>& grads) {
  for (size_t i = 0; i < grads.size(); ++i) {
    const TensorSpec& spec = node.outputs[i];
    PYDL_CHECK(Value, !grads[i] || matches(grads[i], spec), "backward: a hook turned a gradient of shape ", spec.sizes,
               " (", spec.dtype, " on ", spec.device, ") into one of shape ", grads[i].sizes(), " (", grads[i].dtype(),
               " on ", grads[i].device(), ")");
  }
}

using Calls = std::vector<std::function<void()>>;

void run_all(Calls& calls) {
  while (!calls.empty())
    for (const auto& call : std::exchange(calls, {})) call();
}

// What hooks have put off during one call of `backward`, or of `gradients`, which drops it.
struct Deferred {
  Deferred() : outer(std::exchange(current, this)) {}
  Deferred(const Deferred&) = delete;
  ~Deferred() { current = outer; }

  static inline thread_local Deferred* current = nullptr;
  Deferred* const outer;
  Calls accumulated, ended;
};

// Nodes run from the newest to the oldest, so each has all of its gradients when its turn comes.
class Pass {
 public:
  Pass(Tensors outputs, Tensors grads, Tensors inputs, BackwardOptions options)
      : mode_(options.create_graph), retain_(options.retain_graph), found_(inputs.size()) {
    PYDL_CHECK(Value, outputs.size() == grads.size(), "backward: got ", outputs.size(), " tensors but ", grads.size(),
               " gradients");
    for (size_t i = 0; i < outputs.size(); ++i) seed(outputs[i], grads[i]);
    for (size_t i = 0; i < inputs.size(); ++i) {
      PYDL_CHECK(Runtime, requires_grad(inputs[i]), "grad: input ", i, " does not require grad");
      const Edge edge = edge_of(inputs[i]);
      targets_.emplace(edge.node.get(), Target{edge, i});
    }
    if (!targets_.empty()) find_useful_nodes();
  }

  std::vector<Tensor> run() {
    while (!pending_.empty()) {
      Pending next = std::move(pending_.extract(std::prev(pending_.end())).mapped());
      visit(*next.node, next.grads);
      visit_hooked_leaves(*next.node);
    }
    return std::move(found_);
  }

 private:
  struct Pending {
    Ref<Node> node;
    std::vector<Tensor> grads;
  };
  struct Target {
    Edge edge;
    size_t position;
  };

  void seed(const Tensor& output, const Tensor& grad) {
    PYDL_CHECK(Runtime, requires_grad(output),
               "backward: the tensor does not require grad and does not have a grad_fn; it was made under no_grad, "
               "or from nothing that requires a gradient");
    PYDL_CHECK(Runtime, grad || output.numel() == 1, "backward: a gradient is implied only for scalar outputs, but ",
               "this one has shape ", output.sizes(), "; reduce it first, as with .sum(), or pass a gradient");
    PYDL_CHECK(Value, !grad || grad.sizes() == output.sizes(), "backward: the tensor has shape ", output.sizes(),
               " but its gradient has ", grad.sizes());
    send(edge_of(output), grad ? grad : tape_ops.ones_like(output));
  }

  // The nodes that may still run, from the oldest to the newest.
  std::vector<Node*> nodes_ahead(uint64_t oldest) const {
    std::vector<Node*> nodes;
    std::unordered_set<Node*> seen;
    const auto reach = [&](Node* node) {
      if (node && node->sequence >= oldest && seen.insert(node).second) nodes.push_back(node);
    };
    for (const auto& entry : pending_) reach(entry.second.node.get());
    for (size_t i = 0; i < nodes.size(); ++i)
      for (const Edge& edge : nodes[i]->inputs) reach(edge.node.get());
    std::sort(nodes.begin(), nodes.end(), [](Node* a, Node* b) { return a->sequence < b->sequence; });
    return nodes;
  }

  // A leaf's node is as old as the oldest graph that still holds it, such as that of the last step's loss, so its turn
  // would come at the very end. One with hooks goes right after its last user, since a hook may start sending it.
  void visit_hooked_leaves(const Node& user) {
    for (const Edge& edge : user.inputs) {
      if (!edge.node || !edge.node->leaf || history_of(edge.node->leaf).hooks.empty()) continue;
      if (!last_users_) {
        last_users_.emplace();
        for (const Node* node : nodes_ahead(0))
          for (const Edge& input : node->inputs)
            if (input.node && input.node->leaf) last_users_->emplace(input.node.get(), node->sequence);
      }
      const auto last = last_users_->find(edge.node.get());
      if (last != last_users_->end() && last->second < user.sequence) continue;
      if (auto entry = pending_.extract(edge.node->sequence)) visit(*entry.mapped().node, entry.mapped().grads);
    }
  }

  // Marks the nodes from which a target can be reached.
  void find_useful_nodes() {
    uint64_t oldest = UINT64_MAX;
    for (const auto& target : targets_) oldest = std::min(oldest, target.first->sequence);
    for (Node* node : nodes_ahead(oldest))
      if (targets_.contains(node) ||
          std::any_of(node->inputs.begin(), node->inputs.end(), [&](const Edge& edge) { return wanted(edge); }))
        useful_.insert(node);
  }

  bool wanted(const Edge& edge) const { return edge.node && (targets_.empty() || useful_.contains(edge.node.get())); }

  void send(const Edge& edge, Tensor gradient) {
    const TensorSpec& spec = edge.node->outputs[edge.output];
    if (!matches(gradient, spec)) gradient = tape_ops.conform(gradient, spec);
    Pending& entry = pending_[edge.node->sequence];
    if (!entry.node) entry = {edge.node, std::vector<Tensor>(edge.node->outputs.size())};
    add_to(entry.grads[edge.output], std::move(gradient));
  }

  void visit(Node& node, std::vector<Tensor>& grads) {
    run_hooks(node.leaf ? history_of(node.leaf).hooks : node.hooks, grads);
    check_gradients(node, grads);
    if (targets_.empty()) {
      if (node.leaf && requires_grad(node.leaf)) {
        accumulate(node.leaf, std::move(grads[0]));
        run_all(Deferred::current->accumulated);
      }
      for (size_t i = 0; i < node.retainers.size(); ++i) keep(node, i, grads);
    }
    for (auto [target, end] = targets_.equal_range(&node); target != end; ++target)
      found_[target->second.position] = grads[target->second.edge.output];

    needed_.clear();
    for (const Edge& edge : node.inputs) needed_.push_back(wanted(edge));
    if (std::find(needed_.begin(), needed_.end(), true) == needed_.end()) return;
    results_.assign(node.inputs.size(), {});
    Backward call{node, grads, grads[0], needed_, results_};
    node.rule(call);
    grads.clear();
    if (!retain_ && !node.saved.empty()) {
      node.freed = true;
      node.saved.clear();
    }
    for (size_t i = 0; i < results_.size(); ++i)
      if (needed_[i] && results_[i]) send(node.inputs[i], std::move(results_[i]));
  }

  static void keep(Node& node, size_t index, const std::vector<Tensor>& grads) {
    History* history = node.retainers[index];
    const Tensor& grad = grads[history->edge.output];
    if (!grad) return;
    const Tensor old = history->grad;
    Tensor sum = old ? tape_ops.add(old, grad) : tape_ops.copy_like(grad, grad);
    // Another thread may have dropped the tensor during that kernel.
    if (index < node.retainers.size() && node.retainers[index] == history) history->grad = std::move(sum);
  }

  GradMode mode_;
  bool retain_;
  std::map<uint64_t, Pending> pending_;
  std::unordered_multimap<Node*, Target> targets_;
  std::unordered_set<Node*> useful_;
  std::optional<std::unordered_map<const Node*, uint64_t>> last_users_;
  std::vector<Tensor> found_, results_;
  std::vector<char> needed_;
};

}  // namespace

void backward(Tensors outputs, Tensors grads, Tensors inputs, BackwardOptions options) {
  std::vector<Tensor> distinct;
  std::unordered_set<TensorImpl*> seen;
  for (const Tensor& input : inputs)
    if (seen.insert(input.impl()).second) distinct.push_back(input);
  Deferred deferred;
  std::vector<Tensor> found = Pass(outputs, grads, distinct, options).run();
  const GradMode mode(options.create_graph);
  for (size_t i = 0; i < found.size(); ++i)
    if (found[i]) accumulate(distinct[i], std::move(found[i]));
  run_all(deferred.accumulated);
  if (!deferred.outer) return run_all(deferred.ended);
  deferred.outer->ended.insert(deferred.outer->ended.end(), deferred.ended.begin(), deferred.ended.end());
}

std::vector<Tensor> gradients(Tensors outputs, Tensors grads, Tensors inputs, BackwardOptions options) {
  const Deferred dropped;
  return Pass(outputs, grads, inputs, options).run();
}

void after_accumulating(std::function<void()> call) {
  if (Deferred::current) Deferred::current->accumulated.push_back(std::move(call));
}

void after_backward(std::function<void()> call) {
  if (Deferred::current) Deferred::current->ended.push_back(std::move(call));
}

}  // namespace pydl
