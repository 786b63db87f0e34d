#include "text/vectors_files.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>

#include "core/error.h"
#include "core/thread_pool.h"

namespace pydl::text {
namespace {

using std::string_view;

constexpr int64_t kLongestNumber = 16;  // " -1.17549435e-38"

bool is_gap(char c) { return c == ' ' || c == '\t'; }

string_view without_end_gap(string_view text) {
  while (!text.empty() && is_gap(text.back())) text.remove_suffix(1);
  return text;
}

// Removes the last field from `text`, and returns it.
string_view take_last(string_view& text) {
  const string_view whole = text = without_end_gap(text);
  while (!text.empty() && !is_gap(text.back())) text.remove_suffix(1);
  return whole.substr(text.size());
}

std::optional<float> number(string_view field) {
  if (field.starts_with('+') && !field.starts_with("+-")) field.remove_prefix(1);
  double value;  // so that what is too small for a float becomes zero, as it does in NumPy
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc() || end != field.data() + field.size()) return {};
  return static_cast<float>(value);
}

bool is_whole(string_view text) { return text.find_first_not_of("0123456789+- \t") == string_view::npos; }

enum class Flaw { None, TooFew, TooMany, NotANumber };

struct Row {
  string_view text;  // the line; once parsed, the word or the field at fault
  int64_t line;
  Flaw flaw = Flaw::None;
  int64_t found = 0;
};

// From the end, because a word may have spaces in it.
void parse_row(Row& row, int64_t dim, float* values) {
  const string_view line = row.text;
  string_view rest = line;
  for (; row.found < dim; ++row.found) {
    row.text = take_last(rest);
    if (rest.empty()) return void(row.flaw = Flaw::TooFew);
    const std::optional<float> value = number(row.text);
    if (!value || !std::isfinite(*value)) return void(row.flaw = Flaw::NotANumber);
    if (values) values[dim - 1 - row.found] = *value;
  }
  string_view word = without_end_gap(rest);
  if (word.empty()) return void(row.text = rest.substr(1));  // the word is itself white space
  word.remove_prefix(word.find_first_not_of(" \t"));
  row.text = word;
  // "route 66" before fractions is a word. A number that looks like those after it is a value too many.
  const string_view last = take_last(word);
  if (word.empty() || last.find_first_of("0123456789") == string_view::npos || !number(last)) return;
  if (!is_whole(last) || is_whole(line.substr(rest.size()))) row.flaw = Flaw::TooMany;
}

// The start of a field, with all but printable ASCII escaped so that a message is valid text.
std::string quoted(string_view field) {
  constexpr size_t kShown = 24;
  std::string text = "'";
  for (const unsigned char c : field.substr(0, kShown))
    if (c >= ' ' && c <= '~')
      text += c;
    else
      text += {'\\', 'x', "0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
  return text + (field.size() > kShown ? "...'" : "'");
}

void check_row(const Row& row, int64_t dim) {
  PYDL_CHECK(Value, row.flaw != Flaw::TooFew, "line ", row.line, " should have a word and ", dim,
             " values, with spaces between them, but has ", row.found, " after ", quoted(row.text));
  PYDL_CHECK(Value, row.flaw != Flaw::TooMany, "line ", row.line, " has more than a word and ", dim, " values");
  PYDL_CHECK(Value, row.flaw != Flaw::NotANumber, "line ", row.line, " should end in ", dim, " values, but ",
             quoted(row.text), " is not a finite number",
             row.text.find(',') == string_view::npos ? "" : "; values need decimal points, and spaces between them");
}

}  // namespace

VectorRows parse_text_rows(string_view data, int64_t dim, int64_t most, int64_t first_line) {
  VectorRows parsed;
  std::vector<Row> rows;
  for (int64_t line = first_line; parsed.used < std::ssize(data) && std::ssize(rows) < most; ++line) {
    const size_t end = std::min(data.find('\n', parsed.used), data.size());
    const string_view whole = data.substr(parsed.used, end - parsed.used);
    const string_view text = whole.substr(0, whole.find_last_not_of(" \t\r") + 1);
    parsed.used = std::min(end + 1, data.size());
    if (!text.empty()) rows.push_back({text, line});
  }
  // A value takes two bytes at least. If there are fewer, some row is short: find it, and allocate nothing.
  const bool fits = rows.empty() || dim <= parsed.used / 2 / std::ssize(rows);
  if (fits) parsed.values.resize(rows.size() * dim);
  parallel_for(std::ssize(rows), 2.0 * parsed.used, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) parse_row(rows[i], dim, fits ? &parsed.values[i * dim] : nullptr);
  });
  for (const Row& row : rows) check_row(row, dim), parsed.words.push_back(row.text);
  return parsed;
}

VectorRows parse_binary_rows(string_view data, int64_t dim, int64_t most) {
  VectorRows parsed;
  parsed.values.reserve(data.size() / sizeof(float));
  while (std::ssize(parsed.words) < most) {
    const size_t start = data.find_first_not_of('\n', parsed.used), space = data.find(' ', start);
    if (space == string_view::npos || static_cast<int64_t>((data.size() - space - 1) / sizeof(float)) < dim) break;
    parsed.words.push_back(data.substr(start, space - start));
    parsed.values.resize(parsed.values.size() + dim);
    std::memcpy(&*(parsed.values.end() - dim), &data[space + 1], dim * sizeof(float));
    parsed.used = space + 1 + dim * sizeof(float);
  }
  return parsed;
}

std::vector<std::string> format_rows(const cpu::VectorTable& table) {
  std::vector<std::string> lines(table.rows, std::string(table.dim * (kLongestNumber + 2) + 1, ' '));
  parallel_for(table.rows, 40.0 * table.rows * table.dim, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      char* at = lines[row].data();
      for (int64_t i = 0; i < table.dim; ++i) {
        char* const start = at + 1;
        at = std::to_chars(start, at + kLongestNumber, table.values[row * table.dim + i]).ptr;
        // Without a point, the row "7 3" would pass for a header.
        if (is_whole({start, at})) at = std::copy_n(".0", 2, at);
      }
      *at = '\n';
      lines[row].resize(at + 1 - lines[row].data());
    }
  });
  return lines;
}

}  // namespace pydl::text
