#include "text/ngram_index.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"
#include "text/chosen.h"
#include "text/in_order.h"
#include "text/prefetch.h"

namespace pydl::text {
namespace {

// How full the tables are. Most searches are for the shortest n-grams, which are also the fewest.
constexpr double kLoads[] = {0.35, 0.5, 0.6};
constexpr int64_t kLookAhead = 16;
constexpr Nanoseconds kInsertCost = 20;

// The first slot of the bucket in which an n-gram belongs, plus the way in which it leaves its trace.
uint32_t home_of(uint32_t context, uint32_t word, uint64_t slots) {
  return ((context * 0x9E3779B97F4A7C15 + word * 0xC13FA9A902A6328F) >> 32) * slots >> 32;
}

// One more than the way that holds the n-gram, or 0.
uint32_t match(const int32_t* contexts, const int32_t* words, int32_t context, int32_t word) {
  using Four = int32_t __attribute__((vector_size(16), may_alias));
  const auto four = [](const int32_t* at) { return *reinterpret_cast<const Four*>(at); };
  const Four ways = (four(contexts) == context + 1) & ((four(words) & INT32_MAX) == word) & Four{1, 2, 3, 4};
  const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(ways);
  return static_cast<uint32_t>((low | high) >> 32 | low | high);
}

size_t after(size_t bucket, size_t buckets) { return bucket + 1 == buckets ? 0 : bucket + 1; }

// Without a branch, which could not be predicted.
float either(bool condition, float a, float b) {
  const uint32_t mask = -uint32_t{condition};
  return std::bit_cast<float>((std::bit_cast<uint32_t>(a) & mask) | (std::bit_cast<uint32_t>(b) & ~mask));
}

}  // namespace

NGramIndex::NGramIndex(const NGramModel& model) : word_backoff_(model.levels[0].backoff) {
  Table<int32_t> context_slots = model.levels[0].words;
  for (int k = 1; k < model.order(); ++k) {
    const NGramLevel &shorter = model.levels[k - 1], &level = model.levels[k];
    const size_t buckets = static_cast<size_t>(level.size() / (kLoads[lesser(k, std::ssize(kLoads)) - 1] * kWays)) + 1;
    PYDL_CHECK(Memory, buckets * kWays < INT32_MAX, "there are too many n-grams for a hash table");
    Bucket* table = levels_.emplace_back(buckets).data();
    // Each entry is first the slot of the n-gram's context, and then its own.
    Table<int32_t> slots(level.size());
    in_order(shorter.size(), kInsertCost, [&](int64_t i) {
      std::fill(slots.data() + shorter.first[i], slots.data() + shorter.first[i + 1], context_slots[i]);
    });
    in_order(level.size(), kInsertCost, [&](int64_t i) {
      const int64_t ahead = lesser(i + kLookAhead, level.size() - 1);
      prefetch(table + home_of(slots[ahead], level.words[ahead], buckets * kWays) / kWays);
      const uint32_t home = home_of(slots[i], level.words[i], buckets * kWays);
      size_t at = home / kWays;
      for (; table[at].contexts[kWays - 1]; at = after(at, buckets)) table[at].words[home % kWays] |= INT32_MIN;
      Bucket& bucket = table[at];
      const int way = !!bucket.contexts[0] + !!bucket.contexts[1] + !!bucket.contexts[2];
      bucket.contexts[way] = slots[i] + 1, bucket.words[way] = level.words[i];
      bucket.probability[way] = level.probability[i];
      if (k + 1 < model.order()) bucket.backoff[way] = level.backoff[i];
      slots[i] = static_cast<int32_t>(at * kWays + way);
    });
    context_slots = std::move(slots);
  }
}

// From each word, a chain of ever longer n-grams runs until one is not listed. All chains take a step in turn, and ask
// for the bucket of their next one.
void NGramIndex::refine(std::span<const int32_t> words, float* scores) const {
  if (levels_.empty()) return;
  struct Chain {
    uint32_t context;  // its slot, or in the first step its id
    uint32_t home;
    float backoff;
  } chains[kMostWords];
  Chosen running[kMostWords / kMostChosen];
  const int count = static_cast<int>(words.size()), groups = static_cast<int>(ceil_div(count, kMostChosen));
  for (int i = 0, before = NGramModel::kEnd; i < count; before = words[i++]) {
    const uint32_t context = before == NGramModel::kEnd ? NGramModel::kStart : before;
    chains[i] = {context, home_of(context, words[i], levels_[0].size() * kWays), word_backoff_[context]};
    prefetch(&levels_[0][chains[i].home / kWays]);
  }
  for (int group = 0; group < groups; ++group)
    running[group] = ~Chosen{0} >> greater(0, (group + 1) * kMostChosen - count);
  for (int k = 0; k < std::ssize(levels_); ++k) {
    const Table<Bucket>& longer = levels_[lesser(k + 1, std::ssize(levels_) - 1)];
    const Bucket *table = levels_[k].data(), *next = longer.data();
    const size_t buckets = levels_[k].size(), next_slots = longer.size() * kWays;
    const int last = next == table ? 0 : count - 1;  // from this word on no chain goes further
    for (int group = 0; group < groups; ++group) {
      Chosen going = 0;
      for_chosen(running[group], [&](int member) {
        Chain& chain = chains[group * kMostChosen + member];
        const int i = group * kMostChosen + member + k;
        const int32_t word = words[i];
        size_t at = chain.home / kWays;
        uint32_t listed;
        for (;; at = after(at, buckets)) {
          listed = match(table[at].contexts, table[at].words, chain.context, word);
          const uint32_t traced = table[at].words[chain.home % kWays] < 0;
          if (listed >= traced) break;  // one branch for both, since it is nearly always taken
        }
        const uint32_t way = (listed - 1) % kWays, slot = at * kWays + way;
        scores[i] = either(listed, table[at].probability[way], scores[i] + chain.backoff);
        const uint32_t goes_on = (listed != 0) & (word != NGramModel::kEnd) & (i < last);
        chain = {slot, home_of(slot, words[i + (i < last)], next_slots), table[at].backoff[way]};
        prefetch(next + (chain.home / kWays & -goes_on));
        going |= Chosen{goes_on} << member;
      });
      running[group] = going;
    }
  }
}

}  // namespace pydl::text
