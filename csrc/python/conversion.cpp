#include "python/conversion.h"

#include <pybind11/numpy.h>

#include "kernels/elementwise_formulas.h"
#include "ops/layout.h"

namespace pydl::python {
namespace {

py::handle numpy() {
  static const py::handle module = py::module_::import("numpy").release();
  return module;
}

py::dtype array_dtype(DType dtype) {
  return with_type(dtype, []<class T>(T) { return py::dtype::of<T>(); });
}

DType widened_dtype(const py::dtype& type) {
  const int64_t size = type.itemsize();
  if (type.kind() == 'b') return DType::Bool;
  if (type.kind() == 'f' && size <= 8) return size == 8 ? DType::Float64 : DType::Float32;
  if (type.kind() == 'i') return size == 8 ? DType::Int64 : DType::Int32;
  PYDL_CHECK(Type, type.kind() == 'u', "a tensor cannot hold NumPy's ", std::string(py::str(type)),
             " values; convert them to numbers first");
  return size == 1 ? DType::UInt8 : size == 2 ? DType::Int32 : DType::Int64;
}

// NumPy takes any byte but 0 for true, and Pillow's bitmaps hold 255. The kernels need 0 or 1.
bool has_loose_bools(const py::array& array) {
  return array.dtype().kind() == 'b' && array.size() && py::int_(array.attr("view")("u1").attr("max")()) > py::int_(1);
}

bool is_sequence(py::handle object) {
  PyObject* pointer = object.ptr();
  if (PyList_Check(pointer) || PyTuple_Check(pointer)) return true;
  return PySequence_Check(pointer) && !PyUnicode_Check(pointer) && !PyBytes_Check(pointer);
}

bool is_plain_number(py::handle object) { return PyFloat_CheckExact(object.ptr()) || PyLong_Check(object.ptr()); }

// A tensor over the memory of an array of `dtype`, unless its strides are negative or it is not aligned.
Tensor over_memory(const py::array& array, DType dtype) {
  const int64_t size = item_size(dtype);
  Dims sizes, strides;
  bool regular = reinterpret_cast<uintptr_t>(array.data()) % size == 0;
  for (py::ssize_t d = 0; d < array.ndim(); ++d) {
    const bool matters = array.shape(d) > 1 && array.size() > 0;
    regular &= !matters || (array.strides(d) >= 0 && array.strides(d) % size == 0);
    sizes.push_back(array.shape(d));
    strides.push_back(std::abs(array.strides(d)) / size);
  }
  return regular ? Tensor::borrow(const_cast<void*>(array.data()), sizes, strides, dtype, {}, [array] {}) : Tensor();
}

// Reads nested sequences, checking that they are regular, into runs of numbers and whole blocks.
class NestedData {
 public:
  explicit NestedData(py::handle data) { read(data, 0); }

  Tensor build(std::optional<DType> wanted) const {
    const DType dtype = wanted.value_or(dtype_.value_or(default_dtype()));
    Tensor out = Tensor::empty(sizes_, dtype);
    with_type(dtype, [&]<class T>(T) {
      T* values = out.data<T>();
      for (const auto& [position, number] : numbers_) {
        if constexpr (!std::is_floating_point_v<T>) check_fits("tensor", number, dtype);
        values[position] = is_floating(number.type) ? formula::convert<T>(number.real) : number.template as<T>();
      }
    });
    for (const auto& [position, block] : blocks_)
      copy_values(out.alias(block.sizes(), contiguous_strides(block.sizes()), position), block);
    return out;
  }

 private:
  void expect_size(int depth, int64_t size) {
    if (!complete_ && depth == sizes_.size()) sizes_.push_back(size);
    PYDL_CHECK(Value, depth < sizes_.size(), "tensor: found a sequence at dim ", depth, " where others have a number");
    PYDL_CHECK(Value, sizes_[depth] == size, "tensor: expected a sequence of length ", sizes_[depth], " at dim ", depth,
               ", got one of ", size);
  }

  void expect_leaf(int depth, DType dtype) {
    PYDL_CHECK(Value, depth == sizes_.size(), "tensor: found a number at dim ", depth, " where others have a sequence");
    complete_ = true;
    dtype_ = promote(dtype_.value_or(dtype), dtype);
  }

  void read(py::handle data, int depth) {
    if (Scalar number; is_plain_number(data) && load(data, number)) {
      expect_leaf(depth, is_floating(number.type) ? default_dtype() : number.type);
      numbers_.emplace_back(position_++, number);
    } else if (is_array_scalar(data) && load(data, number)) {
      expect_leaf(depth, widened_dtype(data.attr("dtype")));
      numbers_.emplace_back(position_++, number);
    } else if (!PyList_Check(data.ptr()) && !PyTuple_Check(data.ptr()) && py::hasattr(data, "__array__")) {
      const Tensor block = is_tensor(data) ? unwrap(data) : copy_array(data, {});
      for (const int64_t size : block.sizes()) expect_size(depth++, size);
      expect_leaf(depth, block.dtype());
      blocks_.emplace_back(position_, block.alias());
      position_ += block.numel();
    } else {
      PYDL_CHECK(Type, is_sequence(data), "tensor: expected numbers, got ", type_name(data));
      const py::tuple entries(py::reinterpret_borrow<py::object>(data));
      expect_size(depth, static_cast<int64_t>(entries.size()));
      for (const py::handle entry : entries) read(entry, depth + 1);
    }
  }

  Dims sizes_;
  bool complete_ = false;  // a leaf has been seen, so `sizes_` has all its axes
  std::optional<DType> dtype_;
  int64_t position_ = 0;
  std::vector<std::pair<int64_t, Scalar>> numbers_;
  std::vector<std::pair<int64_t, Tensor>> blocks_;
};

template <class T>
py::object nested_list(const Tensor& values, const T* first, int axis) {
  if (axis == values.dim()) return py::cast(*first);
  const int64_t size = values.size(axis), stride = values.stride(axis);
  py::list list(size);
  for (int64_t i = 0; i < size; ++i) {
    const T* at = first + i * stride;
    py::object entry = axis + 1 == values.dim() ? py::cast(*at) : nested_list(values, at, axis + 1);
    PyList_SET_ITEM(list.ptr(), i, entry.release().ptr());
  }
  return list;
}

}  // namespace

bool is_array(py::handle object) { return py::isinstance<py::array>(object); }

bool is_array_scalar(py::handle object) {
  static const py::handle generic = py::object(numpy().attr("generic")).release();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(generic.ptr()));
}

Tensor borrow_array(py::handle object) {
  PYDL_CHECK(Type, is_array(object), "from_numpy: expected a NumPy array, got ", type_name(object));
  const auto array = py::reinterpret_borrow<py::array>(object);
  const DType dtype = widened_dtype(array.dtype());
  PYDL_CHECK(Type, array.dtype().equal(array_dtype(dtype)), "from_numpy: a tensor cannot share memory of type ",
             std::string(py::str(array.dtype())), "; pydl.tensor(array) converts it");
  PYDL_CHECK(
      Value, !has_loose_bools(array),
      "from_numpy: a tensor cannot share bools stored as bytes other than 0 and 1; pydl.tensor(array) converts them");
  Tensor tensor = over_memory(array, dtype);
  PYDL_CHECK(
      Value, tensor,
      "from_numpy: a tensor cannot share an array with negative or unaligned strides; pydl.tensor(array) copies it");
  tensor.storage().read_only = !array.writeable();
  return tensor;
}

py::object share_as_array(const Tensor& tensor) {
  std::vector<py::ssize_t> sizes(tensor.sizes().begin(), tensor.sizes().end()), strides;
  for (const int64_t stride : tensor.strides()) strides.push_back(stride * item_size(tensor.dtype()));
  const py::capsule owner(new Tensor(tensor.alias()), [](void* held) { delete static_cast<Tensor*>(held); });
  py::array array(array_dtype(tensor.dtype()), sizes, strides, tensor.data(), owner);
  if (tensor.storage().read_only) array.attr("flags").attr("writeable") = false;
  return array;
}

Tensor copy_array(py::handle object, std::optional<DType> dtype) {
  static const py::handle as_array = py::object(numpy().attr("asarray")).release();
  const py::array array = as_array(object);
  const DType own = widened_dtype(array.dtype());
  if (array.dtype().kind() == 'u' && array.itemsize() == 8 && array.size() && !is_floating(dtype.value_or(own)))
    PYDL_CHECK(Value, array.attr("max")() <= py::int_(INT64_MAX), "tensor: a uint64 value does not fit in int64");
  Dims sizes;
  for (py::ssize_t d = 0; d < array.ndim(); ++d) sizes.push_back(array.shape(d));
  Tensor out = Tensor::empty(sizes, dtype.value_or(own));
  // NumPy copies on one thread, and is slow to call.
  const bool native = own != DType::Bool && array.dtype().equal(array_dtype(own));
  if (const Tensor values = native ? over_memory(array, own) : Tensor()) return copy_values(out, values), out;
  numpy().attr("copyto")(share_as_array(out),
                         has_loose_bools(array) ? array.attr("view")("u1").attr("astype")("?") : py::object(array),
                         "unsafe");
  return out;
}

Tensor copy_data(py::handle data, std::optional<DType> dtype) {
  return is_array(data) ? copy_array(data, dtype) : NestedData(data).build(dtype);
}

py::object to_list(const Tensor& tensor) {
  const Tensor values = to(tensor.alias(), tensor.dtype(), {});
  return with_type(values.dtype(), [&]<class T>(T) { return nested_list(values, values.data<T>(), 0); });
}

}  // namespace pydl::python
