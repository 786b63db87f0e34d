// An n-gram model's scores again, in hash tables. A search reads one cache line or two, where the trie's reads four
// or more, one after another.
#pragma once

#include "text/ngram.h"

namespace pydl::text {

class NGramIndex {
 public:
  static constexpr int kMostWords = 1280;  // in one call of `refine`

  explicit NGramIndex(const NGramModel& model);

  // Turns the score of each word by itself into that after the words before it. The first begins a sentence.
  void refine(std::span<const int32_t> words, float* scores) const;

 private:
  static constexpr int kWays = 4;

  // Slots fill in order. An n-gram that finds its bucket full goes on to the next, and leaves a trace: the sign of
  // the word that its hash picks.
  struct alignas(64) Bucket {
    int32_t contexts[kWays];  // plus one, so that 0 is a free slot
    int32_t words[kWays];
    float probability[kWays], backoff[kWays];
  };

  Table<float> word_backoff_;
  std::vector<Table<Bucket>> levels_;  // from the pairs of words on
};

}  // namespace pydl::text
