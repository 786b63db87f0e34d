// NumPy arrays as the rows that the loops over parallel text read, and back.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>

#include "python/bind.h"
#include "text/sentences.h"

namespace pydl::python {

template <class T>
using Contiguous = py::array_t<T, py::array::c_style>;
// The values and the offsets of a `Block`.
using Rows = std::pair<Contiguous<int32_t>, Contiguous<int64_t>>;

// An array's numbers as items that are each made of a few of them.
template <class Item, class T>
std::span<const Item> items(const Contiguous<T>& array) {
  PYDL_CHECK(Value, array.nbytes() % sizeof(Item) == 0, "an array of ", array.size(), " numbers has the wrong shape");
  return {reinterpret_cast<const Item*>(array.data()), array.nbytes() / sizeof(Item)};
}

template <class Item = int32_t>
text::Ragged<Item> ragged(const Rows& rows) {
  const text::Ragged<Item> view{items<Item>(rows.first), items<int64_t>(rows.second)};
  const bool fits = view.size() >= 0 && view.offsets.front() == 0 && view.offsets.back() == std::ssize(view.values);
  PYDL_CHECK(Value, fits && std::ranges::is_sorted(view.offsets), "the offsets of the rows do not fit their values");
  return view;
}

inline std::span<const int32_t> ids_below(std::span<const int32_t> ids, int64_t words) {
  for (const int32_t id : ids) PYDL_CHECK(Index, id >= 0 && id < words, "no word has the id ", id);
  return ids;
}

// Joins row(0), row(1), ..., whose items are each made of int32 numbers.
template <class Row>
Rows joined(int64_t count, const Row& row) {
  Contiguous<int64_t> offsets(count + 1);
  int64_t* offset = offsets.mutable_data();
  offset[0] = 0;
  for (int64_t i = 0; i < count; ++i) offset[i + 1] = offset[i] + std::ssize(row(i));
  using Item = std::remove_cvref_t<decltype(row(0)[0])>;
  Contiguous<int32_t> values(offset[count] * sizeof(Item) / sizeof(int32_t));
  for (int64_t i = 0; i < count; ++i)
    std::ranges::copy(row(i), reinterpret_cast<Item*>(values.mutable_data()) + offset[i]);
  return {values, offsets};
}

}  // namespace pydl::python
