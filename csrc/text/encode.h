// From pieces of packed text (see tokens.h) to ids, with a piece for each thread at a time.
// No result depends on the number of threads.
#pragma once

#include <optional>
#include <vector>

#include "text/tokens.h"
#include "text/word_table.h"

namespace pydl::text {

using Pieces = std::vector<std::string_view>;

// The ids of one piece, and for each sentence that ends in it, the number of ids up to there.
struct Encoded {
  std::vector<int32_t> ids;
  std::vector<int64_t> ends;
};

// An id for each word. Words that `table` lacks become `unknown` or are left out. `end` follows each sentence.
std::vector<Encoded> encode_words(const Pieces& pieces, Alphabet& alphabet, const WordTable& table,
                                  std::optional<int32_t> unknown, std::optional<int32_t> end);

// `encode_words` for one sentence that lacks its kSentenceEnd, on this thread.
std::vector<int32_t> encode_sentence(std::string_view sentence, Alphabet& alphabet, const WordTable& table,
                                     int32_t unknown, int32_t end);

// As `encode_words`, but new words join `table` as they appear, and all are counted. `end` is negative.
std::vector<Encoded> count_words(const Pieces& pieces, Alphabet& alphabet, WordTable& table,
                                 std::optional<int32_t> end);

struct NGrams {
  int words;              // runs of 2 to this many words; the start and the end of a sentence count as words
  int shortest, longest;  // runs of so many characters of "<word>"; none if `longest` is 0
  int32_t buckets;
};

// Each n-gram as its hash below `buckets`. A word is `buckets` plus its id in `table`, and is left out if it has
// none; without a table, words are hashed as well. No sentence may span two pieces.
std::vector<Encoded> encode_ngrams(const Pieces& pieces, Alphabet& alphabet, const WordTable* table, NGrams ngrams,
                                   std::optional<int32_t> end);

}  // namespace pydl::text
