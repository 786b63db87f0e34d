#include "python/keywords.h"

#include <algorithm>
#include <bit>
#include <string_view>

namespace pydl::python {
namespace {

using pybind11::detail::function_record;
using Dispatcher = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

constexpr size_t kMostParameters = 16;

Dispatcher dispatch;  // pybind11 has one for all its functions

// Fills `all` with a value for each parameter. Fails for a keyword-only one, and wherever pybind11 has an error to
// raise.
bool arrange(const function_record& record, PyObject* const* args, size_t count, PyObject* keywords, PyObject** all) {
  const size_t total = record.nargs_pos;
  if (count > total) return false;
  std::fill(std::copy_n(args, count, all), all + total, nullptr);
  for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keywords); ++k) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, k);
    if (!PyUnicode_IS_ASCII(keyword)) return false;
    const std::string_view name(static_cast<const char*>(PyUnicode_DATA(keyword)), PyUnicode_GET_LENGTH(keyword));
    size_t i = std::max<size_t>(count, record.nargs_pos_only);
    while (i < total && (!record.args[i].name || name != record.args[i].name)) ++i;
    if (i >= total) return false;
    all[i] = args[count + k];
  }
  for (size_t i = count; i < total; ++i)
    if (!all[i] && !(all[i] = record.args[i].value.ptr())) return false;
  return true;
}

PyObject* call(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  if (keywords) {
    const function_record& record = *pybind11::detail::function_record_ptr_from_PyObject(self);
    PyObject* all[kMostParameters];
    if (!record.next && arrange(record, args, count, keywords, all))
      return dispatch(self, all, record.nargs_pos, nullptr);
  }
  return dispatch(self, args, count, keywords);
}

}  // namespace

void speed_up_keywords(pybind11::handle object) {
  if (!PyCFunction_Check(object.ptr()) || PyCFunction_GET_FLAGS(object.ptr()) != (METH_FASTCALL | METH_KEYWORDS))
    return;
  PyObject* self = PyCFunction_GET_SELF(object.ptr());
  const function_record* record = self ? pybind11::detail::function_record_ptr_from_PyObject(self) : nullptr;
  if (!record || record->nargs_pos > std::min(record->args.size(), kMostParameters)) return;
  PyCFunction& entry = reinterpret_cast<PyCFunctionObject*>(object.ptr())->m_ml->ml_meth;
  if (entry == std::bit_cast<PyCFunction>(&call)) return;
  dispatch = std::bit_cast<Dispatcher>(entry);
  entry = std::bit_cast<PyCFunction>(&call);
}

}  // namespace pydl::python
