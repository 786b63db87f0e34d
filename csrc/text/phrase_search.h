// Translation by stack search over phrase pairs. A translation's score is a weighted sum of its features.
#pragma once

#include "text/phrase_table.h"

namespace pydl::text {

// The places in `Features`, after the sums of the `PhraseScores`.
enum Feature {
  kLanguage = kPhraseScores,  // the natural logarithm of the language model's probability
  kDistortion,                // source words jumped over
  kWords,
  kPhrases,
  kRarity,  // the sum of 1 / count over the phrase pairs
  kCopies,  // words passed through
  kFeatures
};
using Features = std::array<float, kFeatures>;

inline float dot(const Features& a, const Features& b) {
  static_assert(kFeatures % 4 == 0);
  float parts[4] = {};
  for (int k = 0; k < kFeatures; k += 4)
    for (int lane = 0; lane < 4; ++lane) parts[lane] += a[k + lane] * b[k + lane];
  return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

struct Translation {
  std::vector<int32_t> words;
  Features features = {};
};

// Sentences that number their words in their own way, with what the search needs to know of each such word.
struct SearchInput {
  Sentences sentences;
  View<int32_t> table_ids;  // among the table's source words, or -1
  // What stands for it in a translation if it is passed through, and what the language model then sees.
  View<int32_t> copy_ids, language_ids;
};

struct SearchOptions {
  Features weights;
  int beam;              // hypotheses kept for each number of translated words
  int distortion_limit;  // the longest jump, and the farthest that a phrase may end beyond an untranslated word
  int table_limit;       // targets tried for each source phrase
  int count;             // different translations wanted
};

// A longer sentence is translated in pieces.
inline constexpr int kLongestPiece = 100;

struct PhraseSearch {
  // For each sentence its best translations, best first. There is always one.
  std::vector<std::vector<Translation>> translate(const SearchInput& input, const SearchOptions& options) const;

  PhraseTable table;
  const NGramModel& language;
  View<int32_t> language_ids;  // of the table's target words
  int longest;                 // source phrase
};

}  // namespace pydl::text
