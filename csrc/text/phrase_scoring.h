// What the search of one sentence asks again and again: the options for its spans, and the language model's scores.
#pragma once

#include "text/phrase_search.h"

namespace pydl::text {

// Numbers hashes in the order in which they first come.
class Numbering {
 public:
  void clear();
  // The hash's number, and whether it is new.
  std::pair<int32_t, bool> add(uint64_t hash);

 private:
  struct Slot {
    uint64_t hash;
    int32_t number;
    uint32_t round;  // a slot from before the last `clear` is free
  };
  Slot& place(uint64_t hash);

  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  int32_t size_ = 0;
  uint32_t round_ = 1;
};

// A language model whose states are small numbers, and that remembers its answers.
class LanguageCache {
 public:
  static constexpr int32_t kNoContext = 0;
  explicit LanguageCache(const NGramModel& model) : model_(&model) { clear(); }
  void clear();
  // The natural logarithm of the word's probability. Moves `state` past the word.
  float advance(int32_t& state, int32_t word);

 private:
  struct Step {
    int32_t state;
    float score;
  };
  int32_t number_last_state();

  const NGramModel* model_;
  Numbering state_numbers_, step_numbers_;
  std::vector<int32_t> states_;
  std::vector<Step> steps_;
};

// One way to translate the source words [begin, end).
struct Option {
  int begin, end;
  View<int32_t> words;
  const PhraseScores* scores;
  int32_t count;   // of the pair in the corpus, or 0 for a word passed through
  float own;       // the weighted features that do not depend on other phrases
  float estimate;  // and with a guess at the language model's score

  Features own_features() const;
};

class Options {
 public:
  Options(const PhraseSearch& search, const SearchInput& input, const SearchOptions& options)
      : search_(&search), input_(&input), options_(&options) {}

  void collect(View<int32_t> sentence, LanguageCache& language);
  // The options of a span of at most `search.longest` words, best first.
  View<Option> of(int begin, int end) const {
    const int span = begin * search_->longest + end - begin - 1;
    return {all_.data() + first_[span], all_.data() + first_[span + 1]};
  }
  // The best sum of estimates that covers a span.
  float future(int begin, int end) const { return future_[begin * (length_ + 1) + end]; }
  // The language model's score of an option's words. Moves `state` past them.
  float read(const Option& option, int32_t& state, LanguageCache& language) const;

 private:
  void add(Option option);
  void collect_span(int begin, int end, LanguageCache& language);

  const PhraseSearch* search_;
  const SearchInput* input_;
  const SearchOptions* options_;
  View<int32_t> sentence_;
  int length_ = 0;
  std::vector<int32_t> table_ids_;
  std::vector<Option> all_;
  std::vector<int> first_;
  std::vector<float> future_;
};

}  // namespace pydl::text
