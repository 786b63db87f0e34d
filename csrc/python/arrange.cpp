// Joins, splits, repeats, grids, triangles and diagonals.
#include "ops/arrange.h"

#include "ops/shapes.h"
#include "ops/view.h"
#include "python/bind.h"

namespace pydl::python {

namespace {

bool is_list_or_tuple(py::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

std::vector<Tensor> load_tensors(const char* op, py::handle parts) {
  PYDL_CHECK(Type, is_list_or_tuple(parts), op, ": expected a list or a tuple of tensors, got ", type_name(parts));
  std::vector<Tensor> tensors(PySequence_Fast_GET_SIZE(parts.ptr()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const py::handle part = PySequence_Fast_GET_ITEM(parts.ptr(), i);
    PYDL_CHECK(Type, load(part, tensors[i]), op, ": expected tensors, but entry ", i, " is a ", type_name(part),
               "; convert it with pydl.tensor");
  }
  return tensors;
}

// The tensors of f(a, b) or of f((a, b)).
std::vector<Tensor> load_variadic(const char* op, const py::args& arguments) {
  const py::handle only = arguments.size() == 1 ? PyTuple_GET_ITEM(arguments.ptr(), 0) : Py_None;
  return load_tensors(op, is_list_or_tuple(only) ? only : py::handle(arguments));
}

void bind_joins(py::module_& module) {
  for (const auto& [name, join] : {std::pair("cat", &cat), {"stack", &stack}})
    function(
        module, name,
        [name = name, join = join](const py::object& parts, int64_t dim, std::optional<int64_t> axis) {
          return join(load_tensors(name, parts), axis.value_or(dim));
        },
        "tensors"_a, "dim"_a = 0, py::kw_only(), "axis"_a = py::none());
  for (const auto& [name, join, doc] :
       {std::tuple("hstack", &hstack, "Joins vectors end to end, and anything larger along axis 1."),
        {"vstack", &vstack, "Joins along axis 0, with vectors as rows."},
        {"dstack", &dstack, "Joins along axis 2."},
        {"column_stack", &column_stack, "Joins along axis 1, with vectors as columns."}})
    function(
        module, name,
        [name = name, join = join](const py::object& parts) {
          const bool lists = !is_list_or_tuple(parts) && !is_tensor(parts) && py::isinstance<py::iterable>(parts);
          return join(load_tensors(name, lists ? py::tuple(parts) : parts));
        },
        "tensors"_a, doc);
  function(
      module, "_pad_sequence",
      [](const py::object& parts, bool batch_first, Scalar value, bool on_the_left) {
        return pad_sequence(load_tensors("pad_sequence", parts), batch_first, value, on_the_left);
      },
      "sequences"_a, "batch_first"_a, "value"_a, "on_the_left"_a);
}

// `cuts` is a number of sections, or a sequence, an array or a tensor of positions. `even` names an op whose sections
// must be equal.
TensorTuple cut(In x, py::object cuts, int64_t axis, const char* even = nullptr) {
  if (!PyLong_Check(cuts.ptr()) && !is_list_or_tuple(cuts) && py::hasattr(cuts, "tolist")) cuts = cuts.attr("tolist")();
  if (is_list_or_tuple(cuts) || PyRange_Check(cuts.ptr())) {
    std::vector<int64_t> positions;
    for (const py::handle position : cuts)
      PYDL_CHECK(Type, load(position, positions.emplace_back()), "tensor_split: a position must be an integer, not a ",
                 type_name(position));
    return as_tuple(tensor_split(x, positions, axis));
  }
  int64_t sections;
  PYDL_CHECK(Type, load(cuts, sections), "tensor_split: expected an integer or a sequence of them, got ",
             type_name(cuts));
  PYDL_CHECK(Value, !even || sections <= 0 || x.dim() == 0 || x.size(axis) % sections == 0, even, ": axis ", axis,
             " of ", x.sizes(), " does not divide into ", sections, " equal parts");
  return as_tuple(tensor_split(x, sections, axis));
}

void bind_splits(py::module_& module) {
  both(
      module, "tensor_split", [](In x, const py::object& cuts, int64_t axis) { return cut(x, cuts, axis); },
      "indices_or_sections"_a, "dim"_a = 0,
      "Views that are a number of nearly equal parts, or that end at the given positions.");
  for (const auto& [name, axis, doc] :
       {std::tuple("hsplit", 1, "Undoes `hstack`, into equal parts or at the given positions."),
        {"vsplit", 0, "Undoes `vstack`, into equal parts or at the given positions."}})
    both(
        module, name,
        [name = name, axis = axis](In x, const py::object& cuts) { return cut(x, cuts, x.dim() > 1 ? axis : 0, name); },
        "indices_or_sections"_a, doc);
}

void bind_grids(py::module_& module) {
  for (const auto& [name, count] : {std::pair("atleast_1d", 1), {"atleast_2d", 2}, {"atleast_3d", 3}})
    function(module, name, [name = name, count = count](const py::args& arguments) -> py::object {
      std::vector<Tensor> tensors = load_variadic(name, arguments);
      for (Tensor& tensor : tensors) tensor = at_least(count, tensor);
      return arguments.size() == 1 && is_tensor(arguments[0]) ? wrap(tensors[0]) : py::object(as_tuple(tensors));
    });
  function(
      module, "broadcast_tensors",
      [](const py::args& tensors) { return as_tuple(broadcast_tensors(load_tensors("broadcast_tensors", tensors))); },
      "Views of the tensors in their common shape.");
  function(
      module, "meshgrid",
      [](const py::args& vectors, std::optional<std::string_view> indexing) {
        PYDL_CHECK(Value, !indexing || indexing == "ij" || indexing == "xy",
                   "meshgrid: indexing must be \"ij\" or \"xy\", got '", *indexing, "'");
        return as_tuple(meshgrid(load_variadic("meshgrid", vectors), indexing == "xy"));
      },
      "indexing"_a = "ij",
      "The coordinates of the grid that the vectors span. With \"xy\", the first two axes change places.");
  function(
      module, "cartesian_prod",
      [](const py::args& vectors) { return cartesian_prod(load_tensors("cartesian_prod", vectors)); },
      "Every combination of one element of each vector, as rows.");
}

void bind_triangles(py::module_& module) {
  for (const bool lower : {true, false}) {
    const std::string name = lower ? "tril" : "triu";
    both(
        module, name.c_str(), [lower](In x, int64_t diagonal) { return triangle(lower, x, diagonal); },
        "diagonal"_a = 0);
    method((name + "_").c_str(), [lower](In x, int64_t diagonal) { return copy_(x, triangle(lower, x, diagonal)); },
           "self"_a, "diagonal"_a = 0);
    function(
        module, (name + "_indices").c_str(),
        [lower](int64_t rows, int64_t columns, int64_t diagonal, MaybeDType dtype, MaybeDevice device) {
          return converted(triangle_indices(lower, rows, columns, diagonal, device.value_or(Device{})), dtype);
        },
        "row"_a, "col"_a, "offset"_a = 0, py::kw_only(), "dtype"_a = py::none(), "device"_a = py::none(),
        ("The positions that `" + name + "` keeps in a (row, col) matrix, as (2, count).").c_str());
  }
  method(
      "fill_diagonal_",
      [](In self, Operand value) {
        PYDL_CHECK(Value, self.dim() == 2, "fill_diagonal_: the tensor must be 2-D, got shape ", self.sizes());
        PYDL_CHECK(Value, value.dim() == 0, "fill_diagonal_: the value must have no axes, got shape ", value.sizes());
        return copy_(diagonal(self, 0, 0, 1), value), self;
      },
      "self"_a, "fill_value"_a);
  both(module, "diag_embed", diag_embed, "offset"_a = 0, "dim1"_a = -2, "dim2"_a = -1,
       "Matrices on the axes `dim1` and `dim2`, whose diagonals are the last axis of `input`.");
  both(module, "diag", diag, "diagonal"_a = 0,
       "A matrix with a vector on its diagonal, or a copy of a matrix's diagonal.");
}

Tensor interleaved(Tensor x, const py::object& repeats, std::optional<int64_t> axis, std::optional<int64_t> size) {
  Tensor counts;
  int64_t count = 0;
  if (repeats.is_none())
    counts = std::exchange(x, arange(0, x.numel(), 1, x.dtype(), x.device()));
  else
    PYDL_CHECK(Type, load(repeats, counts) || load(repeats, count),
               "repeat_interleave: repeats must be an integer or a tensor, not a ", type_name(repeats));
  if (!axis) x = flatten(x, 0, -1);
  const int64_t d = axis.value_or(0);
  const Tensor out = counts ? repeat_interleave(x, counts, d) : repeat_interleave(x, count, d);
  PYDL_CHECK(Value, !size || *size == out.size(d), "repeat_interleave: output_size is ", *size, ", but there are ",
             out.size(d));
  return out;
}

}  // namespace

void bind_arrangements(py::module_& module) {
  for (const char* name : {"movedim", "moveaxis"}) both(module, name, movedim, "source"_a, "destination"_a);
  both(module, "unflatten", unflatten, "dim"_a, "sizes"_a);
  both(
      module, "roll",
      [](In x, const Dims& shifts, const std::optional<Dims>& axes) { return roll(x, shifts, axes.value_or(Dims{})); },
      "shifts"_a, "dims"_a = py::none());
  both(module, "rot90", rot90, "k"_a = 1, "dims"_a = Dims{0, 1},
       "Turns the plane of two axes `k` quarter turns, from the first towards the second.");
  both(module, "repeat_interleave", interleaved, "repeats"_a = py::none(), "dim"_a = py::none(), py::kw_only(),
       "output_size"_a = py::none(),
       "Repeats each slice along `dim`, or each element of the flattened input, `repeats` times in a row.");
  for (const auto bind : {bind_joins, bind_splits, bind_grids, bind_triangles}) bind(module);
}

}  // namespace pydl::python
