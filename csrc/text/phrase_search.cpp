// A stack holds the hypotheses that have translated the same number of words. It is filled from a heap of all ways to
// extend the earlier stacks, ordered by estimates, so that the language model only sees the promising ones.
#include "text/phrase_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "text/phrase_scoring.h"

namespace pydl::text {
namespace {

using Coverage = unsigned __int128;
static_assert(kLongestPiece < 128);

constexpr int32_t kNone = -1;
constexpr int64_t kTriesPerHypothesis = 4;  // extensions that are scored for each place in a stack
constexpr Nanoseconds kHypothesisCost = 1500;

Coverage span_bits(int begin, int end) { return (Coverage{1} << end) - (Coverage{1} << begin); }
bool covers(Coverage coverage, int word) { return coverage >> word & 1; }

int lowest_bit(Coverage bits) {
  const auto low = static_cast<uint64_t>(bits);
  return low ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<uint64_t>(bits >> 64));
}

struct Hypothesis {
  Coverage coverage;
  const Option* option;  // the last; null at the start
  int32_t parent;
  int32_t worse;   // the best of the hypotheses that were merged into this one, which in turn leads to the next
  int32_t state;   // of the language model
  float language;  // its score of the last option
  float score;
  float future;  // the estimate for the words that are left

  int end() const { return option ? option->end : 0; }
};

struct Candidate {
  bool operator<(const Candidate& other) const { return priority < other.priority; }
  float priority;
  float future;
  const Option *option, *last;  // the one to try, and the last of the same span
  int32_t parent;
};

// A way to a hypothesis: `step`, which is it or one that was merged into it, after way number `rank` to its parent.
struct Way {
  bool operator<(const Way& other) const { return score < other.score; }
  float score;
  int32_t step, rank;
  uint64_t words;  // their hash, once the way is taken
};

struct Ways {
  std::vector<Way> taken;  // best first, and each with other words
  std::vector<Way> heap;
  std::optional<Way> last;  // the latest from the heap, whose successors are not yet in it
};

class Search {
 public:
  Search(const PhraseSearch& search, const SearchInput& input, const SearchOptions& settings)
      : longest_(search.longest), settings_(settings), language_(search.language), options_(search, input, settings) {}

  std::vector<Translation> run(View<int32_t> sentence) {
    length_ = static_cast<int>(sentence.size());
    language_.clear();
    options_.collect(sentence, language_);
    int32_t state = LanguageCache::kNoContext;
    language_.advance(state, NGramModel::kStart);
    all_.assign(1, {.parent = kNone, .worse = kNone, .state = state, .future = options_.future(0, length_)});
    heaps_.resize(longest_), stack_.assign(1, 0);
    for (int done = 0; done < length_; fill(++done))
      for (const int32_t hypothesis : stack_) offer(hypothesis, done);
    return best_translations(stack_[0]);
  }

  // Where to cut a long sentence: after the word in the later part of a piece that most likely ends a sentence.
  int cut(View<int32_t> piece) {
    language_.clear();
    options_.collect(piece, language_);
    std::pair<float, int> best = {-INFINITY, 0};
    for (int end = kLongestPiece / 4; end <= std::ssize(piece); ++end) {
      int32_t state = LanguageCache::kNoContext;
      options_.read(options_.of(end - 1, end)[0], state, language_);
      best = std::max(best, {language_.advance(state, NGramModel::kEnd), end});
    }
    return best.second;
  }

 private:
  // Calls add(feature, value) for the features of putting `option` after `previous`, which is null at the start.
  template <class Add>
  void order_features(const Option* previous, const Option& option, bool finishes, const Add& add) const {
    const int end = previous ? previous->end : 0;
    const int how = option.begin == end ? kMonotone : previous && option.end == previous->begin ? kSwap : kApart;
    const auto add_score = [&](const Option& of, int score) { add(score, (*of.scores)[score]); };
    add(kDistortion, std::abs(option.begin - end));
    add_score(option, kPrevious + how);
    if (previous) add_score(*previous, kNext + how);
    if (finishes) add_score(option, kNext + int{option.end == length_ ? kMonotone : kApart});
  }

  float order_score(const Option* previous, const Option& option, bool finishes) const {
    float score = 0;
    order_features(previous, option, finishes, [&](int k, float value) { score += settings_.weights[k] * value; });
    return score;
  }

  // The search must still jump back to the first word that it has left out.
  float jump_ahead(int gap, int end) const { return settings_.weights[kDistortion] * std::max(end - gap, 0); }

  // No phrase ends more than the limit beyond the first gap, so every hypothesis can be finished.
  void offer(int32_t index, int done) {
    const Hypothesis& from = all_[index];
    const int gap = lowest_bit(~from.coverage), limit = settings_.distortion_limit;
    for (int begin = gap, free_begin = gap; begin < std::min(length_, gap + limit + 1); ++begin) {
      if (covers(from.coverage, begin)) free_begin = begin + 1;
      if (free_begin > begin || std::abs(begin - from.end()) > limit) continue;
      const int free_end = lowest_bit((from.coverage | Coverage{1} << length_) >> begin) + begin;
      const float others = from.future - options_.future(free_begin, free_end) + options_.future(free_begin, begin);
      const int last_end = std::min({free_end, begin + longest_, begin == gap ? length_ : gap + limit});
      for (int end = begin + 1; end <= last_end; ++end) {
        const View<Option> options = options_.of(begin, end);
        if (options.empty()) continue;
        const float future = others + options_.future(end, free_end);
        const float priority = from.score + options[0].estimate + order_score(from.option, options[0], false) + future +
                               (begin == gap ? 0 : jump_ahead(gap, end));
        heaps_[(done + end - begin) % longest_].push_back({priority, future, &options.front(), &options.back(), index});
      }
    }
  }

  // Hypotheses that agree in all of this score alike from here on.
  static uint64_t signature(const Hypothesis& h) {
    uint64_t hash = mix(mix(0, static_cast<uint64_t>(h.coverage)), static_cast<uint64_t>(h.coverage >> 64));
    hash = mix(hash, static_cast<uint64_t>(h.state) << 32 | h.option->begin << 8 | h.option->end);
    for (int k = kNext; k < kPhraseScores; ++k) hash = mix(hash, std::bit_cast<uint32_t>((*h.option->scores)[k]));
    return hash;
  }

  Hypothesis extend(const Candidate& candidate, bool finishes) {
    const Hypothesis& from = all_[candidate.parent];
    const Option& option = *candidate.option;
    Hypothesis h = {from.coverage | span_bits(option.begin, option.end), &option, candidate.parent, kNone, from.state};
    h.language = options_.read(option, h.state, language_);
    if (finishes) h.language += language_.advance(h.state, NGramModel::kEnd);
    h.score = from.score + option.own + settings_.weights[kLanguage] * h.language +
              order_score(from.option, option, finishes);
    h.future = candidate.future;
    return h;
  }

  // Puts a hypothesis among those with its signature, which are listed from the best down.
  void merge(int32_t& best, const Hypothesis& h) {
    if (best != kNone && settings_.count == 1) {
      if (h.score > all_[best].score) all_[best] = h;
      return;
    }
    all_.push_back(h);
    int32_t* link = &best;
    while (*link != kNone && all_[*link].score >= h.score) link = &all_[*link].worse;
    all_.back().worse = std::exchange(*link, static_cast<int32_t>(all_.size()) - 1);
  }

  void fill(int done) {
    std::vector<Candidate>& heap = heaps_[done % longest_];
    const bool finishes = done == length_;
    std::make_heap(heap.begin(), heap.end());
    stack_.clear(), signatures_.clear();
    for (int64_t tries = kTriesPerHypothesis * settings_.beam; tries > 0 && !heap.empty(); --tries) {
      std::pop_heap(heap.begin(), heap.end());
      Candidate& candidate = heap.back();
      const Hypothesis h = extend(candidate, finishes);
      const auto [number, is_new] = signatures_.add(finishes ? 0 : signature(h));
      if (is_new) stack_.push_back(kNone);
      merge(stack_[number], h);
      if (candidate.option == candidate.last) {
        heap.pop_back();
      } else {
        candidate.priority += candidate.option[1].estimate - candidate.option[0].estimate, ++candidate.option;
        std::push_heap(heap.begin(), heap.end());
      }
    }
    heap.clear();
    if (std::ssize(stack_) <= settings_.beam) return;
    ranked_.clear();
    for (const int32_t index : stack_) {
      const Hypothesis& h = all_[index];
      ranked_.emplace_back(-(h.score + h.future + jump_ahead(lowest_bit(~h.coverage), h.end())), index);
    }
    std::ranges::nth_element(ranked_, ranked_.begin() + settings_.beam);
    stack_.resize(settings_.beam);
    for (int k = 0; k < settings_.beam; ++k) stack_[k] = ranked_[k].second;
  }

  // Way number `rank` to a hypothesis of a stack, or null. Ways are found only when asked for, as by Huang and Chiang.
  // Many give the same words, and dropping those at each hypothesis keeps their number from multiplying.
  const Way* way_to(int32_t index, int32_t rank) {
    const auto [at, is_new] = ways_.try_emplace(index);
    Ways& ways = at->second;
    const auto queue = [&](int32_t step, int32_t before) {
      const Hypothesis& h = all_[step];
      float score = h.score;
      if (before > 0) {
        const Way* way = way_to(h.parent, before);
        if (!way) return;
        score += way->score - all_[h.parent].score;
      }
      ways.heap.push_back({score, step, before});
      std::push_heap(ways.heap.begin(), ways.heap.end());
    };
    if (is_new && all_[index].option) queue(index, 0);
    if (is_new && !all_[index].option) ways.taken.push_back({0, index, 0, 0});
    while (std::ssize(ways.taken) <= rank) {
      if (const std::optional last = std::exchange(ways.last, std::nullopt)) {
        queue(last->step, last->rank + 1);
        if (last->rank == 0 && all_[last->step].worse != kNone) queue(all_[last->step].worse, 0);
      }
      if (ways.heap.empty()) return nullptr;
      std::pop_heap(ways.heap.begin(), ways.heap.end());
      Way way = ways.last.emplace(ways.heap.back());
      ways.heap.pop_back();
      way.words = phrase_hash(all_[way.step].option->words, way_to(all_[way.step].parent, way.rank)->words);
      if (signatures_.add(mix(way.words, index)).second) ways.taken.push_back(way);
    }
    return &ways.taken[rank];
  }

  Translation translation(Way way) {
    std::vector<const Hypothesis*> steps;
    for (; all_[way.step].option; way = *way_to(all_[way.step].parent, way.rank)) steps.push_back(&all_[way.step]);
    Translation result;
    const Option* previous = nullptr;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const Option& option = *(*step)->option;
      const auto add = [&](int k, float value) { result.features[k] += value; };
      for (int k = 0; const float value : option.own_features()) add(k++, value);
      add(kLanguage, (*step)->language);
      order_features(std::exchange(previous, &option), option, step + 1 == steps.rend(), add);
      result.words.insert(result.words.end(), option.words.begin(), option.words.end());
    }
    return result;
  }

  std::vector<Translation> best_translations(int32_t last) {
    ways_.clear(), signatures_.clear();
    std::vector<Translation> results;
    for (int32_t rank = 0; rank < settings_.count && way_to(last, rank); ++rank)
      results.push_back(translation(*way_to(last, rank)));
    return results;
  }

  int longest_, length_ = 0;
  SearchOptions settings_;
  LanguageCache language_;
  Options options_;
  Numbering signatures_;
  std::vector<Hypothesis> all_;
  std::vector<std::vector<Candidate>> heaps_;  // of the next stacks, in a ring
  std::vector<int32_t> stack_;
  std::vector<std::pair<float, int32_t>> ranked_;
  std::unordered_map<int32_t, Ways> ways_;
};

// The best ways to choose one translation of each piece. Halving keeps the copying near linear.
std::vector<Translation> combine(std::span<std::vector<Translation>> pieces, const SearchOptions& options) {
  if (pieces.size() <= 1) return pieces.empty() ? std::vector<Translation>(1) : std::move(pieces[0]);
  const std::vector heads = combine(pieces.first(pieces.size() / 2), options);
  const std::vector tails = combine(pieces.subspan(pieces.size() / 2), options);
  std::vector<std::tuple<float, int, int>> choices;
  const auto loss = [&](const std::vector<Translation>& list, int rank) {
    return std::max(dot(list[0].features, options.weights) - dot(list[rank].features, options.weights), 0.f);
  };
  for (int head = 0; head < std::ssize(heads); ++head)
    for (int tail = 0; tail < std::min<int>(tails.size(), options.count / (head + 1)); ++tail)
      choices.emplace_back(loss(heads, head) + loss(tails, tail), head, tail);
  std::ranges::sort(choices);
  std::vector<Translation> results;
  std::unordered_set<uint64_t> seen;
  for (const auto& [_, head, tail] : choices) {
    Translation both = heads[head];
    both.words.insert(both.words.end(), tails[tail].words.begin(), tails[tail].words.end());
    for (int k = 0; k < kFeatures; ++k) both.features[k] += tails[tail].features[k];
    if (seen.insert(phrase_hash(both.words)).second) results.push_back(std::move(both));
    if (std::ssize(results) == options.count) break;
  }
  return results;
}

}  // namespace

std::vector<std::vector<Translation>> PhraseSearch::translate(const SearchInput& input,
                                                              const SearchOptions& options) const {
  const Search blank(*this, input, options);
  const Nanoseconds cost = kHypothesisCost * options.beam * input.sentences.values.size();
  std::vector<View<int32_t>> pieces;
  std::vector<int64_t> first = {0};
  // A task cuts off one piece, so that Ctrl-C is answered however long a line is. Spare tasks do nothing.
  int64_t done = 0;
  const int64_t most = input.sentences.size() + std::ssize(input.sentences.values) / (kLongestPiece / 4);
  Search cutter = blank;
  for_tasks_in_order(most, cost, [&](int64_t) {
    if (std::ssize(first) > input.sentences.size()) return;
    const View<int32_t> rest = input.sentences[first.size() - 1].subspan(done);
    const size_t length = rest.size() > kLongestPiece ? cutter.cut(rest.first(kLongestPiece)) : rest.size();
    if (length) pieces.push_back(rest.first(length));
    done = length < rest.size() ? done + length : 0;
    if (!done) first.push_back(std::ssize(pieces));
  });
  std::vector<std::vector<Translation>> found(pieces.size()), results(input.sentences.size());
  for_tasks(std::ssize(pieces), cost, blank, [&](int64_t at, Search& search) { found[at] = search.run(pieces[at]); });
  for_tasks(std::ssize(results), cost / options.beam, [&](int64_t at) {
    results[at] = combine(std::span(found).subspan(first[at], first[at + 1] - first[at]), options);
  });
  return results;
}

}  // namespace pydl::text
