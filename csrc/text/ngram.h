// A back-off n-gram model as a trie in sorted arrays. They never change once built, so threads may share them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/allocator.h"

namespace pydl::text {

template <class T>
struct HostAllocator {
  using value_type = T;
  HostAllocator() = default;
  template <class Other>
  HostAllocator(HostAllocator<Other>) {}
  T* allocate(size_t count) { return static_cast<T*>(host_allocate(count * sizeof(T))); }
  void deallocate(T* data, size_t count) { host_release(data, count * sizeof(T)); }
  bool operator==(const HostAllocator&) const = default;
};

// Large ones lie in huge pages, which matters since they are read at random.
template <class T>
using Table = std::vector<T, HostAllocator<T>>;

// All n-grams of one length, ordered by their context (all words but the last) and then by their last word. An
// n-gram is known by its place here, which for a single word is the word's id.
struct NGramLevel {
  int32_t size() const { return static_cast<int32_t>(words.size()); }
  // Fills `samples`, which `NGramModel::find` needs.
  void sample_words();

  Table<int32_t> words;      // the last one of each
  Table<int32_t> counts;     // in the training text; empty if that is not known
  Table<float> probability;  // log10, of the last word after the others
  // The longest n-grams have neither of these.
  Table<float> backoff;  // log10; added to a word's score after this context if the two are not listed together
  Table<int32_t> first;  // n-gram i is the context of [first[i], first[i + 1]) in the next level
  // Every 16th word, every 256th, and so on, so that four steps of a binary search share a cache line or two.
  std::vector<Table<int32_t>> samples;
};

class NGramIndex;

struct NGramModel {
  static constexpr int32_t kUnknown = 0, kEnd = 1, kStart = 2;  // <unk>, </s> and <s>
  static constexpr int32_t kNone = -1;
  static constexpr int kMaxOrder = 255;

  int order() const { return static_cast<int>(levels.size()); }
  int32_t vocabulary_size() const { return levels[0].size(); }

  // Throws unless every query stays within the arrays. For a model that comes from a file.
  void check() const;

  // For each i, the n-gram made of `contexts[i]`, which is in `levels[level]` or kNone, and `words[i]`; or kNone.
  // `found` may be `contexts`. Many searches at once are much faster than one after another.
  void find(int level, const int32_t* contexts, const int32_t* words, int32_t* found, int64_t count) const;

  // A state is order() - 1 numbers: the n-grams that the last 1, 2, ... words form, or kNone. Equal states give equal
  // scores ever after. All kNone is the state without context; reading kStart there begins a sentence.
  // Returns the log10 probability of `word` in `state`, and moves the state past it.
  float advance(int32_t* state, int32_t word) const;

  // The log10 probability of every word in `state`.
  void score_all_words(const int32_t* state, float* scores) const;

  // The log10 probability of each word of a text whose sentences end in kEnd. It needs the interpreter's lock.
  void score_text(std::span<const int32_t> text, float* scores);

  std::vector<NGramLevel> levels;

 private:
  // As `NGramIndex::refine`.
  void refine(std::span<const int32_t> words, float* scores) const;
  // `score_text` makes an index once it has spent as much time as that takes. The scores stay the same to the bit.
  void count_scored(int64_t words);

  int64_t scored_ = 0;
  std::shared_ptr<const NGramIndex> index_;
};

}  // namespace pydl::text
