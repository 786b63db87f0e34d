// Making tensors, random ones included.
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/random.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {
namespace {

Tensor leaf(const Tensor& x, bool requires_grad) { return set_requires_grad(x, requires_grad), x; }

DType dtype_for(MaybeDType dtype, DType of_number) {
  return dtype.value_or(is_floating(of_number) ? default_dtype() : of_number);
}

Dims sizes_from(const char* op, const py::args& arguments, const std::optional<Dims>& size) {
  PYDL_CHECK(Type, arguments.empty() == size.has_value(), op, ": expected a size, given once");
  return size ? *size : load_sizes(op, arguments);
}

// Appends the keywords that every factory takes. `pin_memory` is only a hint.
template <class F, class... Extra>
void factory(py::module_& module, const char* name, F f, const Extra&... extra) {
  function(module, name, f, extra..., "dtype"_a = py::none(), "device"_a = py::none(), "requires_grad"_a = false,
           "pin_memory"_a = false);
}

// Tensor(2, 3) and Tensor(size) are uninitialised; Tensor(data) holds the data as floating point.
void initialise(In self, const py::args& arguments, MaybeDevice device) {
  if (arguments.empty() || Py_TYPE(wrap(self).ptr())->tp_new != tensor_type->tp_new) return;
  const py::object first = arguments[0];
  const bool is_size = arguments.size() > 1 || PyLong_Check(first.ptr()) || is_array_scalar(first) ||
                       py::isinstance(first, py::type::of(to_python(Shape{})));
  const Tensor values = is_size            ? Tensor::empty(load_sizes("Tensor", arguments), default_dtype())
                        : is_tensor(first) ? unwrap(first).alias()
                                           : copy_data(first, default_dtype());
  set_data(self, to(values, values.dtype(), device.value_or(values.device())));
}

Tensor from_data(const py::object& data, MaybeDType dtype, MaybeDevice device, bool requires_grad, bool) {
  const bool shared = is_tensor(data);
  const Tensor x = shared ? unwrap(data).alias() : copy_data(data, dtype);
  return leaf(to(x, dtype.value_or(x.dtype()), device.value_or(x.device()), MemoryFormat::Preserve, shared),
              requires_grad);
}

py::object make_subclass(const py::type& type, In data, bool requires_grad) {
  auto* subclass = reinterpret_cast<PyTypeObject*>(type.ptr());
  PYDL_CHECK(Type, PyType_IsSubtype(subclass, tensor_type), subclass->tp_name, " is not a subclass of Tensor");
  const Tensor x = data.alias();
  x.impl()->counts_writes = true;
  return wrap(leaf(x, requires_grad), subclass);
}

void bind_filled(py::module_& module, const char* name, const char* like_name, std::optional<Scalar> value) {
  const auto fill = [value](const Tensor& x) { return value ? copy_(x, Tensor::number(*value)) : x; };
  factory(
      module, name,
      [=](const py::args& sizes, const std::optional<Dims>& size, MaybeDType dtype, MaybeDevice device, bool grad,
          bool) {
        return leaf(fill(Tensor::empty(sizes_from(name, sizes, size), dtype.value_or(default_dtype()),
                                       device.value_or(Device{}))),
                    grad);
      },
      "size"_a = py::none());
  factory(
      module, like_name,
      [=](In x, MemoryFormat format, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        return leaf(fill(empty_like(x, dtype.value_or(x.dtype()), device.value_or(x.device()), format)), grad);
      },
      "input"_a, py::kw_only(), "memory_format"_a = MemoryFormat::Preserve);
}

void bind_drawn(py::module_& module, const char* name, Distribution distribution) {
  factory(
      module, name,
      [=](const py::args& sizes, const std::optional<Dims>& size, Generator* generator, MaybeDType dtype,
          MaybeDevice device, bool grad, bool) {
        const Tensor x =
            Tensor::empty(sizes_from(name, sizes, size), dtype.value_or(default_dtype()), device.value_or(Device{}));
        return leaf(draw_(x, distribution, 0, 1, generator), grad);
      },
      "size"_a = py::none(), "generator"_a = py::none());
}

// Any integer will do, as its low 64 bits.
uint64_t seed_bits(const py::object& seed) { return PyLong_AsUnsignedLongLongMask(py::int_(seed).ptr()); }

using PickledGenerator = std::tuple<Device, uint64_t, uint64_t>;

PickledGenerator pickled(const Generator& self) { return {self.device(), self.state().seed, self.state().offset}; }

Generator unpickled(const PickledGenerator& fields) {
  Generator generator(std::get<0>(fields));
  generator.set_state({std::get<1>(fields), std::get<2>(fields)});
  return generator;
}

void bind_generator(py::module_& module) {
  constexpr auto kReference = py::return_value_policy::reference;
  constexpr int64_t kStateBytes = sizeof(RandomState);
  py::class_<Generator> type(module, "Generator", "A stream of random numbers.");
  type.def(py::init([](Device device) { return Generator(device); }), "device"_a = "cpu")
      .def(py::pickle(&pickled, &unpickled))
      .def_property_readonly("device", [](const Generator& self) { return self.device(); })
      .def("initial_seed", [](const Generator& self) { return self.state().seed; })
      .def(
          "manual_seed",
          [](Generator& self, const py::object& seed) -> Generator& {
            return self.set_state({seed_bits(seed), 0}), self;
          },
          "seed"_a, kReference)
      .def("seed",
           [](Generator& self) {
             self.set_state({fresh_seed(), 0});
             return self.state().seed;
           })
      .def("get_state",
           [](const Generator& self) {
             Tensor bytes = Tensor::empty({kStateBytes}, DType::UInt8);
             *bytes.data<RandomState>() = self.state();
             return bytes;
           })
      .def(
          "set_state",
          [](Generator& self, In bytes) -> Generator& {
            PYDL_CHECK(Value, bytes.dtype() == DType::UInt8 && bytes.sizes() == Dims{kStateBytes},
                       "set_state: this is not the state of a generator");
            self.set_state(*to(bytes, DType::UInt8, {}, MemoryFormat::Contiguous, true).data<RandomState>());
            return self;
          },
          "new_state"_a, kReference);
  add_public(module, "Generator", type);
  add_public(module, "default_generator", py::cast(default_generator({}), kReference));
  function(module, "_default_generator", default_generator, "device"_a, kReference);
  function(
      module, "manual_seed",
      [](const py::object& seed) -> Generator& { return manual_seed(seed_bits(seed)), default_generator({}); },
      "seed"_a, kReference);

  method(
      "uniform_", [](In self, double a, double b, Generator* g) { return draw_(self, Distribution::Uniform, a, b, g); },
      "self"_a, "a"_a = 0.0, "to"_a = 1.0, py::kw_only(), "generator"_a = py::none());
  method(
      "normal_", [](In self, double a, double b, Generator* g) { return draw_(self, Distribution::Normal, a, b, g); },
      "self"_a, "mean"_a = 0.0, "std"_a = 1.0, py::kw_only(), "generator"_a = py::none());
  method(
      "random_",
      [](In self, std::optional<int64_t> low, std::optional<int64_t> high, Generator* generator) {
        return high ? random_integers_(self, low.value_or(0), high, generator)
                    : random_integers_(self, 0, low, generator);
      },
      "self"_a, "low"_a = py::none(), "to"_a = py::none(), py::kw_only(), "generator"_a = py::none());
}

}  // namespace

void bind_creation(py::module_& module) {
  bind_generator(module);
  // pybind11 would take a function named __init__ for the constructor of one of its own classes.
  add_method("__init__", py::cpp_function(initialise, py::name("Tensor"), "self"_a, "device"_a = py::none()));
  module.attr("Tensor").attr("_make_subclass") = py::staticmethod(
      py::cpp_function(make_subclass, py::name("_make_subclass"), "subclass"_a, "data"_a, "requires_grad"_a = false));
  factory(module, "tensor", from_data, "data"_a);
  bind_filled(module, "empty", "empty_like", std::nullopt);
  bind_filled(module, "zeros", "zeros_like", 0);
  bind_filled(module, "ones", "ones_like", 1);
  bind_drawn(module, "rand", Distribution::Uniform);
  bind_drawn(module, "randn", Distribution::Normal);
  factory(
      module, "full",
      [](const Dims& sizes, Scalar value, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        return leaf(full(sizes, value, dtype_for(dtype, value.type), device.value_or(Device{})), grad);
      },
      "size"_a, "fill_value"_a, py::kw_only());
  factory(
      module, "full_like",
      [](In x, Scalar value, MemoryFormat format, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        const Tensor out = empty_like(x, dtype.value_or(x.dtype()), device.value_or(x.device()), format);
        return leaf(copy_(out, Tensor::number(value)), grad);
      },
      "input"_a, "fill_value"_a, py::kw_only(), "memory_format"_a = MemoryFormat::Preserve);
  factory(
      module, "arange",
      [](std::optional<Scalar> first, std::optional<Scalar> second, Scalar step, MaybeDType dtype, MaybeDevice device,
         bool grad, bool) {
        PYDL_CHECK(Type, first || second, "arange: expected an end");
        const Scalar start = first && second ? *first : 0, end = second ? *second : *first;
        const DType natural = promote(promote(DType::Int64, step.type), promote(start.type, end.type));
        return leaf(arange(start, end, step, dtype_for(dtype, natural), device.value_or(Device{})), grad);
      },
      "start"_a = py::none(), "end"_a = py::none(), "step"_a = 1, py::kw_only());
}

}  // namespace pydl::python
