// The rows of word2vec and GloVe files. Words stay bytes, and point into the data that was parsed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cpu/generic/nearest.h"

namespace pydl::text {

struct VectorRows {
  std::vector<std::string_view> words;
  std::vector<float> values;  // [words, dim]
  int64_t used = 0;           // bytes of the data
};

// Up to `most` rows, each a word and `dim` numbers on one line, between spaces or tabs. Blank lines are passed over.
// A bad row raises a Value error with its number, counting from `first_line`.
VectorRows parse_text_rows(std::string_view data, int64_t dim, int64_t most, int64_t first_line);

// Up to `most` rows, each a word, a space, `dim` floats and perhaps a newline. It stops before an incomplete one.
VectorRows parse_binary_rows(std::string_view data, int64_t dim, int64_t most);

// Each row as " 0.5 -1.0\n", with the fewest digits that give the same floats again.
std::vector<std::string> format_rows(const cpu::VectorTable& table);

}  // namespace pydl::text
