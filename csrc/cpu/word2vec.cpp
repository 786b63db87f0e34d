// word2vec with negative sampling. A window's words share their negatives, so it costs three small matrix products
// and fetches seven new rows. A stretch of text is planned first, so that those rows can be asked for early.
#include "cpu/word2vec_copies.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kLongestStretch = 2 * kNoiseSpan;
constexpr Nanoseconds kStretchTime = 1e6;
constexpr int kAhead = 2;  // groups

// An input row's use is an occurrence of its word, and an output row's is one step.
constexpr int32_t kInputUsesPerMerge = 16, kOutputUsesPerMerge = 64;
constexpr int64_t kMostCopiedBytes = 8 << 20;  // of one table

struct Tables {
  OwnRows input, output;
};

// How many rows from the first each thread should have copies of. A copied row learns about `threads` times as slowly,
// so its word must be far commoner than the average one.
int64_t rows_to_copy(const TrainWords& train, int threads) {
  const RowTable& table = train.descent.input;
  if (threads == 1) return 0;
  double load = 0;
  for (int64_t id = 0; id < table.rows; ++id) load += 1 / train.tolerances[id].input;
  const double least = load / static_cast<double>(table.rows) * threads * threads / 2;
  // Copying all must take little time beside the training.
  const int64_t most =
      lesser(lesser(table.rows, kMostCopiedBytes / sizeof(real) / table.width), train.count / (64 * threads));
  int64_t count = 0;
  while (count < most && 1 / train.tolerances[count].input >= least) ++count;
  return count;
}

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
int64_t plan(const TrainWords train, int64_t begin, int64_t end, float share, const Workspace work, Tables& tables) {
  int64_t planned = 0;
  PlannedGroup* group = work.groups;
  for (int64_t at = begin; at < end; ++at) {
    if (at == begin || at % kNoiseSpan == 0) draw_negatives(train, at, work.negatives);
    const TrainWords::Context context = train.context(at);
    const float lr = train.descent.lr(at, train.count);
    if (context.size) tables.input.count_use(train.text[at]);
    for (int turn = 0; turn < train.turns(context.size); ++turn) {
      work.contexts[planned++] = train.cbow ? context : context.turn(turn);
      const int32_t* drawn = work.negatives + at % kNoiseSets * train.negatives;
      for (int first = 0; first <= train.negatives; first += kGroup, ++group)
#pragma GCC unroll 6
        for (int k = 0; k < kGroup; ++k) {
          const int32_t id = train.output(at, first + k, [&]() PYDL_LAMBDA {
            return turn ? train.negative(at, turn, first + k) : drawn[first + k - 1];
          });
          if (id >= 0) tables.output.count_use(id);
          group->rows[k] = id < 0 ? work.spare : tables.output.row(id);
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

// Steps each input by the gradient, and leaves that zero.
PYDL_INLINE void spread(real* gradient, const InputRow* inputs, int count, int64_t width) {
  for_strips(width, [&](int64_t c, auto n) PYDL_LAMBDA {
    Vec parts[n.value];
    for (int v = 0; v < n.value; ++v)
      parts[v] = Vec::load(gradient + c + v * kLanes), Vec(0).store(gradient + c + v * kLanes);
    for (int i = 0; i < count; ++i) {
      const Vec rate(inputs[i].rate);
      real* row = inputs[i].stepped + c;
      for (int v = 0; v < n.value; ++v) fma(rate, parts[v], Vec::load(row + v * kLanes)).store(row + v * kLanes);
    }
  });
}

template <bool kCbow>
Tally train_stretch(const TrainWords train, int64_t begin, int64_t end, float share, const Workspace work,
                    Tables tables) {
  const RowTable table = train.descent.input;
  const int64_t width = table.width, planned = plan(train, begin, end, share, work, tables);
  const PlannedGroup *group = work.groups, *const last = group + planned * train.groups() - 1;
  const InputRow mean{work.mean, work.gradient, 1};
  LogisticLoss loss;
  int64_t losses = 0;
  for (int64_t p = 0; p < planned; ++p) {
    const TrainWords::Context context = work.contexts[p];
    if (const int64_t at = context.centre + train.window + kAhead; at < train.count && table.has(train.text[at]))
      for (int64_t c = 0; c < width; c += kLine) prefetch_line(tables.input.row(train.text[at]) + c);
    const float lr = train.descent.lr(context.centre, train.count);
    for (int i = 0; i < context.size; ++i) {
      const int32_t id = train.text[context[i]];
      real* row = tables.input.row(id);
      work.inputs[i] = {row, row, train.rate(lr, train.tolerances[id].input, share)};
    }
    if constexpr (kCbow)
      average(context.size, [&](int64_t i) PYDL_LAMBDA { return work.inputs[i].values; }, width, work.mean);
    const InputRow* inputs = kCbow ? &mean : work.inputs;
    const int count = kCbow ? 1 : context.size;
    for (int g = 0; g < train.groups(); ++g, ++group) {
      score(inputs, count, *group, width, work.scores, kSlots);
      take_slopes(work.scores, count, *group, loss);
      descend(inputs, count, *group, width, work.scores, kSlots, group[lesser(kAhead, last - group)]);
    }
    if constexpr (kCbow) spread(work.gradient, work.inputs, context.size, width);
    losses += count;
  }
  tables.input.merge_due(), tables.output.merge_due();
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
  const int64_t copied = rows_to_copy(train, threads);
  const auto carve = [&](Carver& carver) PYDL_LAMBDA {
    return Tables{{train.descent.input, copied, threads, kInputUsesPerMerge, carver},
                  {train.descent.output, copied, threads, kOutputUsesPerMerge, carver}};
  };
  Carver size{nullptr};
  carve(size);
  const Scratch copies(context, greater(1, threads * size.used));
  const auto tables_of = [&](int64_t worker) PYDL_LAMBDA {
    Carver carver{copies.as<char>() + worker * size.used};
    return carve(carver);
  };
  parallel_tasks(threads, static_cast<Nanoseconds>(size.used), threads,
                 [&](int64_t worker, int) { tables_of(worker).input.start(), tables_of(worker).output.start(); });
  train_stretches(context, train.descent, train.count, length, cost, threads, workspace(train, length, nullptr).bytes,
                  [&](int64_t begin, int64_t end, int worker, char* memory) {
                    return stretch(train, begin, end, 1.0f / threads, workspace(train, length, memory),
                                   tables_of(worker));
                  });
  parallel_for(copied, static_cast<Nanoseconds>(size.used), [&](int64_t begin, int64_t end) {
    for (int worker = 0; worker < threads; ++worker)
      tables_of(worker).input.finish(begin, end), tables_of(worker).output.finish(begin, end);
  });
}

}  // namespace pydl::cpu::PYDL_COPY
