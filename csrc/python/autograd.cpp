// The tape, as Python sees it.
#include <set>

#include "autograd/engine.h"
#include "ops/launch.h"
#include "python/bind.h"

namespace pydl::python {
namespace {

using MaybeTensors = std::vector<OptionalTensor>;

struct NodeObject {
  Ref<Node> node;
};

std::optional<NodeObject> node_object(const Edge& edge) {
  return edge.node ? std::optional(NodeObject{edge.node}) : std::nullopt;
}

// "log_softmax" becomes "LogSoftmaxBackward0", as in PyTorch. A user's Function already has such a name.
std::string display_name(const NodeObject& self) {
  const char* op = self.node->name;
  if (!std::islower(op[0]) || std::string_view(op).ends_with("Backward")) return op;
  std::string name;
  for (const char* c = op; *c; ++c)
    if (*c != '_') name += c == op || c[-1] == '_' ? static_cast<char>(std::toupper(*c)) : *c;
  return self.node->leaf ? name : name + "Backward0";
}

std::vector<Tensor> plain(const MaybeTensors& tensors) { return {tensors.begin(), tensors.end()}; }

void run_python_rule(const py::function& rule, size_t saved_count, Backward& b) {
  MaybeTensors saved;
  for (size_t i = 0; i < saved_count; ++i) saved.push_back(b.saved(i));
  const py::sequence results = rule(MaybeTensors(b.grads.begin(), b.grads.end()), saved);
  PYDL_CHECK(Runtime, results.size() == b.results.size(), b.node.name, " returned ", results.size(), " gradients for ",
             b.results.size(), " inputs");
  for (size_t i = 0; i < results.size(); ++i) {
    const py::object result = results[i];
    OptionalTensor gradient;
    PYDL_CHECK(Type, load(result, gradient), b.node.name, " returned a ", type_name(result), " as a gradient");
    b.give(i, gradient);
  }
}

// These two are named types so that the garbage collector can be shown their functions.
struct PythonRule {
  void operator()(Backward& b) const { run_python_rule(function, saved_count, b); }

  py::function function;
  size_t saved_count;
};

struct PythonHook {
  Tensor operator()(const Tensor& grad) const {
    const py::object result = function(grad);
    OptionalTensor changed;
    PYDL_CHECK(Type, load(result, changed), "a hook must return a tensor or None, got ", type_name(result));
    return changed;
  }

  py::function function;
};

MaybeTensors record_function(const std::string& name, const MaybeTensors& inputs, MaybeTensors outputs,
                             const MaybeTensors& saved, const std::vector<Tensor>& dirty, const py::function& rule) {
  static auto& names = *new std::set<std::string>;
  if (!tracks(plain(inputs))) return outputs;
  const char* op = names.insert(name).first->c_str();
  const auto among = [](const auto& tensors, const Tensor& x) {
    return std::find_if(tensors.begin(), tensors.end(), [&](const Tensor& other) { return other.is(x); });
  };
  for (const Tensor& changed : dirty) check_in_place(op, changed);
  const Ref<Node> node = make_node(op, plain(inputs), PythonRule{rule, saved.size()});
  for (OptionalTensor& output : outputs) {
    const Edge edge{node, node->add_output(output)};
    if (!output || !is_floating(output.dtype())) continue;
    if (among(dirty, output) != dirty.end()) {
      rewrite_history(output, edge);
      continue;
    }
    // An input, or anything else with a history of its own, is handed back under another handle.
    if (among(inputs, output) != inputs.end() || requires_grad(output)) output = output.alias();
    detach_in_place(output);
    history_of(output).edge = edge;
  }
  for (const Tensor& value : saved) {
    const Edge& creator = value ? creator_of(value) : Edge{};
    creator.node.get() == node.get() ? node->save_output(value, creator.output) : node->save(value);
  }
  return outputs;
}

int64_t add_python_hook(In self, const py::function& hook) { return add_hook(self, PythonHook{hook}); }

void backward_from(In self, const OptionalTensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                   const py::object& inputs) {
  std::vector<Tensor> targets;
  if (!inputs.is_none()) {
    for (const py::handle input : is_tensor(inputs) ? py::object(py::make_tuple(inputs)) : inputs)
      PYDL_CHECK(Type, load(input, targets.emplace_back()), "backward: inputs must be tensors, got ", type_name(input));
    PYDL_CHECK(Value, !targets.empty(), "backward: inputs must not be empty");
  }
  backward({&self, 1}, TensorList{gradient}, targets, {retain_graph.value_or(create_graph), create_graph});
}

void bind_node(py::module_& module) {
  py::class_<NodeObject>(module, "Node", "An op on the tape.")
      .def("name", display_name)
      .def("__repr__", [](const NodeObject& self) { return "<" + display_name(self) + ">"; })
      .def("__eq__",
           [](const NodeObject& self, const py::object& other) {
             return py::isinstance<NodeObject>(other) && other.cast<NodeObject>().node.get() == self.node.get();
           })
      .def("__hash__", [](const NodeObject& self) { return reinterpret_cast<uintptr_t>(self.node.get()); })
      .def_property_readonly("variable", [](const NodeObject& self) { return OptionalTensor(self.node->leaf); })
      .def_property_readonly("next_functions", [](const NodeObject& self) {
        py::list edges;
        for (const Edge& edge : self.node->inputs) edges.append(py::make_tuple(node_object(edge), edge.output));
        return py::tuple(edges);
      });
}

}  // namespace

int visit_callbacks(const Tensor& tensor, visitproc visit, void* arg) {
  const History* history = find_history(tensor);
  if (!history || tensor.impl()->references > 1) return 0;
  const Node* node = history->edge.node.get();
  if (node && node->references > 1) return 0;
  for (const Hook& hook : node ? node->hooks : history->hooks)
    if (const auto* callback = hook.call.target<PythonHook>()) Py_VISIT(callback->function.ptr());
  if (const auto* callback = node ? node->rule.target<PythonRule>() : nullptr) Py_VISIT(callback->function.ptr());
  return 0;
}

void bind_autograd(py::module_& module) {
  bind_node(module);
  function(module, "is_grad_enabled", grad_enabled);
  function(module, "_set_grad_enabled", set_grad_enabled, "flag"_a);
  function(module, "_record_function", record_function, "name"_a, "inputs"_a, "outputs"_a, "saved"_a, "dirty"_a,
           "backward"_a);
  function(
      module, "_backward",
      [](const std::vector<Tensor>& outputs, const MaybeTensors& grads, bool retain_graph, bool create_graph,
         const std::optional<std::vector<Tensor>>& inputs) {
        backward(outputs, plain(grads), inputs ? Tensors(*inputs) : Tensors(), {retain_graph, create_graph});
      },
      "tensors"_a, "grads"_a, "retain_graph"_a, "create_graph"_a, "inputs"_a);
  function(
      module, "_grad",
      [](const std::vector<Tensor>& outputs, const MaybeTensors& grads, const std::vector<Tensor>& inputs,
         bool retain_graph, bool create_graph) {
        PYDL_CHECK(Value, !inputs.empty(), "grad: inputs must not be empty");
        const std::vector<Tensor> found = gradients(outputs, plain(grads), inputs, {retain_graph, create_graph});
        return MaybeTensors(found.begin(), found.end());
      },
      "outputs"_a, "grads"_a, "inputs"_a, "retain_graph"_a, "create_graph"_a);
  function(module, "_after_accumulating", [](const py::function& call) { after_accumulating(call); }, "call"_a);
  function(module, "_after_backward", [](const py::function& call) { after_backward(call); }, "call"_a);

  property("requires_grad", requires_grad, py::cpp_function(set_requires_grad));
  property(
      "grad", [](In self) { return OptionalTensor(find_history(self) ? find_history(self)->grad : Tensor()); },
      py::cpp_function([](In self, const OptionalTensor& grad) { set_grad(self, grad); }));
  property("grad_fn", [](In self) { return node_object(creator_of(self)); });
  property("is_leaf", [](In self) { return !creator_of(self).node; });
  property("_version", [](In self) { return self.storage().version; });
  property("_base", [](In self) { return OptionalTensor(base_of(self)); });
  property(
      "data",
      [](In self) {
        Tensor values = self.alias();
        values.impl()->counts_writes = false;
        return values;
      },
      py::cpp_function(set_data));

  both(module, "detach", [](In self) { return self.alias(); });
  method("detach_", [](In self) { return detach_in_place(self), self; }, "self"_a);
  method(
      "requires_grad_", [](In self, bool required) { return set_requires_grad(self, required), self; }, "self"_a,
      "requires_grad"_a = true);
  method("retain_grad", retain_grad, "self"_a);
  method("_add_hook", add_python_hook, "self"_a, "hook"_a);
  method("_remove_hook", remove_hook, "self"_a, "id"_a);
  method("backward", backward_from, "self"_a, "gradient"_a = py::none(), "retain_graph"_a = py::none(),
         "create_graph"_a = false, "inputs"_a = py::none());
}

}  // namespace pydl::python
