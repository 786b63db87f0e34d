// Feature weights that raise BLEU, by batch MIRA (Cherry and Foster, 2012) on lists of translations.
#pragma once

#include <unordered_set>

#include "text/phrase_search.h"

namespace pydl::text {

class Tuner {
 public:
  explicit Tuner(Sentences references);

  // Adds each sentence's translations, best first, to its list. Returns the BLEU of the best ones.
  double add(const std::vector<std::vector<Translation>>& translations);
  int64_t size() const;

  // Of `weights` and the means after each pass of MIRA, those whose choices from the lists have the highest BLEU.
  Features improve(Features weights, uint64_t seed) const;

 private:
  static constexpr int kOrder = 4;
  // What BLEU is computed from. It adds up over sentences.
  struct Matches {
    void add(const Matches& other, float kept = 1);
    float bleu() const;
    std::array<float, kOrder> right, all;  // n-grams
    float reference_length;
  };
  struct Entry {
    Features features;
    Matches matches;
  };
  struct List {
    std::vector<uint64_t> reference;  // the hashes of its n-grams, sorted
    float reference_length;
    std::vector<Entry> entries;
    std::unordered_set<uint64_t> seen;
  };

  static Matches match(const List& list, View<int32_t> words);
  float bleu_of_choices(const Features& weights) const;

  std::vector<List> lists_;
};

}  // namespace pydl::text
