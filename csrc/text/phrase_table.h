// The phrase pairs of an aligned corpus. A phrase is a place in that corpus, so the table holds no words.
#pragma once

#include "text/sentences.h"
#include "text/word_table.h"

namespace pydl::text {

struct Phrase {
  std::span<const int32_t> in(std::span<const int32_t> corpus) const { return corpus.subspan(start, length); }
  int32_t start, length;
};

// How a phrase's source lies to that of the phrase before it in the target: right after, right before, or elsewhere.
enum Orientation : uint8_t { kMonotone, kSwap, kApart, kOrientations };

// The places in `PhraseScores`. All are natural logarithms of probabilities.
enum PhraseScore {
  kDirect,         // of the target given the source
  kInverse,        // of the source given the target
  kLexicalDirect,  // the same two word by word, under the best of the pair's alignments
  kLexicalInverse,
  kPrevious,                               // of each orientation of this phrase to the one before
  kNext = kPrevious + int{kOrientations},  // and of the one after to this
  kPhraseScores = kNext + int{kOrientations}
};
using PhraseScores = std::array<float, kPhraseScores>;

struct PhraseTarget {
  Phrase phrase;
  int32_t count;  // of the pair
};

// Source phrase i has the targets and scores [first[i], first[i + 1]). Sources are ordered by `phrase_hash`.
template <template <class> class Array>
struct PhraseArrays {
  Array<Phrase> sources;
  Array<int64_t> first;
  Array<PhraseTarget> targets;
  Array<PhraseScores> scores;
};

template <class T>
using View = std::span<const T>;

// Phrases with the same hash are taken to be the same. Among 10^8, a pair of them collides once in 4,000 corpora.
// `hash` is that of the words before these.
inline uint64_t phrase_hash(std::span<const int32_t> words, uint64_t hash = 0) {
  for (const int32_t word : words) hash = mix(mix(hash, static_cast<uint64_t>(word)), 0);
  return hash;
}

inline constexpr int kMaxPhrase = 32;

// All pairs of at most `longest` words a side that hold a link, and that no link leaves. Each pair's links are
// sorted, different from each other and within its sentences.
PhraseArrays<Buffer> extract_phrases(Sentences source, Sentences target, Ragged<Link> links, int longest);

// A table that can be searched, in memory that someone else owns.
class PhraseTable : public PhraseArrays<View> {
 public:
  // Throws unless the arrays are safe to use, since they may come from a file.
  PhraseTable(PhraseArrays<View> arrays, View<int32_t> source_text, View<int32_t> target_text);

  // The range of the `sources` that are these words: one, or none.
  std::pair<int64_t, int64_t> find(View<int32_t> words) const;

  View<int32_t> target_text;

 private:
  Buffer<uint64_t> hashes_;
};

}  // namespace pydl::text
