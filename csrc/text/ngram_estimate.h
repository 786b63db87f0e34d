// From text to an n-gram model: count, perhaps add earlier counts, and estimate.
#pragma once

#include "text/ngram.h"

namespace pydl::text {

// The n-grams of a text whose sentences end in kEnd, with their counts. Ids are below `vocabulary_size`.
NGramModel count_ngrams(std::span<const int32_t> text, int32_t vocabulary_size, int order);

// The counts of both. The orders are equal, and so are the ids of the words that both have.
NGramModel add_counts(const NGramModel& a, const NGramModel& b);

// Fills in the probabilities and back-off weights: by interpolated modified Kneser-Ney if `smooth`, else as ratios of
// counts. Returns the lengths of n-grams whose discounts could not be estimated, and are 0.5, 1 and 1.5.
std::vector<int> estimate(NGramModel& model, bool smooth);

}  // namespace pydl::text
