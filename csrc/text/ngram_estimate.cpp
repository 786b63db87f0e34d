// Counting sorts the text's positions one word deeper for each level, so the trie comes out in order and needs no
// hash table. The estimate is that of Chen and Goodman (1998), with the lowest order interpolated with the uniform
// distribution.
#include "text/ngram_estimate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "core/error.h"
#include "core/thread_pool.h"
#include "text/in_order.h"
#include "text/prefetch.h"

namespace pydl::text {
namespace {

constexpr int32_t kEnd = NGramModel::kEnd, kStart = NGramModel::kStart, kNone = NGramModel::kNone;
constexpr Nanoseconds kSortCost = 60, kSearchCost = 30, kPassCost = 10;
constexpr int64_t kLookAhead = 32, kLargeText = 1 << 20;
constexpr size_t kLongRange = 96;

void check_fits(int64_t count) {
  PYDL_CHECK(Value, count < INT32_MAX, "an n-gram model holds the counts of at most ", INT32_MAX, " tokens");
}

// Calls body(i) for each range that begins at `begins[i]`, sharing out the `total` items in them evenly.
template <class Body>
void for_ranges(std::span<const int32_t> begins, int64_t total, Nanoseconds item_cost, const Body& body) {
  const auto range_at = [&](int64_t item) {
    return std::lower_bound(begins.begin(), begins.end(), item) - begins.begin();
  };
  parallel_for(total + 1, item_cost * total, [&](int64_t begin, int64_t end) {
    for (int64_t i = range_at(begin), last = range_at(end); i < last; ++i) body(i);
  });
}

struct Occurrence {
  int32_t word, next;  // the n-gram's last word, and the place after it in the text
};

// By the bytes of the words, which are below `words`, unless the range is short or there is no memory for that.
void sort_by_word(std::span<Occurrence> range, uint32_t words) {
  const std::unique_ptr<Occurrence[]> spare(range.size() < kLongRange ? nullptr
                                                                      : new (std::nothrow) Occurrence[range.size()]);
  if (!spare) return std::sort(range.begin(), range.end(), [](Occurrence a, Occurrence b) { return a.word < b.word; });
  std::span<Occurrence> from = range, to(spare.get(), range.size());
  for (int shift = 0; shift < static_cast<int>(std::bit_width(words - 1)); shift += 8, std::swap(from, to)) {
    int32_t places[256] = {};
    for (const Occurrence each : from) ++places[each.word >> shift & 255];
    std::exclusive_scan(places, places + 256, places, 0);
    for (const Occurrence each : from) to[places[each.word >> shift & 255]++] = each;
  }
  if (from.data() != range.data()) std::ranges::copy(from, range.begin());
}

// Every occurrence of the n-grams of one level, those of an n-gram together.
class Occurrences {
 public:
  // Starts with single words, which it counts into `level`.
  Occurrences(std::span<const int32_t> text, NGramLevel& level)
      : text_(text), words_(level.size()), begins_(level.size()) {
    in_order(std::ssize(text), kPassCost, [&](int64_t at) { ++level.counts[text[at]]; });
    level.counts[kStart] = level.counts[kEnd];
    check_fits(text.size() + level.counts[kStart]);
    std::exclusive_scan(level.counts.begin(), level.counts.end(), begins_.begin(), 0);
    all_.resize(text.size() + level.counts[kStart]);
    Table<int32_t> free = begins_;
    in_order(std::ssize(text), kPassCost, [&](int64_t at) {
      if (at == 0 || text[at - 1] == kEnd) all_[free[kStart]++].next = at;
      all_[free[text[at]]++].next = at + 1;
    });
  }

  // Moves on from `level`, which it links to the result.
  NGramLevel lengthen(NGramLevel& level) {
    const int64_t total = std::ssize(all_);
    parallel_for(total, kPassCost * total, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        prefetch(text_.data() + all_[lesser(i + kLookAhead, end - 1)].next);
        if (const int32_t next = all_[i].next; next < std::ssize(text_)) all_[i] = {text_[next], next + 1};
      }
    });
    const auto continued = [&](int64_t i) {
      return std::span(all_).subspan(begins_[i], level.words[i] == kEnd ? 0 : level.counts[i]);
    };
    level.first.resize(level.size() + 1);
    for_ranges(begins_, total, kSortCost, [&](int64_t i) {
      const std::span range = continued(i);
      if (range.size() > 1) sort_by_word(range, words_);
      for (size_t j = 0; j < range.size(); ++j) level.first[i + 1] += j == 0 || range[j].word != range[j - 1].word;
    });
    std::partial_sum(level.first.begin(), level.first.end(), level.first.begin());

    NGramLevel longer;
    Table<int32_t> begins(level.first.back());
    longer.words.resize(begins.size());
    longer.counts.resize(begins.size());
    for_ranges(begins_, total, kPassCost, [&](int64_t i) {
      const std::span range = continued(i);
      int32_t made = level.first[i] - 1;
      for (int32_t j = 0; j < std::ssize(range); ++j) {
        if (j == 0 || range[j].word != range[j - 1].word) {
          longer.words[++made] = range[j].word;
          begins[made] = begins_[i] + j;
        }
        ++longer.counts[made];
      }
    });
    begins_ = std::move(begins);
    return longer;
  }

 private:
  std::span<const int32_t> text_;
  int32_t words_;
  Table<int32_t> begins_;
  Table<Occurrence> all_;
};

// For each n-gram of `levels[k + 1]`, the n-gram without its first word, given the same for `levels[k]`.
Table<int32_t> link_suffixes(const NGramModel& model, int k, const Table<int32_t>& suffixes) {
  const NGramLevel &level = model.levels[k], &longer = model.levels[k + 1];
  if (k == 0) return longer.words;
  Table<int32_t> links(longer.size());
  for_ranges(std::span(level.first).first(level.size()), longer.size(), kPassCost, [&](int64_t i) {
    std::fill(links.begin() + level.first[i], links.begin() + level.first[i + 1], suffixes[i]);
  });
  parallel_for(longer.size(), kSearchCost * longer.size(), [&](int64_t begin, int64_t end) {
    model.find(k - 1, links.data() + begin, longer.words.data() + begin, links.data() + begin, end - begin);
  });
  PYDL_CHECK(Value, std::find(links.begin(), links.end(), kNone) == links.end(), "the n-gram counts are damaged");
  return links;
}

// What is taken from counts of 0, 1, 2, and 3 or more.
using Discounts = std::array<double, 4>;
constexpr Discounts kFallbackDiscounts{0, 0.5, 1, 1.5};

std::optional<Discounts> estimate_discounts(const Table<int32_t>& counts) {
  int64_t seen[6] = {};
  for (const int32_t count : counts) ++seen[std::min(count, 5)];
  if (!seen[1] || !seen[2] || !seen[3]) return std::nullopt;
  const double y = seen[1] / (seen[1] + 2.0 * seen[2]);
  Discounts discounts{};
  for (int count = 1; count <= 3; ++count) {
    discounts[count] = count - (count + 1) * y * seen[count + 1] / seen[count];
    if (discounts[count] <= 0) return std::nullopt;
  }
  return discounts;
}

// Sets the probabilities of the words [begin, end) of one context, and returns the weight of the lower order.
template <class Lower>
double distribute(const int32_t* counts, int32_t begin, int32_t end, const Discounts& discounts, const Lower& lower,
                  float* probability) {
  double total = 0, taken = 0;
  for (int32_t i = begin; i < end; ++i) total += counts[i], taken += discounts[std::min(counts[i], 3)];
  for (int32_t i = begin; i < end; ++i)
    probability[i] = (counts[i] - discounts[std::min(counts[i], 3)] + taken * lower(i)) / total;
  return begin == end ? 1 : taken / total;
}

void take_logarithms(Table<float>& values) {
  parallel_for(std::ssize(values), kPassCost * values.size(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) values[i] = std::min(std::log10(values[i]), 0.0f);
  });
}

}  // namespace

NGramModel count_ngrams(std::span<const int32_t> text, int32_t vocabulary_size, int order) {
  check_fits(text.size());
#ifdef __GLIBC__
  // Reading the text has left free memory in the C library's heap, which the tables cannot use.
  if (std::ssize(text) >= kLargeText) malloc_trim(0);
#endif
  NGramModel model;
  model.levels.resize(order);
  NGramLevel& single = model.levels[0];
  single.words.resize(vocabulary_size);
  single.counts.resize(vocabulary_size);
  std::iota(single.words.begin(), single.words.end(), 0);
  Occurrences occurrences(text, single);
  for (int k = 1; k < order; ++k) model.levels[k] = occurrences.lengthen(model.levels[k - 1]);
  return model;
}

NGramModel add_counts(const NGramModel& a, const NGramModel& b) {
  const auto tokens = [](const NGramModel& model) {
    return std::accumulate(model.levels[0].counts.begin(), model.levels[0].counts.end(), int64_t{0});
  };
  check_fits(tokens(a) + tokens(b));
  // The words that follow a context of the sum, as ranges in `a` and in `b`.
  struct Ranges {
    int32_t i, i_end, j, j_end;
  };
  std::vector<Ranges> contexts{{0, a.vocabulary_size(), 0, b.vocabulary_size()}};
  NGramModel sum;
  sum.levels.resize(a.order());
  for (int k = 0; k < a.order(); ++k) {
    const NGramLevel &left = a.levels[k], &right = b.levels[k];
    NGramLevel& level = sum.levels[k];
    std::vector<Ranges> longer;
    if (k > 0) sum.levels[k - 1].first.push_back(0);
    in_order(std::ssize(contexts), kSearchCost, [&](int64_t context) {
      auto [i, i_end, j, j_end] = contexts[context];
      while (i < i_end || j < j_end) {
        const bool in_a = i < i_end && (j == j_end || left.words[i] <= right.words[j]);
        const bool in_b = j < j_end && (i == i_end || right.words[j] <= left.words[i]);
        level.words.push_back(in_a ? left.words[i] : right.words[j]);
        level.counts.push_back((in_a ? left.counts[i] : 0) + (in_b ? right.counts[j] : 0));
        if (k + 1 < a.order())
          longer.push_back({left.first[i], left.first[i + in_a], right.first[j], right.first[j + in_b]});
        i += in_a, j += in_b;
      }
      if (k > 0) sum.levels[k - 1].first.push_back(level.size());
    });
    contexts = std::move(longer);
  }
  return sum;
}

std::vector<int> estimate(NGramModel& model, bool smooth) {
  std::vector<int> fallbacks;
  Table<int32_t> suffixes;
  int32_t opening = kStart, opening_end = kStart + 1;  // the n-grams that begin a sentence
  for (int k = 0; k < model.order(); ++k) {
    empty_host_cache();  // what the level before has freed is too small for this one's tables
    NGramLevel& level = model.levels[k];
    level.sample_words();
    const bool longest = k + 1 == model.order();
    Table<int32_t> longer_suffixes, adjusted;
    if (!longest) longer_suffixes = link_suffixes(model, k, suffixes);
    if (smooth && !longest) {
      // An n-gram counts once for each word that it follows, unless none can come before it.
      adjusted.resize(level.size());
      const int64_t links = std::ssize(longer_suffixes);
      in_order(links, kPassCost, [&](int64_t i) {
        prefetch(&adjusted[longer_suffixes[lesser(i + kLookAhead, links - 1)]]);
        ++adjusted[longer_suffixes[i]];
      });
      std::copy(level.counts.begin() + opening, level.counts.begin() + opening_end, adjusted.begin() + opening);
      opening = level.first[opening], opening_end = level.first[opening_end];
    } else if (k == 0) {
      adjusted = level.counts;
    }
    if (k == 0) adjusted[kStart] = 0;  // it is never predicted
    const Table<int32_t>& counts = adjusted.empty() ? level.counts : adjusted;

    const std::optional estimated = smooth && level.size() ? estimate_discounts(counts) : Discounts{};
    if (!estimated) fallbacks.push_back(k + 1);
    const Discounts discounts = estimated.value_or(kFallbackDiscounts);

    level.probability.resize(level.size());
    if (k == 0) {
      const auto uniform = [&](int32_t word) { return word == kStart ? 0 : 1.0 / (level.size() - 1); };
      distribute(counts.data(), 0, level.size(), discounts, uniform, level.probability.data());
    } else {
      NGramLevel& shorter = model.levels[k - 1];
      const auto lower = [&](int32_t i) {
        prefetch(&shorter.probability[suffixes[lesser(i + kLookAhead, level.size() - 1)]]);
        return shorter.probability[suffixes[i]];
      };
      shorter.backoff.resize(shorter.size());
      for_ranges(std::span(shorter.first).first(shorter.size()), level.size(), kSearchCost, [&](int64_t i) {
        shorter.backoff[i] = distribute(counts.data(), shorter.first[i], shorter.first[i + 1], discounts, lower,
                                        level.probability.data());
      });
      take_logarithms(shorter.probability);
      take_logarithms(shorter.backoff);
    }
    suffixes = std::move(longer_suffixes);
  }
  take_logarithms(model.levels.back().probability);
  return fallbacks;
}

}  // namespace pydl::text
