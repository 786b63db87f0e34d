// The extension module pydl._C.
#include <thread>

#include "core/thread_pool.h"
#include "cpu/dispatch.h"
#include "python/bind.h"
#include "python/cuda.h"
#include "python/keywords.h"
#include "python/unconstructed.h"

namespace pydl::python {

void bind_align(py::module_& module);
void bind_arrangements(py::module_& module);
void bind_attention(py::module_& module);
void bind_autograd(py::module_& module);
void bind_calls(py::module_& module);
void bind_composed_products(py::module_& module);
void bind_creation(py::module_& module);
void bind_crf(py::module_& module);
void bind_elementwise(py::module_& module);
void bind_exchange(py::module_& module);
void bind_images(py::module_& module);
void bind_indexing(py::module_& module);
void bind_ngram(py::module_& module);
void bind_nn(py::module_& module);
void bind_optimizer(py::module_& module);
void bind_phrases(py::module_& module);
void bind_recurrent(py::module_& module);
void bind_reductions(py::module_& module);
void bind_sampling(py::module_& module);
void bind_settings(py::module_& module);
void bind_statistics(py::module_& module);
void bind_tensor(py::module_& module);
void bind_text(py::module_& module);
void bind_types(py::module_& module);
void bind_vectors(py::module_& module);
void bind_views(py::module_& module);
void bind_word2vec(py::module_& module);

namespace {

py::handle error_types[static_cast<int>(ErrorKind::NotImplemented) + 1];

void bind_errors(py::module_& module) {
  const auto define = [&](ErrorKind kind, const char* name, PyObject* base) {
    const py::tuple bases = py::make_tuple(py::handle(base), py::handle(PyExc_RuntimeError));
    const py::handle type = PyErr_NewException((std::string("pydl._C.") + name).c_str(), bases.ptr(), nullptr);
    add_public(module, name, error_types[static_cast<int>(kind)] = type);
  };
  define(ErrorKind::Value, "InvalidValueError", PyExc_ValueError);
  define(ErrorKind::Type, "InvalidTypeError", PyExc_TypeError);
  define(ErrorKind::Index, "InvalidIndexError", PyExc_IndexError);
  define(ErrorKind::Memory, "OutOfMemoryError", PyExc_MemoryError);
  error_types[static_cast<int>(ErrorKind::Runtime)] = PyExc_RuntimeError;
  error_types[static_cast<int>(ErrorKind::NotImplemented)] = PyExc_NotImplementedError;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      py::set_error(error_types[static_cast<int>(error.kind)], error.what());
    }
  });
}

// At exit, Python ends a daemon thread that asks for the lock by unwinding its stack, which would abort the
// process. Such a thread sleeps here instead.
void relock(void* state) {
  struct Guard {
    ~Guard() {
      while (!locked) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool locked = false;
  } guard;
  PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  guard.locked = true;
}

py::handle tensor_class() { return reinterpret_cast<PyObject*>(tensor_type); }

}  // namespace

void add_method(const char* name, const py::cpp_function& function) {
  speed_up_keywords(function);
  tensor_class().attr(name) = py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
}

void add_public(py::module_& module, const char* name, const py::handle& object) {
  speed_up_keywords(object);
  module.attr(name) = object;
  if (name[0] != '_') module.attr("__all__").attr("append")(name);
}

void property(const char* name, const py::cpp_function& get, const py::object& set) {
  tensor_class().attr(name) = py::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(get, set, py::none(), "");
}

}  // namespace pydl::python

PYBIND11_MODULE(_C, module) {
  using namespace pydl::python;
  module.doc() = "The tensors, autograd and kernels of pydl.";
  module.attr("__all__") = py::list();
  pydl::cpu::install();
  pydl::set_interpreter_hooks({
      .unlock = []() -> void* { return PyEval_SaveThread(); },
      .relock = relock,
      .check_signals =
          [] {
            if (PyErr_CheckSignals()) throw py::error_already_set();
          },
  });
  bind_errors(module);
  bind_calls(module);
  create_tensor_type(module);
  add_public(module, "Tensor", module.attr("Tensor"));
  for (const auto bind : {bind_types,     bind_settings,     bind_autograd,   bind_tensor,     bind_creation,
                          bind_exchange,  bind_elementwise,  bind_reductions, bind_statistics, bind_composed_products,
                          bind_views,     bind_arrangements, bind_indexing,   bind_nn,         bind_images,
                          bind_optimizer, bind_attention,    bind_crf,        bind_sampling,   bind_recurrent,
                          bind_text,      bind_ngram,        bind_word2vec,   bind_vectors,    bind_align,
                          bind_phrases,   bind_cuda})
    bind(module);
  refuse_unconstructed(module);
}
