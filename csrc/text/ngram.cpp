#include "text/ngram.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "core/error.h"
#include "core/thread_pool.h"
#include "text/chosen.h"
#include "text/ngram_index.h"
#include "text/prefetch.h"

namespace pydl::text {
namespace {

constexpr int64_t kWordsAtOnce = NGramIndex::kMostWords - NGramModel::kMaxOrder;
constexpr Nanoseconds kWordCost = 60;
// Indexing this many n-grams takes about as long as scoring a word without the index.
constexpr int64_t kIndexedPerWord = 8;
constexpr int kTierBits = 4, kTierWidth = 1 << kTierBits;

// If the word is there at all, it is at one of the places from `first` to `last`.
struct Search {
  int32_t first, last, word;
};

// Narrows each search to the stretch between two samples of a tier, which in tier 0 is one place. The same places
// of `beside`, if any, are fetched too.
void narrow(const NGramLevel& level, int tier, Search* searches, Chosen open, const int32_t* beside) {
  const int shift = kTierBits * tier;
  const int32_t* samples = tier ? level.samples[tier - 1].data() : level.words.data();
  Chosen wide = 0;
  for_chosen(open, [&](int i) {
    wide |= Chosen{(searches[i].last >> shift) - (searches[i].first >> shift) >= kTierWidth} << i;
  });
  const auto fetch = [&](int i) {
    for (const int32_t end : {searches[i].first >> shift, searches[i].last >> shift}) {
      prefetch(samples + end);
      if (beside) prefetch(beside + end);
    }
  };
  for_chosen(open & ~wide, fetch);
  if (wide) narrow(level, tier + 1, searches, wide, nullptr);
  for_chosen(wide, fetch);
  for_chosen(open, [&](int i) {
    const auto [first, last, word] = searches[i];
    uint32_t at = first >> shift;
#pragma GCC unroll 4
    for (uint32_t step = kTierWidth / 2; step; step /= 2) {
      const uint32_t probe = std::min<uint32_t>(at + step, last >> shift);
      at = samples[probe] <= word ? probe : at;
    }
    searches[i].first = std::max<int32_t>(first, at << shift);
    searches[i].last = std::min<int32_t>(last, at << shift | ((1 << shift) - 1));
  });
}

// Turns a word's score after a context's suffix into its score after the whole context, which is in `level[0]`.
PYDL_INLINE float lengthened(const NGramLevel* level, int32_t context, int32_t found, float score) {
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

void NGramLevel::sample_words() {
  samples.clear();
  for (std::span<const int32_t> below = words; below.size() > kTierWidth; below = samples.back()) {
    Table<int32_t>& tier = samples.emplace_back(ceil_div(below.size(), kTierWidth));
    for (size_t i = 0; i < tier.size(); ++i) tier[i] = below[i * kTierWidth];
  }
}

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

// The searches of a batch take their steps in turn and without branches, so their cache misses overlap.
void NGramModel::find(int level, const int32_t* contexts, const int32_t* words, int32_t* found, int64_t count) const {
  const NGramLevel& longer = levels[level + 1];
  const int32_t *first = levels[level].first.data(), *listed = longer.words.data();
  // A short text would wait for each level's ranges; in a long one the fetches of other words fill that time.
  const int32_t* next_ranges = count <= kMostChosen && !longer.first.empty() ? longer.first.data() : nullptr;
  Search searches[kMostChosen];
  for (int64_t done = 0; done < count; done += kMostChosen) {
    const int64_t batch = lesser(kMostChosen, count - done);
    Chosen asked = 0, open = 0;
    for (int64_t i = batch; i--;) asked = 2 * asked + (contexts[done + i] != kNone);
    for_chosen(asked, [&](int i) {
      const int32_t context = contexts[done + i];
      searches[i] = {first[context], first[context + 1] - 1, words[done + i]};
      open |= Chosen{searches[i].first <= searches[i].last} << i;
    });
    std::fill_n(found + done, batch, kNone);
    narrow(longer, 0, searches, open, next_ranges);
    for_chosen(open, [&](int i) {
      found[done + i] = searches[i].first | -int32_t{listed[searches[i].first] != searches[i].word};
    });
  }
}

// The words go through one level at a time, so that all their searches are independent of each other.
void NGramModel::refine(std::span<const int32_t> words, float* scores) const {
  int32_t contexts[NGramIndex::kMostWords], found[NGramIndex::kMostWords];
  const int64_t count = std::ssize(words);
  std::ranges::copy(words, found);
  for (int k = 0; k + 1 < order(); ++k) {
    const int32_t at_start = k == 0 ? kStart : kNone;
    contexts[0] = at_start;
    for (int64_t i = 1; i < count; ++i) contexts[i] = words[i - 1] == kEnd ? at_start : found[i - 1];
    find(k, contexts, words.data(), found, count);
    for (int64_t i = 0; i < count; ++i) scores[i] = lengthened(&levels[k], contexts[i], found[i], scores[i]);
  }
}

float NGramModel::advance(int32_t* state, int32_t word) const {
  float score = levels[0].probability[word];
  int32_t found = word;
  for (int k = 0; k + 1 < order(); ++k) {
    const int32_t context = std::exchange(state[k], found);
    find(k, &context, &word, &found, 1);
    score = lengthened(&levels[k], context, found, score);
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

void NGramModel::count_scored(int64_t words) {
  int64_t ngrams = 0;
  for (const NGramLevel& level : levels) ngrams += level.size();
  if ((scored_ += words) * kIndexedPerWord < ngrams) return;
  // Other threads run while this one builds, and must not each build tables of their own.
  scored_ = INT64_MIN / kIndexedPerWord;
  try {
    index_ = std::make_shared<const NGramIndex>(*this);
  } catch (const Error& error) {
    scored_ = 0;
    if (error.kind != ErrorKind::Memory) throw;  // the trie needs no more
  } catch (...) {
    scored_ = 0;
    throw;
  }
}

void NGramModel::score_text(std::span<const int32_t> text, float* scores) {
  const int64_t length = std::ssize(text);
  if (!index_) count_scored(length);
  parallel_for(length, kWordCost * length, [&, index = index_.get()](int64_t part, int64_t part_end) {
    float result[NGramIndex::kMostWords];
    for (int64_t begin = part; begin < part_end; begin += kWordsAtOnce) {
      // The words before the stretch give it its contexts. No n-gram reaches from before them into it.
      const int64_t lead = lesser(begin, order() - 1);
      const std::span words = text.subspan(begin - lead, lead + lesser(kWordsAtOnce, part_end - begin));
      for (size_t i = 0; i < words.size(); ++i) result[i] = levels[0].probability[words[i]];
      index ? index->refine(words, result) : refine(words, result);
      std::copy(result + lead, result + words.size(), scores + begin);
    }
  });
}

}  // namespace pydl::text
