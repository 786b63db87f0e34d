// Views, and the ops that take sizes as they do.
#include "ops/arrange.h"
#include "ops/strided.h"
#include "ops/view.h"
#include "python/bind.h"

namespace pydl::python {

namespace {

// An op whose sizes or axes come as separate arguments, as one sequence, or by keyword.
py::cpp_function with_sizes(const char* name, const char* keyword, Tensor (*op)(const Tensor&, const Dims&)) {
  return py::cpp_function(
      [name, op](In x, const py::args& arguments, const std::optional<Dims>& named) {
        PYDL_CHECK(Type, arguments.empty() == named.has_value(), name, ": expected sizes or axes, given once");
        return op(x, named ? *named : load_sizes(name, arguments));
      },
      py::name(name), "input"_a, py::arg(keyword) = py::none());
}

Tensor reversed_axes(In x) {
  Dims axes;
  for (int d = x.dim() - 1; d >= 0; --d) axes.push_back(d);
  return permute(x, axes);
}

Tensor transposed_matrix(In x) {
  PYDL_CHECK(Value, x.dim() <= 2, "t: expected at most 2 axes, got shape ", x.sizes(), "; use transpose");
  return transpose(x, 0, -1);
}

// Binds a view op as `name`, and as `name_`, which changes the shape of the tensor itself.
template <class... Arguments, class... Extra>
void bind_with_in_place(py::module_& module, const std::string& name, Tensor (*op)(In, Arguments...),
                        const Extra&... extra) {
  both(module, name.c_str(), op, extra...);
  method((name + "_").c_str(),
         [op, name = name + "_"](In self, Arguments... arguments) {
           return set_geometry(name.c_str(), self, [&](In x) { return op(x, arguments...); }), self;
         },
         "self"_a, extra...);
}

void bind_parts(py::module_& module) {
  const auto pieces = [](In x, const std::variant<int64_t, std::vector<int64_t>>& lengths, int64_t axis) {
    return as_tuple(std::visit([&](const auto& chosen) { return split(x, chosen, axis); }, lengths));
  };
  function(module, "split", pieces, "tensor"_a, "split_size_or_sections"_a, "dim"_a = 0);
  method("split", pieces, "self"_a, "split_size"_a, "dim"_a = 0);
  both(
      module, "chunk", [](In x, int64_t chunks, int64_t axis) { return as_tuple(chunk(x, chunks, axis)); }, "chunks"_a,
      "dim"_a = 0);
  both(module, "unbind", [](In x, int64_t axis) { return as_tuple(unbind(x, axis)); }, "dim"_a = 0);
  method(
      "__iter__",
      [](In x) -> py::typing::Iterator<Tensor> {
        PYDL_CHECK(Type, x.dim() > 0, "iteration over a 0-d tensor");
        return py::iter(py::cast(unbind(x, 0)));
      },
      "self"_a);
}

}  // namespace

void bind_views(py::module_& module) {
  add_method("view", with_sizes("view", "size", view));
  add_method("expand", with_sizes("expand", "size", expand));
  add_method("repeat", with_sizes("repeat", "repeats", repeat));
  for (const auto& [name, keyword, op] :
       {std::tuple("reshape", "shape", &reshape), {"permute", "dims", &permute}, {"flip", "dims", &flip}}) {
    const py::cpp_function bound = with_sizes(name, keyword, op);
    add_public(module, name, bound);
    add_method(name, bound);
  }
  for (const auto& [name, op] : {std::pair("view_as", &view), {"reshape_as", &reshape}, {"expand_as", &expand}})
    method(name, [op = op](In x, In other) { return op(x, other.sizes()); }, "self"_a, "other"_a);
  both(module, "broadcast_to", expand, "size"_a);
  both(module, "flatten", flatten, "start_dim"_a = 0, "end_dim"_a = -1);
  both(module, "ravel", [](In x) { return view(contiguous(x), {x.numel()}); }, "All elements as a contiguous vector.");
  bind_with_in_place(module, "squeeze", squeeze, "dim"_a = py::none());
  bind_with_in_place(module, "unsqueeze", unsqueeze, "dim"_a);
  bind_with_in_place(module, "transpose", transpose, "dim0"_a, "dim1"_a);
  bind_with_in_place(module, "t", transposed_matrix);
  property("T", reversed_axes);
  property("mT", [](In x) { return transpose(x, -2, -1); });
  both(module, "narrow", narrow, "dim"_a, "start"_a, "length"_a);
  both(module, "select", static_cast<Tensor (*)(In, int64_t, int64_t)>(select), "dim"_a, "index"_a);
  both(module, "as_strided", as_strided, "size"_a, "stride"_a, "storage_offset"_a = py::none());
  both(module, "diagonal", diagonal, "offset"_a = 0, "dim1"_a = 0, "dim2"_a = 1);
  both(module, "unfold", unfold, "dimension"_a, "size"_a, "step"_a);
  bind_parts(module);
}

}  // namespace pydl::python
