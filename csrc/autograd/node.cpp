#include "autograd/node.h"

#include "autograd/record.h"
#include "core/flat_delete.h"

namespace pydl {
namespace {

uint64_t next_sequence = 0;

}  // namespace

Node::Node(const char* name) : name(name), sequence(next_sequence++) {}

void Node::destroy(Node* node) {
  // Other threads can run while nodes wait here, so a leaf must stop offering its accumulator at once.
  if (node->leaf && history_of(node->leaf).accumulator == node) history_of(node->leaf).accumulator = nullptr;
  flat_delete(node);
}

void Node::add_input(const Tensor& input) {
  inputs.push_back(edge_of(input));
  sequence = next_sequence++;  // edge_of may have made a node
}

int Node::add_output(const Tensor& output) {
  outputs.push_back(output ? TensorSpec{output.sizes(), output.dtype(), output.device()} : TensorSpec{});
  return static_cast<int>(outputs.size()) - 1;
}

void Node::save(const Tensor& value) {
  saved.push_back(value ? Saved{value.alias(), edge_of(value), value.storage().version} : Saved{});
}

void Node::save_output(const Tensor& value, int output) {
  saved.push_back({value.alias(), {{}, output}, value.storage().version, true});
}

const Dims& Backward::input_sizes(int input) const {
  const Edge& edge = node.inputs[input];
  return edge.node->outputs[edge.output].sizes;
}

Tensor Backward::saved(int index) const {
  PYDL_CHECK(Runtime, !node.freed, node.name,
             ": trying to backward through the graph a second time, but its saved values have been freed. Pass "
             "retain_graph=True to the first call, or detach() what is carried over from the last step");
  const Saved& entry = node.saved[index];
  if (!entry.value) return {};
  PYDL_CHECK(Runtime, !entry.value.impl()->counts_writes || entry.value.storage().version == entry.version, node.name,
             ": a tensor of shape ", entry.value.sizes(),
             " that was saved for the gradient has been modified by an inplace operation; change a clone() instead");
  if (!grad_enabled() || !(entry.is_output || entry.edge.node)) return entry.value;
  Tensor value = entry.value.alias();
  history_of(value).edge = entry.is_output ? Edge{Ref<Node>(&node), entry.edge.output} : entry.edge;
  return value;
}

void Backward::refuse_second_order() const {
  PYDL_CHECK(NotImplemented, !grad_enabled(), node.name,
             ": its gradient is a fused kernel, which create_graph=True cannot differentiate again");
}

History::~History() { set_edge({}); }

void History::set_edge(Edge next) {
  if (retains_grad && edge.node) std::erase(edge.node->retainers, this);
  edge = std::move(next);
  if (retains_grad && edge.node) edge.node->retainers.push_back(this);
}

}  // namespace pydl
