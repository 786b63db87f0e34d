#include "text/phrase_scoring.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace pydl::text {
namespace {

// A model without smoothing gives minus infinity, and sums of that could not be told apart.
constexpr float kLeastLog10 = -100;
// For each option that is kept, so many are shown to the language model.
constexpr int64_t kShortlist = 4;
constexpr float kThird = -1.0986123f;  // its logarithm
constexpr PhraseScores kCopyScores = {0, 0, 0, 0, kThird, kThird, kThird, kThird, kThird, kThird};

}  // namespace

void Numbering::clear() {
  size_ = 0;
  if (++round_ == 0) *this = {};
}

Numbering::Slot& Numbering::place(uint64_t hash) {
  for (size_t mask = slots_.size() - 1, at = hash & mask;; at = (at + 1) & mask)
    if (slots_[at].round != round_ || slots_[at].hash == hash) return slots_[at];
}

std::pair<int32_t, bool> Numbering::add(uint64_t hash) {
  if (2 * static_cast<size_t>(size_) >= slots_.size())
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size())))
      if (slot.round == round_) place(slot.hash) = slot;
  Slot& slot = place(hash);
  if (slot.round == round_) return {slot.number, false};
  slot = {hash, size_, round_};
  return {size_++, true};
}

void LanguageCache::clear() {
  state_numbers_.clear(), step_numbers_.clear(), steps_.clear();
  states_.assign(model_->order() - 1, NGramModel::kNone);
  number_last_state();
}

int32_t LanguageCache::number_last_state() {
  const size_t width = model_->order() - 1;
  const auto [number, is_new] = state_numbers_.add(phrase_hash(std::span(states_).last(width)));
  if (!is_new) states_.resize(states_.size() - width);
  return number;
}

float LanguageCache::advance(int32_t& state, int32_t word) {
  const auto [number, is_new] = step_numbers_.add(mix(mix(static_cast<uint64_t>(state) << 32, word), 0));
  if (is_new) {
    const size_t width = model_->order() - 1, at = states_.size();
    states_.resize(at + width);
    std::copy_n(states_.data() + state * width, width, states_.data() + at);
    const float log10 = model_->advance(states_.data() + at, word);
    const float bounded = log10 > kLeastLog10 ? std::min(log10, -kLeastLog10) : kLeastLog10;
    steps_.push_back({number_last_state(), bounded * std::numbers::ln10_v<float>});
  }
  state = steps_[number].state;
  return steps_[number].score;
}

Features Option::own_features() const {
  Features features = {};
  std::copy_n(scores->begin(), kPrevious, features.begin());
  features[kWords] = words.size();
  features[kPhrases] = 1;
  features[count ? kRarity : kCopies] = count ? 1.f / count : 1;
  return features;
}

float Options::read(const Option& option, int32_t& state, LanguageCache& language) const {
  if (!option.count) return language.advance(state, input_->language_ids[sentence_[option.begin]]);
  float score = 0;
  for (const int32_t word : option.words) score += language.advance(state, search_->language_ids[word]);
  return score;
}

void Options::add(Option option) {
  option.estimate = option.own = dot(option.own_features(), options_->weights);
  all_.push_back(option);
}

void Options::collect_span(int begin, int end, LanguageCache& language) {
  const PhraseTable& table = search_->table;
  const int64_t start = std::ssize(all_);
  const auto found = table.find(std::span(table_ids_).subspan(begin, end - begin));
  const int64_t first = table.first[found.first], last = table.first[found.second];
  for (int64_t at = first; at < last; ++at)
    add({begin, end, table.targets[at].phrase.in(table.target_text), &table.scores[at], table.targets[at].count});
  if (first == last && end == begin + 1) add({begin, end, input_->copy_ids.subspan(sentence_[begin], 1), &kCopyScores});
  const auto keep_best = [&](int64_t limit) {
    const auto kept = all_.begin() + lesser(start + limit, std::ssize(all_));
    std::partial_sort(all_.begin() + start, kept, all_.end(), [](const Option& a, const Option& b) {
      return a.estimate != b.estimate ? a.estimate > b.estimate : a.scores < b.scores;
    });
    all_.erase(kept, all_.end());
  };
  keep_best(kShortlist * options_->table_limit);
  for (Option& option : std::span(all_).subspan(start)) {
    int32_t state = LanguageCache::kNoContext;
    option.estimate += options_->weights[kLanguage] * read(option, state, language);
  }
  keep_best(options_->table_limit);
}

void Options::collect(View<int32_t> sentence, LanguageCache& language) {
  sentence_ = sentence, length_ = static_cast<int>(sentence.size());
  table_ids_.clear(), all_.clear(), first_.assign(1, 0);
  for (const int32_t word : sentence) table_ids_.push_back(input_->table_ids[word]);
  for (int begin = 0; begin < length_; ++begin)
    for (int end = begin + 1; end <= begin + search_->longest; ++end) {
      if (end <= length_) collect_span(begin, end, language);
      first_.push_back(static_cast<int>(all_.size()));
    }
  future_.assign((length_ + 1) * (length_ + 1), 0);
  for (int end = 1; end <= length_; ++end)
    for (int begin = end - 1; begin >= 0; --begin) {
      float best = -INFINITY;
      for (int middle = begin + 1; middle <= std::min(end, begin + search_->longest); ++middle)
        if (!of(begin, middle).empty()) best = std::max(best, of(begin, middle)[0].estimate + future(middle, end));
      future_[begin * (length_ + 1) + end] = best;
    }
}

}  // namespace pydl::text
