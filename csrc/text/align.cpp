#include "text/align.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "text/prefetch.h"
#include "text/word_table.h"

namespace pydl::text {
namespace {

constexpr int kSource = 0, kTarget = 1;
constexpr int32_t kFree = -1;
constexpr float kOne = 1 << 24;       // in fixed point
constexpr float kMostCount = 1e11f;   // fits in fixed point
constexpr float kLeastCount = 1e-5f;  // smaller posteriors are not worth a write to shared memory
constexpr float kLeastListed = 0.01f;
constexpr float kUnaligned = 0.1f;  // the chance that a word has no partner
constexpr float kPrior = 0.1f;      // links to new partners that every word starts with
constexpr float kJumpPrior = 10;    // jumps to the next word; half as many for each word farther from it
// Once training is over, a pair of words that was linked once is better than none.
constexpr float kFinalDiscount = 0.99f;
// A longer pair is taken in windows, so that time and memory grow with its length and not with the square.
constexpr int64_t kWindow = 256;
constexpr int64_t kPiece = 64 * kWindow;  // the most words in one task
constexpr Nanoseconds kCellCost = 40, kSlotCost = 10;

int64_t fixed(float count) { return static_cast<int64_t>(count * kOne); }
void add(int64_t& total, int64_t count) { std::atomic_ref(total).fetch_add(count, std::memory_order_relaxed); }

void raise_to(int64_t& largest, int64_t count) {
  const std::atomic_ref shared(largest);
  for (int64_t seen = shared.load(std::memory_order_relaxed); seen < count;)
    if (shared.compare_exchange_weak(seen, count, std::memory_order_relaxed)) break;
}

// Baseline x86-64 has no instruction for this, and the library's call would cost more than the rest of a cell.
int shared_bits(const Spelling& a, const Spelling& b) {
  const auto nibbles = [](uint64_t x) {
    x -= x >> 1 & 0x5555555555555555;
    return (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
  };
  const uint64_t x = nibbles(a.bits[0] & b.bits[0]) + nibbles(a.bits[1] & b.bits[1]);
  return static_cast<int>(((x & 0x0F0F0F0F0F0F0F0F) + (x >> 4 & 0x0F0F0F0F0F0F0F0F)) * 0x0101010101010101 >> 56);
}

// Dice's coefficient, in sixteenths.
int likeness(const Spelling& a, const Spelling& b) { return 32 * shared_bits(a, b) / (a.size + b.size); }

struct Resemblance {
  float factor, logarithm;
};
// By likeness: 1 up to a quarter, and then rising evenly in its logarithm to 1000 from 0.8.
const std::array<Resemblance, 17> kResemblance = [] {
  std::array<Resemblance, 17> table;
  for (int k = 0; k <= 16; ++k) {
    const float logarithm = std::log(1000.f) * std::clamp((k / 16.f - 0.25f) / 0.55f, 0.f, 1.f);
    table[k] = {std::exp(logarithm), logarithm};
  }
  return table;
}();

// Cuts a pair along its diagonal into parts of at most `limit` words a side, and visits those that have both sides.
template <class Visit>
void cut(const Pairs& text, int64_t pair, int64_t limit, const Visit& visit) {
  const std::span source = text[kSource].sentences[pair], target = text[kTarget].sentences[pair];
  const int64_t parts = ceil_div(std::max(source.size(), target.size()), limit);
  for (int64_t k = 0; k < parts; ++k) {
    const auto part = [&](std::span<const int32_t> words) {
      return words.first(words.size() * (k + 1) / parts).subspan(words.size() * k / parts);
    };
    if (!part(source).empty() && !part(target).empty()) visit(std::array{part(source), part(target)});
  }
}

Nanoseconds cost_of(std::span<const std::array<std::span<const int32_t>, 2>> parts) {
  double cells = 0;
  for (const auto& [source, target] : parts) cells += source.size() * lesser(target.size(), 2 * kWindow);
  return kCellCost * cells;
}

}  // namespace

Spelling::Spelling(std::u32string_view word) {
  char32_t previous = 0;
  const auto note = [&](char32_t letter) {
    const uint64_t bit = mix(mix(0, std::exchange(previous, letter)), letter) >> 57;
    bits[bit / 64] |= uint64_t{1} << bit % 64;
  };
  for (const char32_t letter : word)
    if (letter < 0x300 || letter > 0x36F) note(letter);  // accents, in decomposed text
  note(0);
  size = std::popcount(bits[0]) + std::popcount(bits[1]);
}

void AlignmentCounts::check() const {
  const auto require = [](bool condition) { PYDL_CHECK(Value, condition, "its alignment tables are damaged"); };
  const auto require_counts = [&](const std::vector<float>& values, size_t size) {
    const auto is_count = [](float value) { return value >= 0 && value < kMostCount; };
    require(values.size() == size && std::ranges::all_of(values, is_count));
    require(std::accumulate(values.begin(), values.end(), 0.0) < kMostCount);
  };
  for (const int side : {kSource, kTarget}) {
    require(!unlisted[side].empty());
    require_counts(unlisted[side], unaligned[side].size()), require_counts(unaligned[side], unlisted[side].size());
    require_counts(jumps[side], kJumpKinds);
  }
  require(first.size() == unlisted[kSource].size() + 1 && std::ranges::is_sorted(first));
  require(first.front() == 0 && first.back() == std::ssize(partners));
  require(std::ranges::all_of(partners, [&](int32_t id) { return id >= 0 && id < std::ssize(unlisted[kTarget]); }));
  require_counts(links, partners.size()), require_counts(largest, partners.size());
  require(std::ranges::equal(largest, links, std::less_equal()));
}

struct Aligner::Scratch {
  std::array<Trellis, 2> trellis;  // with that side observed
  std::array<Jumps, 2> jumps;
  std::array<std::vector<int32_t>, 2> ids;
  std::vector<int64_t> slots;  // of each cell, as the next
  std::vector<float> resemblances;
  std::vector<std::pair<int64_t, float>> agreed;  // slots, and what they gain
};

Aligner::Aligner(AlignmentCounts counts, Pairs text) : earlier_(std::move(counts)), text_(std::move(text)) {
  for (int64_t pair = 0; pair < text_[kSource].sentences.size(); ++pair)
    cut(text_, pair, kWindow, [&](Window window) { windows_.push_back(window); });
  list_pairs();
  recall_earlier();
  estimate();
}

int64_t Aligner::home(int32_t source, int32_t target) const {
  const uint64_t hash = static_cast<uint32_t>(target) * 0x9E3779B9u;
  return starts_[source] + static_cast<int64_t>(hash * (starts_[source + 1] - starts_[source]) >> 32);
}

// The pair's slot, or the free one that it would take.
int64_t Aligner::find(int32_t source, int32_t target, int64_t at) const {
  while (slots_[at].partner != target && slots_[at].partner != kFree)
    if (++at == starts_[source + 1]) at = starts_[source];
  return at;
}

// Each source word goes through its own windows, so that threads share nothing and the table gets its exact size.
void Aligner::list_pairs() {
  std::vector<int64_t> first(words(kSource) + 2);
  const auto for_sources = [&](const auto& visit) {
    for_tasks_in_order(std::ssize(windows_), kSlotCost * text_[kSource].sentences.values.size(), [&](int64_t at) {
      for (const int32_t word : windows_[at][kSource]) visit(text_[kSource].ids[word], at);
    });
  };
  for_sources([&](int32_t source, int64_t) { ++first[source + 2]; });
  std::partial_sum(first.begin(), first.end(), first.begin());
  Buffer<uint32_t> places(first.back());
  for_sources([&](int32_t source, int64_t at) { places[first[source + 1]++] = static_cast<uint32_t>(at); });

  const Nanoseconds cost = cost_of(windows_) / 10 + kSlotCost * earlier_.partners.size();
  const auto for_partners = [&](const auto& begin, const auto& visit) {
    for_tasks(words(kSource), cost, std::vector<int32_t>(words(kTarget), kFree), [&](int32_t source, auto& seen) {
      const auto note = [&](int32_t target) {
        if (std::exchange(seen[target], source) != source) visit(source, target);
      };
      begin(source);
      for (int64_t i = earlier_.first[source]; i < earlier_.first[source + 1]; ++i) note(earlier_.partners[i]);
      for (int64_t i = first[source], last = first.back() - 1; i < first[source + 1]; ++i) {
        prefetch(&windows_[places[lesser(i + 8, last)]][kTarget]);
        prefetch(windows_[places[lesser(i + 4, last)]][kTarget].data());
        if (i == first[source] || places[i] != places[i - 1])
          for (const int32_t word : windows_[places[i]][kTarget]) note(text_[kTarget].ids[word]);
      }
    });
  };
  starts_.assign(words(kSource) + 1, 0);
  for_partners([](int32_t) {}, [&](int32_t source, int32_t) { ++starts_[source + 1]; });
  for (int32_t source = 0; source < words(kSource); ++source)
    starts_[source + 1] = starts_[source] + starts_[source + 1] * 3 / 2 + 1;
  slots_.resize(starts_.back()), tallies_.resize(starts_.back());
  for_partners(
      [&](int32_t source) {
        std::fill(slots_.data() + starts_[source], slots_.data() + starts_[source + 1], Slot{kFree, 0});
      },
      [&](int32_t source, int32_t target) { slots_[find(source, target, home(source, target))].partner = target; });
}

void Aligner::recall_earlier() {
  for_tasks(words(kSource), kSlotCost * slots_.size(), [&](int32_t source) {
    std::fill(tallies_.data() + starts_[source], tallies_.data() + starts_[source + 1], Tally{});
    for (int64_t i = earlier_.first[source]; i < earlier_.first[source + 1]; ++i) {
      const int32_t target = earlier_.partners[i];
      tallies_[find(source, target, home(source, target))] = {fixed(earlier_.links[i]), fixed(earlier_.largest[i])};
    }
  });
  for (const int side : {kSource, kTarget}) {
    unaligned_[side].resize(words(side)), jump_counts_[side].resize(kJumpKinds);
    std::ranges::transform(earlier_.unaligned[side], unaligned_[side].begin(), fixed);
    std::ranges::transform(earlier_.jumps[side], jump_counts_[side].begin(), fixed);
  }
}

void Aligner::estimate() {
  const float discount = windows_.empty() ? kFinalDiscount : 1;
  std::array<std::vector<Tally>, 2> totals = {std::vector<Tally>(words(kSource)), std::vector<Tally>(words(kTarget))};
  for_tasks(words(kSource), kSlotCost * slots_.size(), [&](int32_t source) {
    Tally total = {};
    for (int64_t at = starts_[source]; at < starts_[source + 1]; ++at) {
      const auto [links, largest] = tallies_[at];
      slots_[at].weight = (links - largest + (1 - discount) * largest) / kOne;
      if (!links) continue;
      total.links += links, total.largest += largest;
      add(totals[kTarget][slots_[at].partner].links, links), add(totals[kTarget][slots_[at].partner].largest, largest);
    }
    totals[kSource][source] = total;
  });
  double all_novel = 0;
  for (const int side : {kSource, kTarget}) {
    words_[side].resize(words(side));
    double all_unaligned = 0;
    for (int32_t id = 0; id < words(side); ++id) {
      const float extra = earlier_.unlisted[side][id] + kPrior;
      const float novel = discount * totals[side][id].largest / kOne + extra;
      const float unaligned = unaligned_[side][id] / kOne + novel;
      words_[side][id] = {novel, (1 - kUnaligned) / ((totals[side][id].links + unaligned_[side][id]) / kOne + extra),
                          unaligned};
      all_novel += novel / 2, all_unaligned += unaligned;
    }
    for (Word& word : words_[side]) word.unaligned *= static_cast<float>(kUnaligned / all_unaligned);
    // Before any jump is counted, the next word is the likeliest.
    for (int k = 0; k < kJumpKinds; ++k)
      jumps_[side][k] =
          jump_counts_[side][k] / kOne + std::ldexp(kJumpPrior, k + 1 == kJumpKinds ? -1 : -std::abs(k - kReach - 1));
    const float all = std::accumulate(jumps_[side].begin(), jumps_[side].end(), 0.f);
    for (float& jump : jumps_[side]) jump /= all;
  }
  novel_scale_ = static_cast<float>(1 / all_novel);
}

// Leaves the posteriors of both directions in `scratch`, and returns the sum of their log likelihoods.
double Aligner::infer(const Pairs& text, Window window, bool hmm, Scratch& scratch) const {
  const int sources = std::ssize(window[kSource]), targets = std::ssize(window[kTarget]);
  for (const int side : {kSource, kTarget}) {
    scratch.trellis[side].reset(std::ssize(window[side]), std::ssize(window[1 - side]));
    scratch.ids[side].clear();
    for (int i = 0; const int32_t word : window[side]) {
      scratch.ids[side].push_back(text[side].ids[word]);
      prefetch(&text[side].spellings[word]);
      if (side == kSource) prefetch(&starts_[text[side].ids[word]]);
      scratch.trellis[side].unaligned(i++) = words_[side][text[side].ids[word]].unaligned;
    }
  }
  scratch.slots.resize(sources * targets), scratch.resemblances.resize(sources * targets);
  float usual = 0;
  for (int i = 0, cell = 0; i < sources; ++i) {
    const Spelling& spelling = text[kSource].spellings[window[kSource][i]];
    for (int j = 0; j < targets; ++j, ++cell) {
      prefetch(&slots_[scratch.slots[cell] = home(scratch.ids[kSource][i], scratch.ids[kTarget][j])]);
      const Resemblance alike = kResemblance[likeness(spelling, text[kTarget].spellings[window[kTarget][j]])];
      scratch.resemblances[cell] = alike.factor, usual += alike.logarithm;
    }
  }
  // Where all words look alike, as codes do, spelling must not drown the counts.
  const float novel_scale = novel_scale_ / std::exp(usual / (sources * targets));
  for (int i = 0, cell = 0; i < sources; ++i) {
    const int32_t source = scratch.ids[kSource][i];
    const float novel = words_[kSource][source].novel * novel_scale, scale = words_[kSource][source].scale;
    for (int j = 0; j < targets; ++j, ++cell) {
      const int32_t target = scratch.ids[kTarget][j];
      const Word& word = words_[kTarget][target];
      const int64_t slot = scratch.slots[cell] = find(source, target, scratch.slots[cell]);
      const float weight = slots_[slot].weight + novel * word.novel * scratch.resemblances[cell];
      scratch.trellis[kTarget].row(j)[i] = weight * scale;
      scratch.trellis[kSource].row(i)[j] = weight * word.scale;
    }
  }
  double likelihood = 0;
  for (const int side : {kSource, kTarget})
    likelihood += hmm ? scratch.trellis[side].hmm(jumps_[side], scratch.jumps[side]) : scratch.trellis[side].model1();
  return likelihood;
}

void Aligner::count(Window window, bool hmm, Scratch& scratch) {
  const int sources = std::ssize(window[kSource]), targets = std::ssize(window[kTarget]);
  // An atomic addition waits for its cache line before the next one can ask for its own, so all are fetched first.
  scratch.agreed.resize(sources * targets);
  size_t links = 0;
  for (int i = 0; i < sources; ++i)
    for (int j = 0; j < targets; ++j) {
      const float agreed = scratch.trellis[kTarget].row(j)[i] * scratch.trellis[kSource].row(i)[j];
      scratch.agreed[links] = {scratch.slots[i * targets + j], agreed};
      links += agreed > kLeastCount;
    }
  const std::span counted = std::span(scratch.agreed).first(links);
  for (const auto& [slot, agreed] : counted) prefetch(&tallies_[slot]);
  for (const auto& [slot, agreed] : counted)
    add(tallies_[slot].links, fixed(agreed)), raise_to(tallies_[slot].largest, fixed(agreed));
  for (const int side : {kSource, kTarget}) {
    for (int i = 0; const int32_t id : scratch.ids[side])
      add(unaligned_[side][id], fixed(scratch.trellis[side].unaligned(i++)));
    for (int k = 0; hmm && k < kJumpKinds; ++k) add(jump_counts_[side][k], fixed(scratch.jumps[side][k]));
  }
}

double Aligner::train(bool hmm) {
  const FlushDenormals flush;
  recall_earlier();
  std::vector<double> likelihoods(windows_.size());
  for_tasks(std::ssize(windows_), cost_of(windows_), Scratch{}, [&](int64_t at, Scratch& scratch) {
    likelihoods[at] = infer(text_, windows_[at], hmm, scratch);
    count(windows_[at], hmm, scratch);
  });
  estimate();
  int64_t seen = 0;
  for (const auto& [source, target] : windows_) seen += source.size() + target.size();
  return -std::accumulate(likelihoods.begin(), likelihoods.end(), 0.0) / greater(seen, 1);
}

AlignmentCounts Aligner::counts() const {
  AlignmentCounts counts{.first = {0}, .unlisted = earlier_.unlisted};
  for_tasks_in_order(words(kSource), kSlotCost * slots_.size(), [&](int64_t source) {
    for (int64_t at = starts_[source]; at < starts_[source + 1]; ++at) {
      const float links = tallies_[at].links / kOne;
      if (links >= kLeastListed) {
        counts.partners.push_back(slots_[at].partner);
        counts.links.push_back(links), counts.largest.push_back(tallies_[at].largest / kOne);
      } else if (links > 0) {
        counts.unlisted[kSource][source] += links, counts.unlisted[kTarget][slots_[at].partner] += links;
      }
    }
    counts.first.push_back(std::ssize(counts.partners));
  });
  for (const int side : {kSource, kTarget}) {
    for (const Fixed count : unaligned_[side]) counts.unaligned[side].push_back(count / kOne);
    for (const Fixed count : jump_counts_[side]) counts.jumps[side].push_back(count / kOne);
  }
  return counts;
}

// The links of a long pair stray from its diagonal, so each window starts at a link from the middle of the last one.
void Aligner::align_piece(const Pairs& text, Window piece, bool hmm, Symmetrize how, Scratch& scratch,
                          std::vector<Link>& links) const {
  for (Link done = {0, 0}; !piece[kSource].empty() && !piece[kTarget].empty();) {
    const int64_t longer = std::max(piece[kSource].size(), piece[kTarget].size());
    const auto share = [&](int side) {
      return static_cast<int>(ceil_div(piece[side].size() * lesser(longer, kWindow), longer));
    };
    const int sources = share(kSource), targets = share(kTarget);
    infer(text, {piece[kSource].first(sources), piece[kTarget].first(targets)}, hmm, scratch);
    const std::vector found = choose_links(scratch.trellis[kTarget], scratch.trellis[kSource], sources, targets, how);
    Link next = {sources, targets};
    if (longer > kWindow) {
      std::vector<Link> middle;
      for (const Link link : found)
        if (link.source >= sources * 3 / 8 && link.source < sources * 5 / 8) middle.push_back(link);
      // The median, since a stray link must not lead the way.
      std::ranges::sort(middle, {}, [](Link link) { return std::pair(link.target - link.source, link.source); });
      next = middle.empty() ? Link{sources / 2, targets / 2} : middle[middle.size() / 2];
      if (std::max(next.source, next.target) < kWindow / 4) next = {sources / 2, targets / 2};
    }
    for (const Link link : found)
      if (link.source < next.source && link.target < next.target)
        links.push_back({done.source + link.source, done.target + link.target});
    piece = {piece[kSource].subspan(next.source), piece[kTarget].subspan(next.target)};
    done = {done.source + next.source, done.target + next.target};
  }
}

std::vector<std::vector<Link>> Aligner::align(const Pairs& text, bool hmm, Symmetrize how) const {
  const FlushDenormals flush;
  std::vector<Window> pieces;
  std::vector<int64_t> owners;
  for (int64_t pair = 0; pair < text[kSource].sentences.size(); ++pair)
    cut(text, pair, kPiece, [&](Window piece) { pieces.push_back(piece), owners.push_back(pair); });
  std::vector<std::vector<Link>> found(pieces.size()), links(text[kSource].sentences.size());
  for_tasks(std::ssize(pieces), cost_of(pieces), Scratch{}, [&](int64_t at, Scratch& scratch) {
    align_piece(text, pieces[at], hmm, how, scratch, found[at]);
    const auto start = [&](int side) { return pieces[at][side].data() - text[side].sentences[owners[at]].data(); };
    for (Link& link : found[at]) link.source += start(kSource), link.target += start(kTarget);
  });
  for (size_t at = 0; at < pieces.size(); ++at) {
    std::vector<Link>& own = links[owners[at]];
    if (own.empty())
      own = std::move(found[at]);
    else
      own.insert(own.end(), found[at].begin(), found[at].end());
  }
  return links;
}

}  // namespace pydl::text
