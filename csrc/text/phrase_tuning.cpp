#include "text/phrase_tuning.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace pydl::text {
namespace {

constexpr int kPasses = 20;
constexpr float kLongestStep = 0.01f;
constexpr float kDecay = 0.999f;  // of the matches of earlier sentences, among which a sentence is scored
constexpr Nanoseconds kEntryCost = 40, kMatchCost = 3000;

// The low bits of a hash hold the length of its n-gram, less one.
std::vector<uint64_t> sorted_ngrams(View<int32_t> words, size_t order) {
  std::vector<uint64_t> hashes;
  for (size_t at = 0; at < words.size(); ++at)
    for (size_t length = 1; length <= std::min(order, words.size() - at); ++length)
      hashes.push_back(phrase_hash(words.subspan(at, length)) / order * order + length - 1);
  std::ranges::sort(hashes);
  return hashes;
}

}  // namespace

void Tuner::Matches::add(const Matches& other, float kept) {
  for (int n = 0; n < kOrder; ++n) right[n] = kept * right[n] + other.right[n], all[n] = kept * all[n] + other.all[n];
  reference_length = kept * reference_length + other.reference_length;
}

// As in sacreBLEU, the k-th order without a match counts as 1 / 2^k matches.
float Tuner::Matches::bleu() const {
  if (right[0] == 0 || all[kOrder - 1] == 0) return 0;
  float product = 1, none = 1;
  for (int n = 0; n < kOrder; ++n) product *= (right[n] > 0 ? right[n] : none /= 2) / all[n];
  const float brevity = all[0] < reference_length ? std::exp(1 - reference_length / all[0]) : 1;
  return brevity * std::sqrt(std::sqrt(product));
}

Tuner::Tuner(Sentences references) : lists_(references.size()) {
  for_tasks(references.size(), kMatchCost * references.size(), [&](int64_t at) {
    lists_[at].reference = sorted_ngrams(references[at], kOrder);
    lists_[at].reference_length = references[at].size();
  });
}

Tuner::Matches Tuner::match(const List& list, View<int32_t> words) {
  Matches matches = {.reference_length = list.reference_length};
  auto unused = list.reference.begin();
  for (const uint64_t hash : sorted_ngrams(words, kOrder)) {
    while (unused != list.reference.end() && *unused < hash) ++unused;
    ++matches.all[hash % kOrder];
    if (unused != list.reference.end() && *unused == hash) ++matches.right[hash % kOrder], ++unused;
  }
  return matches;
}

double Tuner::add(const std::vector<std::vector<Translation>>& translations) {
  PYDL_CHECK(Value, translations.size() == lists_.size(), "there are ", lists_.size(), " references for ",
             translations.size(), " sentences");
  std::vector<Matches> best(lists_.size());
  for_tasks(std::ssize(lists_), kMatchCost * 100 * lists_.size(), [&](int64_t at) {
    List& list = lists_[at];
    best[at] = match(list, translations[at][0].words);
    for (const auto& [words, features] : translations[at]) {
      // The same words may come from other phrases.
      uint64_t hash = phrase_hash(words);
      for (const float value : features) hash = mix(hash, std::llround(value * 64));
      if (list.seen.insert(hash).second) list.entries.push_back({features, match(list, words)});
    }
  });
  Matches total = {};
  for (const Matches& matches : best) total.add(matches);
  return 100.0 * total.bleu();
}

int64_t Tuner::size() const {
  int64_t size = 0;
  for (const List& list : lists_) size += std::ssize(list.entries);
  return size;
}

float Tuner::bleu_of_choices(const Features& weights) const {
  Matches total = {};
  for (const List& list : lists_) {
    const Entry* choice = &list.entries[0];
    for (float best = -INFINITY; const Entry& entry : list.entries)
      if (const float score = dot(entry.features, weights); score > best) best = score, choice = &entry;
    total.add(choice->matches);
  }
  return total.bleu();
}

Features Tuner::improve(Features weights, uint64_t seed) const {
  const int64_t count = std::ssize(lists_);
  PYDL_CHECK(Value, size() > 0, "there are no translations to tune on");
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  Matches background = {{1, 1, 1, 1}, {1, 1, 1, 1}, 1};
  std::array<double, kFeatures> sums = {};
  Features best = weights;
  float best_bleu = bleu_of_choices(weights);

  // Moves the weights from a translation that scores well and is bad towards one that scores well and is good.
  const auto learn = [&](const List& list) {
    struct Pick {
      const Entry* entry;
      float worth, gain;
    } hope = {&list.entries[0], -INFINITY}, fear = hope, choice = hope;
    for (const Entry& entry : list.entries) {
      Matches among = background;
      among.add(entry.matches);
      const float score = dot(entry.features, weights), gain = among.bleu() * among.reference_length;
      if (score + gain > hope.worth) hope = {&entry, score + gain, gain};
      if (score - gain > fear.worth) fear = {&entry, score - gain, gain};
      if (score > choice.worth) choice = {&entry, score, gain};
    }
    Features change;
    for (int k = 0; k < kFeatures; ++k) change[k] = hope.entry->features[k] - fear.entry->features[k];
    const float loss = hope.gain - fear.gain - dot(change, weights), norm = dot(change, change);
    if (loss > 0 && norm > 0)
      for (int k = 0; k < kFeatures; ++k) weights[k] += std::min(kLongestStep, loss / norm) * change[k];
    background.add(choice.entry->matches, kDecay);
  };

  for_tasks_in_order(kPasses * count, kEntryCost * kPasses * size(), [&](int64_t step) {
    const int64_t at = step % count;
    std::swap(order[at], order[at + mix(mix(seed, step), 0) % (count - at)]);
    learn(lists_[order[at]]);
    for (int k = 0; k < kFeatures; ++k) sums[k] += weights[k];
    if (at + 1 < count) return;
    Features mean;
    for (int k = 0; k < kFeatures; ++k) mean[k] = static_cast<float>(sums[k] / (step + 1));
    if (const float bleu = bleu_of_choices(mean); bleu > best_bleu) best_bleu = bleu, best = mean;
  });
  return best;
}

}  // namespace pydl::text
