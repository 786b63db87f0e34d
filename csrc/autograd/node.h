// The tape: nodes that know how to turn the gradients of an op's outputs into those of its inputs.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/tensor.h"

namespace pydl {

struct Node;
struct History;

// Where a tensor's gradient goes: to one output of a node.
struct Edge {
  Ref<Node> node;
  int output = 0;
};

struct TensorSpec {
  Dims sizes;
  DType dtype;
  Device device;
};

// A value kept for backward. It holds the memory and the edge but not the tensor, whose history may later come
// to include this very node. An output of the node has no edge, for the same reason.
struct Saved {
  Tensor value;
  Edge edge;
  uint64_t version = 0;
  bool is_output = false;
};

// Sees a gradient, and returns its replacement or an undefined tensor.
struct Hook {
  int64_t id;
  int output;
  std::function<Tensor(const Tensor&)> call;
};

// What a rule sees. It may give a gradient in the broadcast shape or another dtype: the engine conforms it.
struct Backward {
  Node& node;
  const std::vector<Tensor>& grads;  // for each output; undefined for one that had none
  const Tensor& grad;                // of the first output
  const std::vector<char>& needed;
  std::vector<Tensor>& results;

  bool needs(int input) const { return needed[input]; }
  void give(int input, Tensor gradient) { results[input] = std::move(gradient); }
  const Dims& input_sizes(int input) const;  // of an input that is needed
  Tensor saved(int index) const;
  // Raises under create_graph=True. For rules that call a fused kernel.
  void refuse_second_order() const;
};

struct Node : RefCounted {
  explicit Node(const char* name);
  // Frees chains of any length without recursion.
  static void destroy(Node* node);

  void add_input(const Tensor& input);
  int add_output(const Tensor& output);
  void save(const Tensor& value);
  void save_output(const Tensor& value, int output);

  const char* name;   // of the op; outlives the node
  uint64_t sequence;  // a node's inputs were all made before it
  std::vector<Edge> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<Saved> saved;
  bool freed = false;  // backward has released `saved`
  std::function<void(Backward&)> rule;
  std::vector<Hook> hooks;
  std::vector<History*> retainers;  // tensors that asked to keep their gradient
  Tensor leaf;                      // set on the node that accumulates into a leaf's `grad`, which has no rule
};

struct History final : AutogradSlot {
  ~History() override;
  // Keeps `edge.node->retainers` right.
  void set_edge(Edge next);

  bool requires_grad = false;  // of a leaf
  bool retains_grad = false;
  Edge edge;
  Node* accumulator = nullptr;  // of a leaf, while a graph uses it
  Tensor grad;
  std::vector<Hook> hooks;  // of a leaf

  // An in-place op on a view rewrites the history of its base. Other views then rebuild theirs.
  Tensor base;
  uint64_t rewrites = 0;  // of this tensor; for a view, of the base when `edge` was made
};

// The ops that the tape itself needs; csrc/ops provides them.
struct TapeOps {
  Tensor (*add)(const Tensor&, const Tensor&);
  void (*add_in_place)(const Tensor&, const Tensor&);
  Tensor (*ones_like)(const Tensor&);
  Tensor (*conform)(const Tensor& gradient, const TensorSpec& spec);
  // A copy of `gradient` with the strides of `like`.
  Tensor (*copy_like)(const Tensor& gradient, const Tensor& like);
  // The node that takes `view` from `base`, and the one that gives `base` after `view` was set to `value`.
  Ref<Node> (*view_node)(const Tensor& view, const Tensor& base);
  Ref<Node> (*view_write_node)(const Tensor& view, const Tensor& base, Edge value);
};
extern const TapeOps tape_ops;

}  // namespace pydl
