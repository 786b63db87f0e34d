#include "text/phrase_table.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "text/prefetch.h"

namespace pydl::text {
namespace {

constexpr int64_t kMostItems = std::numeric_limits<int32_t>::max();
constexpr int64_t kShardSize = 1 << 15, kMostShards = 1 << 12, kParts = 256, kLookAhead = 12;
constexpr Nanoseconds kHashCost = 15, kSortCost = 150, kWordCost = 100;
// The weight, in occurrences, with which the whole corpus's orientations smooth those of one pair.
constexpr double kOrientationPrior = 1.5;

struct Keyed {
  uint64_t key;
  int32_t item;
  auto operator<=>(const Keyed&) const = default;
};

// Calls visit(run) for each run of neighbours with the same key.
template <class Visit>
void for_runs(std::span<Keyed> all, const Visit& visit) {
  for (size_t begin = 0, end; begin < all.size(); begin = end) {
    for (end = begin + 1; end < all.size() && all[end].key == all[begin].key;) ++end;
    visit(all.subspan(begin, end - begin));
  }
}

int64_t shards_for(int64_t count) { return std::bit_ceil<uint64_t>(lesser(count / kShardSize + 1, kMostShards)); }

// Calls visit(shard, group) for each group of the items below `count` that have the same hash. Shards hold rising
// ranges of hashes and run in parallel; within one, hashes rise. Besides a shard it needs four bytes an item.
// A shard's items lie far apart, so fetch(item, sooner, visiting) is told of two that will be needed: of the first
// it should fetch the record, and of the second what its record points to.
template <class Hash, class Fetch, class Visit>
void for_groups(int64_t count, const Hash& hash, const Fetch& fetch, const Visit& visit) {
  const int64_t shards = shards_for(count);
  std::vector<int64_t> places(kParts * shards), starts(shards + 1);
  const auto for_places = [&](const auto& use) {
    for_tasks(kParts, kHashCost * count, [&](int64_t part) {
      for (int64_t item = count * part / kParts; item < count * (part + 1) / kParts; ++item)
        use(places[part * shards + ((hash(item) >> 32) * shards >> 32)], item);
    });
  };
  for_places([](int64_t& place, int64_t) { ++place; });
  for (int64_t shard = 0, done = 0; shard < shards; starts[++shard] = done)
    for (int64_t part = 0; part < kParts; ++part) done += std::exchange(places[part * shards + shard], done);
  Buffer<int32_t> items(count);
  for_places([&](int64_t& place, int64_t item) { items[place++] = static_cast<int32_t>(item); });
  for_tasks(shards, kSortCost * count, std::vector<Keyed>(), [&](int64_t shard, std::vector<Keyed>& keyed) {
    keyed.clear();
    const int64_t last = starts[shard + 1] - starts[shard] - 1;
    const auto look_ahead = [&](int64_t at, const auto& item, bool visiting) {
      fetch(item(lesser(at + 2 * kLookAhead, last)), item(lesser(at + kLookAhead, last)), visiting);
    };
    const auto listed = [&](int64_t at) { return items[starts[shard] + at]; };
    for (int64_t at = 0; at <= last; ++at)
      look_ahead(at, listed, false), keyed.push_back({hash(listed(at)), listed(at)});
    std::ranges::sort(keyed);
    int64_t done = 0;
    for_runs(keyed, [&](std::span<Keyed> group) {
      for (size_t left = group.size(); left--;) look_ahead(done++, [&](int64_t at) { return keyed[at].item; }, true);
      visit(shard, group);
    });
  });
}

// For each word of one side, the log of its mean probability given the words that it is linked to, or given none.
// No link leaves a phrase pair, so the pair's lexical weight is the sum of these.
Buffer<float> word_weights(Sentences own, Sentences other, Ragged<Link> links, int32_t Link::* own_end,
                           int32_t Link::* other_end) {
  const Nanoseconds cost = kHashCost * own.values.size();
  Buffer<std::array<int32_t, 2>> words(links.values.size());
  for_tasks(links.size(), cost, [&](int64_t pair) {
    for (int64_t at = links.offsets[pair]; at < links.offsets[pair + 1]; ++at)
      words[at] = {own[pair][links.values[at].*own_end], other[pair][links.values[at].*other_end]};
  });
  Buffer<int32_t> together(words.size());
  for_groups(
      std::ssize(words), [&](int64_t at) { return phrase_hash(words[at]); },
      [&](int32_t at, int32_t, bool visiting) { prefetch(visiting ? &together[at] : words[at].data()); },
      [&](int64_t, std::span<Keyed> group) {
        for (const Keyed& link : group) together[link.item] = static_cast<int32_t>(group.size());
      });

  const auto vocabulary = [](Sentences side) { return side.values.empty() ? 0 : std::ranges::max(side.values) + 1; };
  std::vector<int32_t> linked(vocabulary(other)), alone(vocabulary(own)), partners(own.values.size());
  int64_t all_alone = 0;
  for_tasks_in_order(links.size(), cost, [&](int64_t pair) {
    for (const Link link : links[pair])
      ++linked[other[pair][link.*other_end]], ++partners[own.offsets[pair] + link.*own_end];
    for (int64_t at = own.offsets[pair]; at < own.offsets[pair + 1]; ++at)
      if (!partners[at]) ++alone[own.values[at]], ++all_alone;
  });

  Buffer<float> weights(own.values.size());
  for_tasks(links.size(), cost, [&](int64_t pair) {
    std::fill_n(weights.data() + own.offsets[pair], own[pair].size(), 0.f);
    for (int64_t at = links.offsets[pair]; at < links.offsets[pair + 1]; ++at)
      weights[own.offsets[pair] + links.values[at].*own_end] += static_cast<float>(together[at]) / linked[words[at][1]];
    for (int64_t at = own.offsets[pair]; at < own.offsets[pair + 1]; ++at)
      weights[at] = std::log(partners[at] ? weights[at] / partners[at] : 1.f * alone[own.values[at]] / all_alone);
  });
  return weights;
}

struct Occurrence {
  Phrase source() const { return {source_start, source_length}; }
  Phrase target() const { return {target_start, target_length}; }

  int32_t source_start, target_start;
  int32_t target_count;  // of all occurrences with this target
  uint8_t source_length, target_length;
  Orientation previous, next;
};

// The first and the last position that a word is linked to.
struct Reach {
  bool linked() const { return last >= 0; }
  void take(Reach other) { first = std::min(first, other.first), last = std::max(last, other.last); }
  int32_t first = kMostItems, last = -1;
};

class Extractor {
 public:
  Extractor(Sentences source, Sentences target, Ragged<Link> links, int longest)
      : source_(source), target_(target), links_(links), longest_(longest) {}

  // Calls visit(make) for each phrase pair of a pair of sentences, where make() gives its `Occurrence`.
  template <class Visit>
  void run(int64_t pair, Visit visit) {
    const int sources = std::ssize(source_[pair]), targets = std::ssize(target_[pair]);
    of_source_.assign(sources, {}), of_target_.assign(targets, {});
    for (const auto [i, j] : links_[pair]) of_source_[i].take({j, j}), of_target_[j].take({i, i});
    // The starts of the two sentences count as linked, and so do their ends.
    const auto has = [&](int i, int j) {
      if (j < 0 || j == targets) return i == (j < 0 ? -1 : sources);
      if (i < of_target_[j].first || i > of_target_[j].last) return false;
      return std::ranges::binary_search(links_[pair], Link{i, j});
    };
    const auto orientation = [&](int in_line, int across, int j) {
      const bool monotone = has(in_line, j);
      return monotone == has(across, j) ? kApart : monotone ? kMonotone : kSwap;
    };
    for (int begin = 0; begin < sources; ++begin) {
      Reach core;
      for (int end = begin + 1; end <= std::min(sources, begin + longest_); ++end) {
        core.take(of_source_[end - 1]);
        if (!core.linked()) continue;
        if (core.last - core.first >= longest_) break;
        Reach back;
        for (int j = core.first; j <= core.last; ++j) back.take(of_target_[j]);
        if (back.first < begin || back.last >= end) continue;
        // The target may take in unaligned words at both ends.
        for (int first = core.first; first >= 0 && core.last - first < longest_; --first) {
          if (first < core.first && of_target_[first].linked()) break;
          for (int last = core.last; last < targets && last - first < longest_; ++last) {
            if (last > core.last && of_target_[last].linked()) break;
            visit([&] {
              return Occurrence{.source_start = static_cast<int32_t>(source_.offsets[pair] + begin),
                                .target_start = static_cast<int32_t>(target_.offsets[pair] + first),
                                .source_length = static_cast<uint8_t>(end - begin),
                                .target_length = static_cast<uint8_t>(last + 1 - first),
                                .previous = orientation(begin - 1, end, first - 1),
                                .next = orientation(end, begin - 1, last + 1)};
            });
          }
        }
      }
    }
  }

 private:
  Sentences source_, target_;
  Ragged<Link> links_;
  int longest_;
  std::vector<Reach> of_source_, of_target_;
};

Buffer<Occurrence> find_occurrences(Sentences source, Sentences target, Ragged<Link> links, int longest) {
  const Extractor blank(source, target, links, longest);
  const Nanoseconds cost = kWordCost * source.values.size();
  std::vector<int64_t> starts(source.size() + 1);
  for_tasks(source.size(), cost, blank,
            [&](int64_t pair, Extractor& extractor) { extractor.run(pair, [&](const auto&) { ++starts[pair + 1]; }); });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  PYDL_CHECK(Value, starts.back() <= kMostItems, "the corpus has ", starts.back(), " phrase pairs, and the limit is ",
             kMostItems, "; lower max_phrase");
  Buffer<Occurrence> occurrences(starts.back());
  for_tasks(source.size(), cost, blank, [&](int64_t pair, Extractor& extractor) {
    extractor.run(pair, [&, at = starts[pair]](const auto& make) mutable { occurrences[at++] = make(); });
  });
  return occurrences;
}

template <class T>
using Growing = std::vector<T>;
using OrientationCounts = std::array<double, 2 * kOrientations>;

void note(OrientationCounts& counts, const Occurrence& occurrence) {
  ++counts[occurrence.previous], ++counts[kOrientations + int{occurrence.next}];
}

// The parts, one after another. Each is freed once copied, so that the table is never in memory twice.
PhraseArrays<Buffer> join(std::vector<PhraseArrays<Growing>>& parts) {
  std::vector<std::pair<int64_t, int64_t>> starts = {{0, 0}};
  for (const auto& part : parts)
    starts.emplace_back(starts.back().first + part.sources.size(), starts.back().second + part.targets.size());
  const auto [sources, targets] = starts.back();
  PhraseArrays<Buffer> table;
  table.sources.resize(sources), table.first.resize(sources + 1);
  table.targets.resize(targets), table.scores.resize(targets);
  table.first[sources] = targets;
  for_tasks(std::ssize(parts), kHashCost * targets, [&](int64_t at) {
    const auto part = std::move(parts[at]);
    const auto [source, target] = starts[at];
    std::ranges::copy(part.sources, table.sources.data() + source);
    for (size_t i = 0; i < part.first.size(); ++i) table.first[source + i] = target + part.first[i];
    std::ranges::copy(part.targets, table.targets.data() + target);
    std::ranges::copy(part.scores, table.scores.data() + target);
  });
  return table;
}

}  // namespace

PhraseArrays<Buffer> extract_phrases(Sentences source, Sentences target, Ragged<Link> links, int longest) {
  PYDL_CHECK(Value, std::max({source.values.size(), target.values.size(), links.values.size()}) <= kMostItems,
             "a phrase table takes at most ", kMostItems, " words a side");
  const Buffer<float> source_weights = word_weights(source, target, links, &Link::source, &Link::target);
  const Buffer<float> target_weights = word_weights(target, source, links, &Link::target, &Link::source);
  Buffer<Occurrence> all = find_occurrences(source, target, links, longest);
  const int64_t count = std::ssize(all);
  const auto source_hash = [&](int64_t at) { return phrase_hash(all[at].source().in(source.values)); };
  const auto target_hash = [&](int64_t at) { return phrase_hash(all[at].target().in(target.values)); };
  const auto fetch_target = [&](int32_t at, int32_t sooner, bool visiting) {
    prefetch(&all[at].target_start);
    if (!visiting) prefetch(&target.values[all[sooner].target_start]);
  };
  for_groups(count, target_hash, fetch_target, [&](int64_t, std::span<Keyed> group) {
    for (const Keyed& member : group) all[member.item].target_count = static_cast<int32_t>(group.size());
  });

  OrientationCounts prior;
  prior.fill(1);
  for_tasks_in_order(kParts, kHashCost * count, [&](int64_t part) {
    for (int64_t at = count * part / kParts; at < count * (part + 1) / kParts; ++at) note(prior, all[at]);
  });
  for (double& share : prior) share *= kOrientationPrior / (count + kOrientations);

  const auto score = [&](std::span<const Keyed> same, double source_count) {
    const auto weight = [](const Buffer<float>& weights, Phrase phrase) {
      return std::accumulate(&weights[phrase.start], &weights[phrase.start] + phrase.length, 0.f);
    };
    const double together = same.size();
    PhraseScores scores;
    scores[kDirect] = std::log(together / source_count);
    scores[kInverse] = std::log(together / all[same[0].item].target_count);
    scores[kLexicalDirect] = scores[kLexicalInverse] = -INFINITY;
    OrientationCounts counts = prior;
    for (const Keyed& member : same) {
      const Occurrence& occurrence = all[member.item];
      scores[kLexicalDirect] = std::max(scores[kLexicalDirect], weight(target_weights, occurrence.target()));
      scores[kLexicalInverse] = std::max(scores[kLexicalInverse], weight(source_weights, occurrence.source()));
      note(counts, occurrence);
    }
    for (size_t k = 0; k < counts.size(); ++k)
      scores[kPrevious + k] = std::log(static_cast<float>(counts[k] / (together + kOrientationPrior)));
    return scores;
  };
  std::vector<PhraseArrays<Growing>> parts(shards_for(count));
  const auto fetch_pair = [&](int32_t at, int32_t sooner, bool visiting) {
    prefetch(&all[at]);
    const Occurrence& next = all[sooner];
    if (!visiting) return prefetch(&source.values[next.source_start]);
    prefetch(&target.values[next.target_start]);
    prefetch(&source_weights[next.source_start]), prefetch(&target_weights[next.target_start]);
  };
  for_groups(count, source_hash, fetch_pair, [&](int64_t shard, std::span<Keyed> group) {
    auto& part = parts[shard];
    part.sources.push_back(all[group[0].item].source()), part.first.push_back(std::ssize(part.targets));
    for (Keyed& member : group) member.key = target_hash(member.item);
    std::ranges::sort(group);
    for_runs(group, [&](std::span<Keyed> same) {
      part.targets.push_back({all[same[0].item].target(), static_cast<int32_t>(same.size())});
      part.scores.push_back(score(same, group.size()));
    });
  });
  all = Buffer<Occurrence>();
  return join(parts);
}

PhraseTable::PhraseTable(PhraseArrays<View> arrays, View<int32_t> source_text, View<int32_t> target_text)
    : PhraseArrays<View>(arrays), target_text(target_text), hashes_(sources.size()) {
  const auto require = [](bool condition) { PYDL_CHECK(Value, condition, "its phrase table is damaged"); };
  const auto require_within = [&](Phrase phrase, View<int32_t> text) {
    require(phrase.start >= 0 && phrase.length >= 1 && phrase.length <= kMaxPhrase &&
            phrase.start <= std::ssize(text) - phrase.length);
  };
  require(first.size() == sources.size() + 1 && scores.size() == targets.size() && std::ranges::is_sorted(first));
  require(first.front() == 0 && first.back() == std::ssize(targets));
  const int64_t count = std::ssize(sources);
  for_tasks(kParts, kWordCost * count, [&](int64_t part) {
    for (int64_t i = count * part / kParts; i < count * (part + 1) / kParts; ++i) {
      require_within(sources[i], source_text);
      hashes_[i] = phrase_hash(sources[i].in(source_text));
      for (int64_t at = first[i]; at < first[i + 1]; ++at) {
        require_within(targets[at].phrase, target_text);
        require(targets[at].count >= 1);
        require(std::ranges::all_of(scores[at], [](float score) { return std::abs(score) < 1e6f; }));
      }
    }
  });
  require(std::ranges::is_sorted(hashes_));
}

std::pair<int64_t, int64_t> PhraseTable::find(View<int32_t> words) const {
  const auto [begin, end] = std::ranges::equal_range(hashes_, phrase_hash(words));
  return {begin - hashes_.begin(), end - hashes_.begin()};
}

}  // namespace pydl::text
