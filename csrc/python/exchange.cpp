// Sharing memory with other libraries, through NumPy's protocol and DLPack.
#include "ops/launch.h"
#include "python/bind.h"
#include "python/conversion.h"
#include "python/cuda.h"

namespace pydl::python {
namespace {

// The structures of DLPack 1.0.
struct DLTensor {
  void* data;
  int32_t device_type, device_index, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  DLTensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  uint32_t major = 1, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  DLTensor tensor;
};

constexpr int32_t kDLCpu = 1, kDLCuda = 2;
constexpr uint64_t kReadOnly = 1;
constexpr uint8_t kTypeCodes[kDTypes] = {6, 1, 0, 0, 2, 2};

std::pair<int32_t, int32_t> dlpack_device(In x) {
  return x.device().is_cpu() ? std::pair(kDLCpu, 0) : std::pair(kDLCuda, x.device().index);
}

template <class Managed>
py::capsule export_capsule(const Tensor& x) {
  auto* held = new Tensor(x.alias());
  auto* managed = new Managed{};
  const auto [type, index] = dlpack_device(x);
  managed->tensor = {x.data(),
                     type,
                     index,
                     x.dim(),
                     kTypeCodes[static_cast<int>(x.dtype())],
                     static_cast<uint8_t>(8 * item_size(x.dtype())),
                     1,
                     held->impl()->sizes.begin(),
                     held->impl()->strides.begin(),
                     0};
  if constexpr (std::is_same_v<Managed, Versioned>) managed->flags = x.storage().read_only ? kReadOnly : 0;
  managed->context = held;
  managed->deleter = [](Managed* self) {
    if (!Py_IsInitialized()) return;
    const py::gil_scoped_acquire lock;
    delete static_cast<Tensor*>(self->context);
    delete self;
  };
  return py::capsule(managed, Managed::kName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;  // the consumer owns it
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    unused->deleter(unused);
  });
}

template <class Managed>
Tensor import_capsule(py::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    PYDL_CHECK(Value, managed->major == 1, "from_dlpack: expected DLPack version 1, got ", managed->major);
    read_only = managed->flags & kReadOnly;
  }
  const DLTensor& source = managed->tensor;
  int type = 0;
  while (type < kDTypes && (kTypeCodes[type] != source.code || 8 * item_size(DType(type)) != source.bits)) ++type;
  PYDL_CHECK(Type, type < kDTypes && source.lanes == 1, "from_dlpack: pydl has no dtype of ", int{source.bits},
             " bits with DLPack's code ", int{source.code});
  PYDL_CHECK(Value, source.device_type == kDLCpu || source.device_type == kDLCuda,
             "from_dlpack: pydl has no device of DLPack's type ", source.device_type);
  const Device device = source.device_type == kDLCpu ? Device{} : resolve({DeviceType::Cuda, source.device_index});
  const Dims sizes(source.shape, source.shape + source.ndim);
  const Dims strides = source.strides ? Dims(source.strides, source.strides + source.ndim) : contiguous_strides(sizes);
  PYDL_CHECK(Value, std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride >= 0; }),
             "from_dlpack: a tensor cannot share memory with the negative strides ", strides);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  Tensor tensor = Tensor::borrow(static_cast<char*>(source.data) + source.byte_offset, sizes, strides, DType(type),
                                 device, [managed] {
                                   if (managed->deleter) managed->deleter(managed);
                                 });
  tensor.storage().read_only = read_only;
  return tensor;
}

using IntPair = std::pair<int32_t, int32_t>;

// DLPack's numbers for CUDA streams, beside their handles.
constexpr intptr_t kNoWaiting = -1, kDefaultStream = 1;

py::object to_dlpack(In self, std::optional<intptr_t> stream, std::optional<IntPair> max_version,
                     std::optional<IntPair> device, std::optional<bool> copy) {
  if (requires_grad(self)) throw py::buffer_error("cannot export a tensor that requires grad; use tensor.detach()");
  const bool moves = device && *device != dlpack_device(self);
  if (moves && (device->first != kDLCpu || copy == false))
    throw py::buffer_error("cannot export the tensor to that device; move it with .to() first");
  const Tensor x = moves ? to(self, self.dtype(), {}) : copy == true ? clone(self) : self;
  if (!x.device().is_cpu() && stream != kNoWaiting) {
    x.data();  // any rearranging must be queued first
    const intptr_t handle = stream == kDefaultStream ? 0 : stream.value_or(0);
    hand_over(x.device().index, reinterpret_cast<void*>(handle));
  }
  if (max_version && max_version->first >= 1) return export_capsule<Versioned>(x);
  if (x.storage().read_only) throw py::buffer_error("read-only memory can be exported only with DLPack 1.0 or later");
  return export_capsule<Unversioned>(x);
}

// A producer on a GPU is told which stream must wait for it.
py::object request_capsule(const py::object& source) {
  py::dict options("max_version"_a = IntPair(1, 0));
  const auto [type, index] = source.attr("__dlpack_device__")().cast<IntPair>();
  if (type == kDLCuda) {
    const Device device = resolve({DeviceType::Cuda, index});
    const auto handle = reinterpret_cast<intptr_t>(runtime(device.type).context("from_dlpack", device).stream);
    options["stream"] = handle ? handle : kDefaultStream;
  }
  return source.attr("__dlpack__")(**options);
}

Tensor from_dlpack(const py::object& source) {
  const py::object capsule = py::hasattr(source, "__dlpack__") ? request_capsule(source) : source;
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return import_capsule<Versioned>(capsule);
  PYDL_CHECK(Type, PyCapsule_IsValid(capsule.ptr(), Unversioned::kName),
             "from_dlpack: expected an object with __dlpack__ or an unused capsule, got ", type_name(source));
  return import_capsule<Unversioned>(capsule);
}

py::object to_numpy(In self, bool force) {
  PYDL_CHECK(Runtime, force || !requires_grad(self) || !grad_enabled(),
             "numpy: the tensor requires grad; use tensor.detach().numpy()");
  PYDL_CHECK(Type, force || self.device().is_cpu(), "numpy: the tensor is on ", self.device(),
             "; use tensor.cpu().numpy()");
  return share_as_array(to(self.alias(), self.dtype(), {}));
}

}  // namespace

void bind_exchange(py::module_& module) {
  function(module, "from_numpy", [](const py::object& array) { return borrow_array(array); }, "array"_a);
  function(module, "from_dlpack", from_dlpack, "source"_a);
  method("numpy", to_numpy, "self"_a, py::kw_only(), "force"_a = false);
  method(
      "__array__",
      [](In self, const py::object& dtype, const py::object& copy) {
        const py::object array = to_numpy(self, false);
        return dtype.is_none() && copy.is_none()
                   ? array
                   : py::module_::import("numpy").attr("array")(array, "dtype"_a = dtype, "copy"_a = copy);
      },
      "self"_a, "dtype"_a = py::none(), "copy"_a = py::none());
  module.attr("Tensor").attr("__array_priority__") = 1000;  // so that array + tensor is a tensor
  method("__dlpack__", to_dlpack, "self"_a, py::kw_only(), "stream"_a = py::none(), "max_version"_a = py::none(),
         "dl_device"_a = py::none(), "copy"_a = py::none());
  method("__dlpack_device__", dlpack_device, "self"_a);
}

}  // namespace pydl::python
