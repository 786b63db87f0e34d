#include "text/ngram.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "core/error.h"
#include "core/thread_pool.h"

namespace pydl::text {
namespace {

constexpr int kSearchesAtOnce = 128;
constexpr int64_t kWordsAtOnce = 1024;
constexpr Nanoseconds kWordCost = 60;

// Turns a word's score after a context's suffix into its score after the whole context, which is in `level[0]`.
float refine(const NGramLevel* level, int32_t context, int32_t found, float score) {
  // Choosing by index spares a branch that cannot be predicted and would wait for the cache.
  static constexpr float kNothing = 0;
  const bool listed = found != NGramModel::kNone, known = context != NGramModel::kNone;
  const float* const sources[] = {&kNothing, level[0].backoff.data() + (context & -int32_t{known}),
                                  level[1].probability.data() + (found & -int32_t{listed})};
  const float kept[] = {score, 0};
  return kept[listed] + *sources[known + listed];
}

bool are_logarithms(const Table<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return value < INFINITY; });
}

}  // namespace

void NGramModel::check() const {
  const auto require = [](bool condition) { PYDL_CHECK(Value, condition, "its n-gram tables are damaged"); };
  require(order() >= 1 && order() <= kMaxOrder && vocabulary_size() > kStart);
  for (int32_t word = 0; word < vocabulary_size(); ++word) require(levels[0].words[word] == word);
  for (int k = 0; k < order(); ++k) {
    const NGramLevel& level = levels[k];
    const size_t size = level.words.size();
    require(level.probability.size() == size && level.counts.size() == (levels[0].counts.empty() ? 0 : size));
    require(are_logarithms(level.probability) && are_logarithms(level.backoff));
    require(std::all_of(level.counts.begin(), level.counts.end(), [&](int32_t count) { return count >= (k > 0); }));
    if (k + 1 == order()) break;
    const Table<int32_t>& first = level.first;
    const Table<int32_t>& words = levels[k + 1].words;
    require(level.backoff.size() == size && first.size() == size + 1 && std::is_sorted(first.begin(), first.end()));
    require(first.front() == 0 && static_cast<size_t>(first.back()) == words.size());
    for (size_t context = 0; context < size; ++context) {
      const auto begin = words.begin() + first[context], end = words.begin() + first[context + 1];
      require(std::adjacent_find(begin, end, std::greater_equal()) == end);
      require(begin == end || (*begin >= 0 && end[-1] < vocabulary_size()));
    }
  }
}

// The binary searches of a batch take their steps in turn and without branches, so their cache misses overlap.
void NGramModel::find(int level, const int32_t* contexts, const int32_t* words, int32_t* found, int64_t count) const {
  const int32_t *first = levels[level].first.data(), *listed = levels[level + 1].words.data();
  struct Search {
    int32_t at, size, word, index;
  } searches[kSearchesAtOnce];
  for (int64_t done = 0; done < count; done += kSearchesAtOnce) {
    const int batch = static_cast<int>(std::min<int64_t>(kSearchesAtOnce, count - done));
    int asked = 0, open = 0;
    for (int i = 0; i < batch; ++i) {
      const int32_t context = contexts[done + i];
      found[done + i] = kNone;
      searches[asked] = {context, 0, words[done + i], i};
      asked += context != kNone;
    }
    for (int i = 0; i < asked; ++i) {
      const Search search = searches[i];
      const int32_t at = first[search.at], size = first[search.at + 1] - at;
      __builtin_prefetch(listed + at + size / 2);
      searches[open] = {at, size, search.word, search.index};
      open += size > 0;
    }
    while (const int going = std::exchange(open, 0))
      for (int i = 0; i < going; ++i) {
        auto [at, size, word, index] = searches[i];
        const int32_t half = size / 2, middle = listed[at + half];
        at += half & -int32_t{middle <= word};
        size -= half;
        found[done + index] = at | -int32_t{middle != word};
        __builtin_prefetch(listed + at + size / 2);
        searches[open] = {at, size, word, index};
        open += (half > 0) & (middle != word);
      }
  }
}

float NGramModel::advance(int32_t* state, int32_t word) const {
  float score = levels[0].probability[word];
  int32_t found = word;
  for (int k = 0; k + 1 < order(); ++k) {
    const int32_t context = std::exchange(state[k], found);
    find(k, &context, &word, &found, 1);
    score = refine(&levels[k], context, found, score);
  }
  return score;
}

void NGramModel::score_all_words(const int32_t* state, float* scores) const {
  std::copy(levels[0].probability.begin(), levels[0].probability.end(), scores);
  for (int k = 0; k + 1 < order(); ++k) {
    const int32_t context = state[k];
    if (context == kNone) continue;
    const NGramLevel &level = levels[k], &longer = levels[k + 1];
    for (int32_t word = 0; word < vocabulary_size(); ++word) scores[word] += level.backoff[context];
    for (int32_t i = level.first[context]; i < level.first[context + 1]; ++i)
      scores[longer.words[i]] = longer.probability[i];
  }
  scores[kStart] = -INFINITY;
}

// A stretch of text goes through one level at a time, so that all its searches are independent of each other.
void NGramModel::score_text(std::span<const int32_t> text, float* scores) const {
  const int64_t length = std::ssize(text);
  parallel_for(length, kWordCost * length, [&](int64_t part, int64_t part_end) {
    int32_t contexts[kMaxOrder + kWordsAtOnce], found[kMaxOrder + kWordsAtOnce];
    for (int64_t begin = part; begin < part_end; begin += kWordsAtOnce) {
      // The words before the stretch are only read.
      const int64_t lead = std::min<int64_t>(begin, order() - 1);
      const int64_t count = lead + std::min(kWordsAtOnce, part_end - begin);
      const int32_t* words = text.data() + begin - lead;
      float* result = scores + begin - lead;
      std::copy_n(words, count, found);
      for (int64_t i = lead; i < count; ++i) result[i] = levels[0].probability[words[i]];
      for (int k = 0; k + 1 < order(); ++k) {
        const int32_t at_start = k == 0 ? kStart : kNone;
        contexts[0] = begin == lead ? at_start : kNone;
        for (int64_t i = 1; i < count; ++i) contexts[i] = words[i - 1] == kEnd ? at_start : found[i - 1];
        find(k, contexts, words, found, count);
        for (int64_t i = lead; i < count; ++i) result[i] = refine(&levels[k], contexts[i], found[i], result[i]);
      }
    }
  });
}

}  // namespace pydl::text
