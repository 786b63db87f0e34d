// The ARPA text format of back-off n-gram models. Numbers are read and written the same in every locale.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/ngram.h"
#include "text/word_table.h"

namespace pydl::text {

// How the format spells the logarithm of zero.
inline constexpr float kArpaLogOfZero = -99;

// Hands the file to `write` piece by piece. No word is empty or holds a space, a tab or a line break.
void write_arpa(const NGramModel& model, const WordTable& words, const std::function<void(std::string_view)>& write);

struct ArpaFile {
  NGramModel model;
  WordTable words;
  bool lists_unknown = false;
};

// `read` gives some more whole lines, which last until its next call, or nothing at the end. Errors name the line.
ArpaFile read_arpa(const std::function<std::string_view()>& read);

}  // namespace pydl::text
