// word2vec with negative sampling. A window's words share their negatives, so it costs three small matrix products
// and fetches seven new rows. A stretch of text is planned first, so that those rows can be asked for early.
#include "cpu/word2vec_tile.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kLongestStretch = 2 * kNoiseSpan;
constexpr Nanoseconds kStretchTime = 1e6;
constexpr int kAhead = 2;  // groups

struct PlannedGroup : OutputGroup {
  real signs[kSlots];  // as in formula::contrast, or 0 for none
};

struct Workspace {
  TrainWords::Context* contexts;  // of each turn
  PlannedGroup* groups;
  int32_t* negatives;  // [kNoiseSets, negatives]
  InputRow* inputs;
  real *scores, *mean, *gradient;
  real* spare;  // zeros, which stand for a missing output
  int64_t bytes;
};

Workspace workspace(const TrainWords& train, int64_t length, char* memory) {
  const int64_t width = train.descent.input.width, most = 2 * train.window;
  const int64_t turns = length * train.turns(static_cast<int>(most));
  Carver carver{memory};
  return {carver.take<TrainWords::Context>(turns),
          carver.take<PlannedGroup>(turns * train.groups()),
          carver.take<int32_t>(kNoiseSets * train.negatives),
          carver.take<InputRow>(most),
          carver.take<real>(kTurn * kSlots),
          carver.take<real>(width),
          carver.take<real>(width),
          carver.take<real>(width),
          carver.used};
}

// The sets of a position's span. In a loop of their own, their cache misses overlap.
void draw_negatives(const TrainWords& train, int64_t at, int32_t* sets) {
  for (int set = 0; set < kNoiseSets; ++set)
    for (int k = 1; k <= train.negatives; ++k) {
      *sets = train.negative(at / kNoiseSpan * kNoiseSpan + set, 0, k);
      __builtin_prefetch(train.tolerances + *sets++);
    }
}

// Returns the number of turns.
int64_t plan(const TrainWords train, int64_t begin, int64_t end, float share, const Workspace work) {
  int64_t planned = 0;
  PlannedGroup* group = work.groups;
  for (int64_t at = begin; at < end; ++at) {
    if (at == begin || at % kNoiseSpan == 0) draw_negatives(train, at, work.negatives);
    const TrainWords::Context context = train.context(at);
    const float lr = train.descent.lr(at, train.count);
    for (int turn = 0; turn < train.turns(context.size); ++turn) {
      work.contexts[planned++] = train.cbow ? context : context.turn(turn);
      const int32_t* drawn = work.negatives + at % kNoiseSets * train.negatives;
      for (int first = 0; first <= train.negatives; first += kGroup, ++group)
#pragma GCC unroll 6
        for (int k = 0; k < kGroup; ++k) {
          const int32_t id = train.output(at, first + k, [&]() PYDL_LAMBDA {
            return turn ? train.negative(at, turn, first + k) : drawn[first + k - 1];
          });
          group->rows[k] = id < 0 ? work.spare : row_of(train.descent.output, id);
          group->rates[k] = id < 0 ? 0 : train.rate(lr, train.tolerances[id].output, share);
          group->signs[k] = id < 0 ? 0 : first + k ? 1 : -1;
        }
    }
  }
  return planned;
}

// Replaces the scores of `count` inputs by their slopes.
PYDL_INLINE void take_slopes(real* scores, int count, const PlannedGroup& group, LogisticLoss& loss) {
  for (int i = 0; i < count * kSlots; i += kLanes) {
    Vec signs;
    if constexpr (kLanes <= kSlots) {
      signs = Vec::load(group.signs + i % kSlots);
    } else {
      signs = Vec::load(group.signs, kSlots);
      signs = shuffle<picks::Blocks<kLanes / 2, 0>>(signs, i + kSlots < count * kSlots ? signs : Vec(0));
    }
    loss.slopes(Vec::load(scores + i), signs).store(scores + i);
  }
}

template <bool kCbow>
Tally train_stretch(const TrainWords train, int64_t begin, int64_t end, float share, const Workspace work) {
  const RowTable table = train.descent.input;
  const int64_t width = table.width, planned = plan(train, begin, end, share, work);
  const PlannedGroup *group = work.groups, *const last = group + planned * train.groups() - 1;
  const InputRow mean{work.mean, work.gradient, 1};
  LogisticLoss loss;
  int64_t losses = 0;
  for (int64_t p = 0; p < planned; ++p) {
    const TrainWords::Context context = work.contexts[p];
    if (const int64_t at = context.centre + train.window + kAhead; at < train.count && table.has(train.text[at]))
      for (int64_t c = 0; c < width; c += kLine) prefetch_line(row_of(table, train.text[at]) + c);
    const float lr = train.descent.lr(context.centre, train.count);
    for (int i = 0; i < context.size; ++i) {
      const int32_t id = train.text[context[i]];
      work.inputs[i] = {row_of(table, id), row_of(table, id), train.rate(lr, train.tolerances[id].input, share)};
    }
    if constexpr (kCbow) {
      average(context.size, [&](int64_t i) PYDL_LAMBDA { return work.inputs[i].values; }, width, work.mean);
      __builtin_memset(work.gradient, 0, width * sizeof(real));
    }
    const InputRow* inputs = kCbow ? &mean : work.inputs;
    const int count = kCbow ? 1 : context.size;
    for (int g = 0; g < train.groups(); ++g, ++group) {
      score(inputs, count, *group, width, work.scores, kSlots);
      take_slopes(work.scores, count, *group, loss);
      descend(inputs, count, *group, width, work.scores, kSlots, group[lesser(kAhead, last - group)]);
    }
    if constexpr (kCbow)
      for (int i = 0; i < context.size; ++i)
        add_step(work.inputs[i].stepped, work.inputs[i].rate, work.gradient, width);
    losses += count;
  }
  return {loss.total(), static_cast<double>(losses)};
}

}  // namespace

template <>
void Backend::run(const Context& context, const TrainWords& train) {
  const auto width = static_cast<double>(train.descent.input.width), inputs = train.window + 1.0;
  const Nanoseconds per_word = width * (train.cbow ? 0.1 * inputs + train.groups() : 0.5 * inputs * train.groups());
  const int64_t length = greater(1, lesser(kLongestStretch, static_cast<int64_t>(kStretchTime / per_word)));
  const Nanoseconds cost = per_word * static_cast<double>(train.count);
  const int threads = train.workers(threads_for(cost));
  const auto stretch = train.cbow ? train_stretch<true> : train_stretch<false>;
  train_stretches(context, train.descent, train.count, length, cost, threads, workspace(train, length, nullptr).bytes,
                  [&](int64_t begin, int64_t end, char* memory) {
                    return stretch(train, begin, end, 1.0f / threads, workspace(train, length, memory));
                  });
}

}  // namespace pydl::cpu::PYDL_COPY
