// The classifier on bags of rows. With few labels the time goes into fetching the bags' rows, which are asked for a
// text ahead. With many it goes into the output table, so several texts share each pass over it.
#include "cpu/fold.h"
#include "cpu/word2vec_tile.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int kLargestBatch = 16;
constexpr int64_t kLabelsPerText = 16;  // of the table, for each text of a batch
// Below this loss a step changes next to nothing, yet its writes would take the common rows from the other threads.
constexpr double kFittedLoss = 3e-3;
constexpr Nanoseconds kStretchTime = 1e5;

struct Workspace {
  real *means, *gradients;  // [batch, width]
  real *scores, *slopes;    // [batch, pitch]
  real* spare;              // zeros, which fill up the last group
  int64_t pitch, bytes;
};

Workspace workspace(const TrainBags& train, int batch, char* memory) {
  const int64_t width = train.descent.input.width, pitch = round_up(train.descent.output.rows + kSlots, kLine);
  Carver carver{memory};
  return {carver.take<real>(batch * width),
          carver.take<real>(batch * width),
          carver.take<real>(batch * pitch),
          carver.take<real>(batch * pitch),
          carver.take<real>(width),
          pitch,
          carver.used};
}

PYDL_INLINE OutputGroup group_from(const RowTable& table, int64_t first, real rate, real* spare) {
  OutputGroup group;
  for (int k = 0; k < kGroup; ++k)
    group.rows[k] = first + k < table.rows ? row_of(table, first + k) : spare, group.rates[k] = rate;
  return group;
}

struct Largest {
  using Total = PlainTotal<Largest>;
  static PYDL_INLINE Vec identity() { return Vec(-kInfinity); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return max(a, b); }
};

PYDL_INLINE void scale(real* slopes, int64_t labels, real factor) {
  for (int64_t i = 0; i < labels; i += kLanes) (Vec::load(slopes + i) * Vec(factor)).store(slopes + i);
}

// These two write the slopes of a text's scores, and return its loss.

double softmax(int64_t labels, const TrainBags::Text& text, const real* scores, real* slopes) {
  const Vec top = fold_row<Largest>(labels, [&](int64_t i, int64_t) PYDL_LAMBDA { return Vec::load(scores + i); });
  const Vec sum = fold_row<Sum>(labels, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    const Vec term = select(Mask::first(n), exp_nonpositive(Vec::load(scores + i) - top), Vec(0));
    return term.store(slopes + i), term;
  });
  scale(slopes, labels, 1 / sum[0]);
  const real log_sum = log(sum)[0], share = 1 / static_cast<real>(text.label_count);
  double loss = 0;
  for (int64_t i = 0; i < text.label_count; ++i) {
    const int32_t label = text.labels[i];
    slopes[label] -= share;
    loss += share * (top[0] - scores[label] + log_sum);
  }
  return loss;
}

double one_vs_all(int64_t labels, const TrainBags::Text& text, const real* scores, real* slopes) {
  // `slopes` first holds the signs, which leave out the text's own labels.
  for_vectors(labels, [&](int64_t i, int64_t n) PYDL_LAMBDA { Vec(1).store(slopes + i, n); });
  for (int64_t i = 0; i < text.label_count; ++i) slopes[text.labels[i]] = 0;
  LogisticLoss others;
  const Vec sum = fold_row<Sum>(labels, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    const Vec slope = others.slopes(Vec::load(scores + i), Vec::load(slopes + i, n));
    return slope.store(slopes + i), slope;
  });
  scale(slopes, labels, TrainBags::restraint(text, sum[0]));
  double loss = others.total();
  for (int64_t i = 0; i < text.label_count; ++i) {
    const int32_t label = text.labels[i];
    const auto own = formula::contrast(Vec(scores[label]), Vec(-1));
    slopes[label] = own.slope[0];
    loss += own.loss[0];
  }
  return loss;
}

// The text of a turn, with its ids checked too.
TrainBags::Text checked_text(const TrainBags& train, int64_t turn) {
  TrainBags::Text text = train.text(turn);
  for (int64_t i = 0; i < text.size; ++i)
    if (!train.descent.input.has(text.ids[i]))
      text.flaw = {Fault::Index, text.ids[i], train.descent.input.rows}, text.size = 0;
  return text;
}

// One step for `count` texts. It asks for the rows of `next` while it writes those of the last.
double train_batch(const TrainBags& train, const TrainBags::Text* texts, int count, const TrainBags::Text& next,
                   real lr, const Workspace& work) {
  const RowTable input = train.descent.input, output = train.descent.output;
  const int64_t width = input.width, pitch = work.pitch;
  InputRow means[kLargestBatch];
  for (int t = 0; t < count; ++t) {
    means[t] = {work.means + t * width, work.gradients + t * width, 1};
    const int32_t* ids = texts[t].ids;
    average(texts[t].size, [&](int64_t i) PYDL_LAMBDA { return row_of(input, ids[i]); }, width, work.means + t * width);
  }
  __builtin_memset(work.gradients, 0, count * width * sizeof(real));
  for (int64_t first = 0; first < output.rows; first += kGroup)
    score(means, count, group_from(output, first, 0, work.spare), width, work.scores + first, pitch);
  double loss = 0;
  for (int t = 0; t < count; ++t)
    loss += (train.one_vs_all ? one_vs_all : softmax)(output.rows, texts[t], work.scores + t * pitch,
                                                      work.slopes + t * pitch);
  if (loss < kFittedLoss) {
    // The next text is likely to be fitted too, so its rows are asked for only to be read.
    for (int64_t i = 0; i < next.size; ++i)
      for (int64_t c = 0; c < width; c += kLine) __builtin_prefetch(row_of(input, next.ids[i]) + c);
    return loss;
  }
  for (int64_t first = 0; first < output.rows; first += kGroup)
    descend(means, count, group_from(output, first, -lr, work.spare), width, work.slopes + first, pitch,
            group_from(output, first + kGroup, 0, work.spare));
  for (int t = 0; t < count; ++t) {
    const TrainBags::Text text = texts[t];
    const real rate = -lr / static_cast<real>(text.size);
    const int64_t upcoming = t + 1 == count ? next.size : 0;
    for (int64_t i = 0; i < greater(text.size, upcoming); ++i) {
      if (i < upcoming)
        for (int64_t c = 0; c < width; c += kLine) prefetch_line(row_of(input, next.ids[i]) + c);
      if (i < text.size)
        add_step(row_of(input, text.ids[i]), rate * static_cast<const real*>(train.row_rates)[text.ids[i]],
                 means[t].stepped, width);
    }
  }
  return loss;
}

}  // namespace

template <>
void Backend::run(const Context& context, const TrainBags& train) {
  const int64_t labels = train.descent.output.rows;
  const double rows = static_cast<double>(train.bags.size) / static_cast<double>(greater(train.texts, 1));
  const Nanoseconds per_text = static_cast<double>(train.descent.input.width) * (1 + 0.2 * rows + 0.06 * labels);
  const Nanoseconds cost = per_text * static_cast<double>(train.count);
  // Where few texts may be under way, a batch of half the size is still worth more than more threads.
  const int64_t wanted = greater(1, lesser(kLargestBatch, labels / kLabelsPerText));
  const int threads = static_cast<int>(greater(1, lesser(threads_for(cost), train.at_once / ceil_div(wanted, 2))));
  const int batch = static_cast<int>(lesser(wanted, train.at_once / threads));
  const int64_t length = round_up(1 + static_cast<int64_t>(kStretchTime / per_text), batch);
  int64_t flawed_turn = -1;
  train_stretches(context, train.descent, train.count, length, cost, threads, workspace(train, batch, nullptr).bytes,
                  [&](int64_t begin, int64_t end, int, char* memory) {
                    const Workspace work = workspace(train, batch, memory);
                    TrainBags::Text texts[kLargestBatch];
                    Tally tally{};
                    int count = 0;
                    for (int64_t turn = begin; turn <= end; ++turn) {
                      const TrainBags::Text next = turn < end ? checked_text(train, turn) : TrainBags::Text{};
                      if (next.flaw.fault != Fault::None) __atomic_store_n(&flawed_turn, turn, __ATOMIC_RELAXED);
                      if (count == batch || (turn == end && count)) {
                        const real lr = train.descent.lr(turn - count, train.count);
                        tally.loss += train_batch(train, texts, count, next, lr, work);
                        tally.count += count, count = 0;
                      }
                      if (next.size) texts[count++] = next;
                    }
                    return tally;
                  });
  if (flawed_turn < 0) return;
  const TrainBags::Flaw flaw = checked_text(train, flawed_turn).flaw;
  raise_fault(context.op, flaw.fault, flaw.value, flaw.limit);
}

}  // namespace pydl::cpu::PYDL_COPY
