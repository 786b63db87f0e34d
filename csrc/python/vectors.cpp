// Searching word vectors, their files, and co-occurrence counts. Bulk data comes and goes as NumPy arrays.
#include <pybind11/numpy.h>

#include "python/bind.h"
#include "text/cooccurrence.h"
#include "text/vectors_files.h"

namespace pydl::python {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;
template <class... Items>
using Tuple = py::typing::Tuple<Items...>;

template <class T>
std::span<const T> span_of(const Array<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

cpu::VectorTable table_of(const Array<float>& vectors) {
  PYDL_CHECK(Value, vectors.ndim() == 2, "the vectors must be a matrix");
  return {vectors.data(), vectors.shape(0), vectors.shape(1)};
}

Tuple<Array<uint8_t>, Array<float>> sketch(const Array<float>& vectors) {
  const cpu::VectorTable table = table_of(vectors);
  Array<uint8_t> codes({table.rows, cpu::sketch_width(table.dim)});
  Array<float> scales({table.rows, int64_t{2}});
  cpu::sketch_rows(table, codes.mutable_data(), reinterpret_cast<cpu::RowScale*>(scales.mutable_data()));
  return py::make_tuple(codes, scales);
}

std::vector<std::pair<int64_t, float>> nearest(const Array<float>& vectors, const Array<uint8_t>& codes,
                                               const Array<float>& scales, const Array<double>& query, int64_t count) {
  const cpu::VectorTable table = table_of(vectors);
  PYDL_CHECK(Value,
             query.size() == table.dim && codes.size() >= table.rows * cpu::sketch_width(table.dim) &&
                 scales.size() >= 2 * table.rows,
             "the query and the sketch must fit the vectors");
  const auto* rows = reinterpret_cast<const cpu::RowScale*>(scales.data());
  std::vector<std::pair<int64_t, float>> found;
  for (const auto [row, cosine] : cpu::nearest_rows(table, codes.data(), rows, query.data(), count))
    found.emplace_back(row, cosine);
  return found;
}

// The words, each followed by a byte that none of them has, then the values and how many bytes were parsed.
Tuple<py::bytes, py::bytes, int> parse(const py::bytes& data, int64_t dim, int64_t most, bool binary,
                                       int64_t first_line) {
  PYDL_CHECK(Value, dim > 0, "a vector needs at least one value");
  const text::VectorRows rows =
      binary ? text::parse_binary_rows(data, dim, most) : text::parse_text_rows(data, dim, most, first_line);
  std::string words;
  for (const std::string_view word : rows.words) words.append(word) += binary ? ' ' : '\n';
  const py::bytes values(reinterpret_cast<const char*>(rows.values.data()), rows.values.size() * sizeof(float));
  return py::make_tuple(py::bytes(words), values, rows.used);
}

py::typing::List<py::bytes> format(const Array<float>& vectors) {
  py::list lines;
  for (const std::string& line : text::format_rows(table_of(vectors))) lines.append(py::bytes(line));
  return lines;
}

template <class Column>
using Sparse = Tuple<Array<int64_t>, Array<Column>, Array<float>>;

text::SparseCounts counts_of(const Array<int64_t>& offsets, const Array<int32_t>& columns, const Array<float>& values) {
  const text::SparseCounts counts{span_of(offsets), span_of(columns), span_of(values)};
  counts.check();
  return counts;
}

template <class Column, class Matrix>
Sparse<Column> filled(const Matrix& matrix) {
  const std::vector<int64_t>& offsets = matrix.offsets();
  Array<Column> columns(offsets.back());
  Array<float> values(offsets.back());
  matrix.fill(columns.mutable_data(), values.mutable_data());
  return py::make_tuple(Array<int64_t>(offsets.size(), offsets.data()), columns, values);
}

Sparse<int32_t> add_pairs(const Array<int64_t>& offsets, const Array<int32_t>& columns, const Array<float>& values,
                          const Array<int32_t>& ids, int64_t counted, int64_t window) {
  return filled<int32_t>(text::AddedPairs(counts_of(offsets, columns, values), span_of(ids), counted, window));
}

Sparse<int64_t> positive_logs(const Array<int64_t>& offsets, const Array<int32_t>& columns, const Array<float>& values,
                              const Array<double>& row_factors, const Array<double>& column_factors) {
  const text::SparseCounts counts = counts_of(offsets, columns, values);
  PYDL_CHECK(Value, row_factors.size() == counts.rows() && column_factors.size() == counts.rows(),
             "each word needs one factor");
  return filled<int64_t>(text::PositiveLogs(counts, row_factors.data(), column_factors.data()));
}

}  // namespace

void bind_vectors(py::module_& module) {
  function(module, "_sketch_vectors", sketch, "vectors"_a);
  function(module, "_nearest_vectors", nearest, "vectors"_a, "codes"_a, "scales"_a, "query"_a, "count"_a);
  function(module, "_parse_vectors", parse, "data"_a, "dim"_a, "most"_a, "binary"_a, "first_line"_a = 1);
  function(module, "_format_vectors", format, "vectors"_a);
  function(module, "_add_pairs", add_pairs, "offsets"_a, "columns"_a, "values"_a, "ids"_a, "counted"_a, "window"_a);
  function(module, "_positive_logs", positive_logs, "offsets"_a, "columns"_a, "values"_a, "row_factors"_a,
           "column_factors"_a);
}

}  // namespace pydl::python
