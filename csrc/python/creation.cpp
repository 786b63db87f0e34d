// Making tensors, random ones included.
#include "ops/creation.h"

#include "ops/choice.h"
#include "ops/launch.h"
#include "ops/layout.h"
#include "ops/order.h"
#include "python/bind.h"
#include "python/conversion.h"

namespace pydl::python {

namespace {

// pybind11 takes None for a bare pointer only after a slow search among other modules' types.
using MaybeGenerator = std::optional<Generator*>;
using Bound = std::optional<int64_t>;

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

void bind_drawn(py::module_& module, const char* name, const char* like_name, Distribution distribution,
                const char* doc) {
  factory(
      module, name,
      [=](const py::args& sizes, const std::optional<Dims>& size, MaybeGenerator g, MaybeDType dtype,
          MaybeDevice device, bool grad, bool) {
        const Tensor x =
            Tensor::empty(sizes_from(name, sizes, size), dtype.value_or(default_dtype()), device.value_or(Device{}));
        return leaf(draw_(x, distribution, 0, 1, g.value_or(nullptr)), grad);
      },
      "size"_a = py::none(), "generator"_a = py::none(), doc);
  factory(
      module, like_name,
      [=](In x, MaybeGenerator g, MemoryFormat format, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        const Tensor out = empty_like(x, dtype.value_or(x.dtype()), device.value_or(x.device()), format);
        return leaf(draw_(out, distribution, 0, 1, g.value_or(nullptr)), grad);
      },
      "input"_a, py::kw_only(), "generator"_a = py::none(), "memory_format"_a = MemoryFormat::Preserve, doc);
}

// A single bound is the upper one.
Tensor fill_integers(In x, Bound low, Bound high, MaybeGenerator g) {
  return random_integers_(x, high ? low.value_or(0) : 0, high ? high : low, g.value_or(nullptr));
}

Tensor randint(Bound low, py::object high, py::object size, MaybeGenerator g, MaybeDType dtype, MaybeDevice device,
               bool grad, bool) {
  if (size.is_none()) std::swap(high, size);
  Dims sizes;
  PYDL_CHECK(Type, !PyIndex_Check(size.ptr()) && load(size, sizes),
             "randint: size must be a tuple, as in randint(0, 10, (3,)), got ", std::string(py::repr(size)));
  Bound top;
  PYDL_CHECK(Type, high.is_none() || load(high, top.emplace()), "randint: high must be an integer, got ",
             type_name(high));
  PYDL_CHECK(Type, low || top, "randint: the upper bound `high` is missing");
  return leaf(fill_integers(Tensor::empty(sizes, dtype.value_or(DType::Int64), device.value_or(Device{})), low, top, g),
              grad);
}

void bind_integers(py::module_& module) {
  method("random_", fill_integers, "self"_a, "low"_a = py::none(), "to"_a = py::none(), py::kw_only(),
         "generator"_a = py::none());
  factory(module, "randint", randint, "low"_a = py::none(), "high"_a = py::none(), "size"_a = py::none(), py::kw_only(),
          "generator"_a = py::none(),
          "`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high).");
  factory(
      module, "randint_like",
      [](In x, Bound low, Bound high, MaybeGenerator g, MemoryFormat format, MaybeDType dtype, MaybeDevice device,
         bool grad, bool) {
        PYDL_CHECK(Type, low || high, "randint_like: the upper bound `high` is missing");
        const Tensor out = empty_like(x, dtype.value_or(x.dtype()), device.value_or(x.device()), format);
        return leaf(fill_integers(out, low, high, g), grad);
      },
      "input"_a, "low"_a = py::none(), "high"_a = py::none(), py::kw_only(), "generator"_a = py::none(),
      "memory_format"_a = MemoryFormat::Preserve, "Uniform integers in [low, high), or below a single bound.");
  factory(
      module, "randperm",
      [](int64_t n, MaybeGenerator g, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        return leaf(converted(randperm(n, device.value_or(Device{}), g.value_or(nullptr)), dtype), grad);
      },
      "n"_a, py::kw_only(), "generator"_a = py::none(), "The integers below `n` in random order.");
}

void bind_fill(const char* name, Distribution distribution, const py::arg_v& first, const py::arg_v& second,
               const char* doc) {
  method(
      name,
      [=](In self, double a, double b, MaybeGenerator g) {
        return draw_(self, distribution, a, b, g.value_or(nullptr));
      },
      "self"_a, first, second, py::kw_only(), "generator"_a = py::none(), doc);
}

template <class Argument>
void bind_fill(const char* name, Distribution distribution, const Argument& only, const char* doc) {
  method(
      name, [=](In self, double a, MaybeGenerator g) { return draw_(self, distribution, a, 0, g.value_or(nullptr)); },
      "self"_a, only, py::kw_only(), "generator"_a = py::none(), doc);
}

Tensor fill_with_flips(In self, const Operand& p, MaybeGenerator g) {
  if (p.is_number()) return draw_(self, Distribution::Bernoulli, item(p).as<double>(), 0, g.value_or(nullptr));
  return copy_(self, coin_flips(self.sizes(), self.device(), p, g.value_or(nullptr)));
}

void bind_distributions(py::module_& module) {
  using enum Distribution;
  bind_drawn(module, "rand", "rand_like", Uniform, "Uniform numbers in [0, 1).");
  bind_drawn(module, "randn", "randn_like", Normal, "Standard normal numbers.");
  bind_fill("uniform_", Uniform, "a"_a = 0.0, "to"_a = 1.0, "Fills with uniform numbers in [a, to).");
  bind_fill("normal_", Normal, "mean"_a = 0.0, "std"_a = 1.0, "Fills with normal numbers.");
  bind_fill("log_normal_", LogNormal, "mean"_a = 1.0, "std"_a = 2.0, "Fills with numbers whose logarithms are normal.");
  bind_fill("cauchy_", Cauchy, "median"_a = 0.0, "sigma"_a = 1.0, "Fills with numbers from the Cauchy distribution.");
  bind_fill("exponential_", Exponential, "lambd"_a = 1.0,
            "Fills with positive, exponentially distributed numbers of mean 1 / `lambd`.");
  bind_fill("geometric_", Geometric, "p"_a, "Fills with the numbers of trials up to the first success.");
  method("bernoulli_", fill_with_flips, "self"_a, "p"_a = 0.5, py::kw_only(), "generator"_a = py::none(),
         "Fills with ones with probability `p`, and zeros elsewhere.");
  both(
      module, "bernoulli",
      [](In x, const std::optional<Operand>& p, MaybeGenerator g) {
        return fill_with_flips(Tensor::empty(x.sizes(), x.dtype(), x.device()), p.value_or(x), g);
      },
      "p"_a = py::none(), py::kw_only(), "generator"_a = py::none(),
      "Ones with the probabilities in `input`, or with probability `p`, and zeros elsewhere.");
  both(
      module, "multinomial",
      [](In x, int64_t samples, bool replacement, MaybeGenerator g) {
        return multinomial(x, samples, replacement, g.value_or(nullptr));
      },
      "num_samples"_a, "replacement"_a = false, py::kw_only(), "generator"_a = py::none(),
      "Draws indices from each row of weights, (C) or (N, C), which need not sum to 1.");
  function(
      module, "_normal",
      [](const Operand& mean, const Operand& std, MaybeGenerator g) { return normal(mean, std, g.value_or(nullptr)); },
      "mean"_a, "std"_a, "generator"_a);
  function(module, "_drop_channels", drop_channels, "input"_a, "axes"_a, "p"_a, "inplace"_a);
  function(module, "_alpha_dropout", alpha_dropout, "input"_a, "p"_a);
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
  bind_distributions(module);
  bind_integers(module);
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
  factory(
      module, "eye",
      [](int64_t n, Bound m, MaybeDType dtype, MaybeDevice device, bool grad, bool) {
        return leaf(eye(n, m.value_or(n), dtype.value_or(default_dtype()), device.value_or(Device{})), grad);
      },
      "n"_a, "m"_a = py::none(), py::kw_only(), "An (n, m) matrix with ones on its diagonal.");
  function(
      module, "_spaced",
      [](double start, double end, int64_t steps, std::optional<double> base, MaybeDType dtype, MaybeDevice device,
         bool grad) {
        return leaf(spaced(start, end, steps, base, dtype.value_or(default_dtype()), device.value_or(Device{})), grad);
      },
      "start"_a, "end"_a, "steps"_a, "base"_a, "dtype"_a, "device"_a, "requires_grad"_a);
}

}  // namespace pydl::python
