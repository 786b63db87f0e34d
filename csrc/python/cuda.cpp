// pydl._C.cuda, which pydl.cuda wraps. PYDL_CUDA_VERSION is defined where the GPU half is built; without it, only
// what answers "is there a GPU?" exists.
#include "python/cuda.h"

#include "core/stand_ins.h"

#ifdef PYDL_CUDA_VERSION
#include "cuda/backend.h"
#include "cuda/runtime/runtime.h"
#endif

namespace pydl::python {
namespace {

int resolve_index(Device device) {
  PYDL_CHECK(Value, !device.is_cpu(), "expected a cuda device, got ", device);
  return resolve(device).index;
}

#ifdef PYDL_CUDA_VERSION

using cuda::Event;
using cuda::Graph;
using cuda::Stream;
using Unlocked = py::call_guard<py::gil_scoped_release>;

void bind_devices(py::module_& module) {
  module.def("set_device", cuda::set_device, "index"_a);
  module.def("synchronize", py::overload_cast<int>(cuda::synchronize), "index"_a, Unlocked());
  module.def(
      "properties",
      [](int index) {
        const cuda::Properties& card = cuda::properties(index);
        return std::tuple(std::string(card.name), card.architecture, card.memory_bytes, card.multiprocessors);
      },
      "index"_a);
}

void bind_streams(py::module_& module) {
  py::class_<Stream>(module, "Stream")
      .def_readonly("device", &Stream::device)
      .def_property_readonly("handle", [](Stream self) { return reinterpret_cast<uintptr_t>(self.handle); })
      .def("is_idle", cuda::is_idle)
      .def("wait", cuda::wait_stream, "other"_a)
      .def("synchronize", py::overload_cast<Stream>(cuda::synchronize), Unlocked());
  module.def("new_stream", cuda::new_stream, "index"_a);
  module.def("current_stream", cuda::current_stream, "index"_a);
  module.def("default_stream", [](int index) { return Stream{index, nullptr}; }, "index"_a);
  module.def("set_stream", cuda::set_stream, "stream"_a);

  py::class_<Event>(module, "Event")
      .def(py::init<bool>(), "timing"_a)
      .def("record", &Event::record, "stream"_a)
      .def("block", &Event::block, "stream"_a)
      .def("passed", &Event::passed)
      .def("synchronize", &Event::synchronize, Unlocked())
      .def("milliseconds_until", &Event::milliseconds_until, "end"_a);
}

void record_stream(In tensor, Stream stream) {
  PYDL_CHECK(Value, (tensor.device() == Device{DeviceType::Cuda, stream.device}), "record_stream: the tensor is on ",
             tensor.device(), " but the stream on cuda:", stream.device);
  const Storage& storage = tensor.storage();
  if (storage.row_ids) tensor.data();  // a sparse gradient gets its memory now
  cuda::record_stream(storage.stand_in ? storage.stand_in.storage().data : storage.data, stream);
}

Tensor pinned_bytes(int64_t count) {
  void* data = cuda::allocate_pinned(count);
  return Tensor::borrow(data, {count}, {1}, DType::UInt8, {}, [data] { cuda::release_pinned(data); });
}

void bind_memory(py::module_& module) {
  using Figures = cuda::MemoryFigures;
  py::class_<Figures>(module, "MemoryFigures")
      .def_readonly("allocated", &Figures::allocated)
      .def_readonly("reserved", &Figures::reserved)
      .def_readonly("peak_allocated", &Figures::peak_allocated)
      .def_readonly("peak_reserved", &Figures::peak_reserved);
  module.def("memory_figures", cuda::memory_figures, "index"_a);
  module.def("reset_peak_memory", cuda::reset_peak_memory, "index"_a);
  module.def("free_memory", cuda::free_memory, "index"_a);
  module.def("empty_cache", cuda::empty_cache);
  module.def("pinned_bytes", pinned_bytes, "count"_a);
  module.def("record_stream", record_stream, "tensor"_a, "stream"_a);
}

void bind_graphs(py::module_& module) {
  py::class_<Graph>(module, "Graph")
      .def(py::init<>())
      .def("begin", &Graph::begin, "pool"_a)
      .def("end", &Graph::end)
      .def("replay", &Graph::replay)
      .def("reset", &Graph::reset)
      .def("pool", &Graph::pool);
  module.def("new_pool", cuda::new_pool);
  module.def("capturing", cuda::capturing);
  module.def("rearrange_all", [](int index) { rearrange_all({DeviceType::Cuda, index}); }, "index"_a);
}

#endif

}  // namespace

void hand_over([[maybe_unused]] int device, [[maybe_unused]] void* stream) {
#ifdef PYDL_CUDA_VERSION
  cuda::wait_stream({device, stream}, cuda::current_stream(device));
#endif
}

void bind_cuda(py::module_& parent) {
  py::module_ module = parent.def_submodule("cuda", "The GPU runtime. Use it through pydl.cuda.");
  module.def("resolve", resolve_index, "device"_a);
#ifdef PYDL_CUDA_VERSION
  cuda::install();
  module.attr("version") = PYDL_CUDA_VERSION;
  module.def("device_count", cuda::device_count);
  for (const auto bind : {bind_devices, bind_streams, bind_memory, bind_graphs}) bind(module);
#else
  module.attr("version") = "";
  module.def("device_count", [] { return 0; });
#endif
}

}  // namespace pydl::python
