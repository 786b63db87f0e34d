// Word alignment. Two models, one for each direction, learn by EM from one table of counts: a link counts as much as
// the product of its two posteriors (Liang, Taskar and Klein's alignment by agreement).
//
// A pair of words loses its largest single count, so that no link is its own evidence. What each word loses in that
// way says how readily it takes new partners, and is shared out again, most of all to partners of similar spelling:
//   P(t | s) = (count(s, t) - largest(s, t) + novel(s) novel(t) / all novel * resemblance(s, t)) / count(s)
// count(s) includes the times that s had no link, so a word that seldom has one attracts none.
#pragma once

#include <string_view>

#include "text/align_links.h"

namespace pydl::text {

// The set of a word's pairs of neighbouring letters, hashed to bits.
struct Spelling {
  explicit Spelling(std::u32string_view word);
  uint64_t bits[2] = {};
  int size = 0;
};

// One language of some pairs. Its sentences number their words in their own way.
struct AlignedSide {
  Sentences sentences;
  std::vector<int32_t> ids;  // the model's id for each of those words, where 0 is any unknown word
  std::vector<Spelling> spellings;
};
using Pairs = std::array<AlignedSide, 2>;  // source and target, as in every array of two here

// What training leaves.
struct AlignmentCounts {
  // Throws unless it is safe to use. For counts that come from a file.
  void check() const;

  // Source word s has the target words partners[first[s], first[s + 1]).
  std::vector<int64_t> first;
  std::vector<int32_t> partners;
  std::vector<float> links, largest;
  // For each word: its links that were too unlikely to list, and how often it had none.
  std::array<std::vector<float>, 2> unlisted, unaligned;
  std::array<std::vector<float>, 2> jumps;  // of each kind, with that side observed
};

class Aligner {
 public:
  // With `text` it can train, adding to `counts`. Ids are within the counts' vocabularies, here and in `align`.
  Aligner(AlignmentCounts counts, Pairs text = {});

  int32_t words(int side) const { return static_cast<int32_t>(earlier_.unlisted[side].size()); }

  // A round of EM, of the HMM or else of Model 1. Returns the mean negative log likelihood of a word before it.
  double train(bool hmm);
  AlignmentCounts counts() const;

  std::vector<std::vector<Link>> align(const Pairs& text, bool hmm, Symmetrize how) const;

 private:
  // Counts are in fixed point, so their sums do not depend on the order in which threads add.
  using Fixed = int64_t;
  using Window = std::array<std::span<const int32_t>, 2>;
  struct Scratch;
  struct Slot {
    int32_t partner;
    float weight;
  };
  struct Tally {
    Fixed links, largest;
  };
  struct Word {
    float novel, scale, unaligned;
  };

  void list_pairs();
  int64_t home(int32_t source, int32_t target) const;
  int64_t find(int32_t source, int32_t target, int64_t from) const;
  void recall_earlier();
  void estimate();
  double infer(const Pairs& text, Window window, bool hmm, Scratch& scratch) const;
  void count(Window window, bool hmm, Scratch& scratch);
  void align_piece(const Pairs& text, Window piece, bool hmm, Symmetrize how, Scratch& scratch,
                   std::vector<Link>& links) const;

  AlignmentCounts earlier_;
  Pairs text_;
  std::vector<Window> windows_;
  // Each source word has a hash table of its partners, slots_[starts_[s], starts_[s + 1]).
  std::vector<int64_t> starts_;
  Buffer<Slot> slots_;
  Buffer<Tally> tallies_;
  std::array<std::vector<Fixed>, 2> unaligned_, jump_counts_;
  std::array<std::vector<Word>, 2> words_;
  std::array<Jumps, 2> jumps_;
  float novel_scale_ = 0;
};

}  // namespace pydl::text
