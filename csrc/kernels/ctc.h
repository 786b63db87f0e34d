// Contracts of connectionist temporal classification, with their kernels. A sequence's states are its labels with a
// blank before, between and after them. From one frame to the next a path stays, moves on by one state, or skips the
// blank between two labels that differ.
//
// Forward works with logarithms, which no length of sequence can push out of range. Backward walks the same recursion
// in reverse with the states' probabilities, so it needs no second table and no logarithm.
//
// The kernels take `Run`, which says how a member of a team holds kWidth neighbouring states: it has the types Real and
// Value, and load(pointer), store(pointer, value) and lane(value), which gives the first of them.
#pragma once

#include "kernels/scalar_math.h"

namespace pydl {

struct CtcSequences {
  // Each row of states has a margin in front, so that the neighbours of the first state can be read.
  static constexpr int64_t kMargin = 16;

  struct Span {
    int64_t frames, length;  // at most `steps`, and such that row_pitch(length) <= pitch
    int64_t start;           // of its labels in `targets`
  };

  int64_t batch, steps, classes, blank, pitch;  // batch > 0
  const Span* spans;                            // [batch]
  const int64_t* targets;                       // one outside [0, classes) is a Fault::Label
  bool per_label;                               // whether a loss is divided by its length, or by 1 if that is 0
  // [batch, steps + 2, pitch]. Row 0 holds 0 for a state that a skip can reach, and otherwise -inf. Row t + 1 holds the
  // log-probability of being in each state after t frames.
  void* table;

  PYDL_INLINE static int64_t row_pitch(int64_t length) { return kMargin + round_up(2 * length + 1, kMargin); }
  PYDL_INLINE bool has(int64_t label) const { return label >= 0 && label < classes; }

  template <class T>
  PYDL_INLINE T* rows_of(int64_t sequence) const {
    return static_cast<T*>(table) + sequence * (steps + 2) * pitch + kMargin;
  }

  template <class T>
  PYDL_INLINE T divisor(int64_t length) const {
    return per_label && length ? static_cast<T>(length) : T(1);
  }

  // Calls report(label) for the bad ones among this member's labels.
  template <class Team, class Report>
  PYDL_INLINE void check(int64_t sequence, Team team, const Report& report) const {
    const Span span = spans[sequence];
    for (int64_t i = team.member(); i < span.length; i += Team::kSize)
      if (!has(targets[span.start + i])) report(targets[span.start + i]);
  }
};

namespace formula {

// exp(peak) * (stay, move, skip) are the probabilities of three ways into a state.
template <class T>
struct Ways {
  T peak, stay, move, skip;

  PYDL_INLINE T sum() const { return stay + move + skip; }
};

template <class T>
PYDL_INLINE Ways<T> ways(T stay, T move, T skip) {
  T peak = select(stay > move, stay, move);
  peak = select(peak > skip, peak, skip);
  peak = select(peak == T(-INFINITY), T(0), peak);
  return {peak, exp(stay - peak), exp(move - peak), exp(skip - peak)};
}

// The ways into the states at `before`, in the row of the frame before.
template <class Run, class T>
PYDL_INLINE auto ways_from(const T* before, const T* skips) {
  return ways(Run::load(before), Run::load(before - 1), Run::load(before - 2) + Run::load(skips));
}

// The ways out of the last blank, at `last`, and of the label before it.
template <class Value, class T>
PYDL_INLINE Ways<Value> ways_out(const T* last) {
  return ways(Value(last[0]), Value(last[-1]), Value(-INFINITY));
}

template <class T>
PYDL_INLINE T log_sum(const Ways<T>& ways) {
  return ways.peak + log(ways.sum());
}

// What a way's share of the sum is multiplied by. A state that no way leads to passes nothing back.
template <class T>
PYDL_INLINE T per_way(T probability, const Ways<T>& ways) {
  return select(ways.sum() == T(0), T(0), probability / ways.sum());
}

}  // namespace formula

// losses[n] = minus the logarithm of the probability of all paths through sequence n. It also fills the table.
struct Ctc {
  CtcSequences sequences;
  const void* log_probs;  // [steps, batch, classes]
  int64_t strides[3];
  bool zero_infinity;
  void* losses;  // [batch]

  PYDL_INLINE int64_t items() const { return sequences.batch; }

  template <class Run, class Team>
  PYDL_INLINE void work(int64_t sequence, Team team) const {
    using T = typename Run::Real;
    const T never = -INFINITY;
    const CtcSequences::Span span = sequences.spans[sequence];
    const int64_t pitch = sequences.pitch, states = 2 * span.length + 1, padded = round_up(states, Run::kWidth);
    const int64_t* labels = sequences.targets + span.start;
    T *const skips = sequences.rows_of<T>(sequence), *const first = skips + pitch;
    for (int64_t s = team.member() - 2; s < padded; s += Team::kSize) {
      skips[s] = s > 1 && s < states && s % 2 && labels[s / 2] != labels[s / 2 - 1] ? T(0) : never;
      first[s] = s ? never : T(0);
    }
    // Each row starts as the frame's emissions.
    for (int64_t t = 0; t < span.frames; ++t) {
      const T* frame = static_cast<const T*>(log_probs) + t * strides[0] + sequence * strides[1];
      const T blank = frame[sequences.blank * strides[2]];
      T* row = first + (t + 1) * pitch;
      for (int64_t i = team.member(); i < span.length; i += Team::kSize)
        row[2 * i] = blank, row[2 * i + 1] = sequences.has(labels[i]) ? frame[labels[i] * strides[2]] : never;
      if (team.member()) continue;
      row[-2] = row[-1] = never;
      row[states - 1] = blank;
      for (int64_t s = states; s < padded; ++s) row[s] = never;
    }
    team.sync();  // the emissions are written
    for (T* row = first + pitch; row <= first + span.frames * pitch; row += pitch) {
      for (int64_t s = team.member() * Run::kWidth; s < states; s += Team::kSize * Run::kWidth)
        Run::store(row + s, formula::log_sum(formula::ways_from<Run>(row - pitch + s, skips + s)) + Run::load(row + s));
      team.sync();  // the row is whole
    }
    if (team.member()) return;
    const T* last = first + span.frames * pitch + states - 1;
    const T loss = -Run::lane(formula::log_sum(formula::ways_out<typename Run::Value>(last)));
    static_cast<T*>(losses)[sequence] = zero_infinity && loss == -never ? 0 : loss / sequences.divisor<T>(span.length);
  }
};

// The gradient of Ctc's losses, which is 0 for one that is infinite.
struct CtcBackward {
  CtcSequences sequences;
  const void* dlosses;  // [batch]
  void* dlog_probs;     // [steps, batch, classes], contiguous and zeros on entry
  void* scratch;        // [batch, 3, pitch]

  PYDL_INLINE int64_t items() const { return sequences.batch; }

  template <class Run, class Team>
  PYDL_INLINE void work(int64_t sequence, Team team) const {
    using T = typename Run::Real;
    const CtcSequences::Span span = sequences.spans[sequence];
    const int64_t pitch = sequences.pitch, states = 2 * span.length + 1;
    const int64_t* labels = sequences.targets + span.start;
    const T *const skips = sequences.rows_of<T>(sequence), *const first = skips + pitch;
    const T factor = -static_cast<const T*>(dlosses)[sequence] / sequences.divisor<T>(span.length);
    // The probability of each state after frame t, and the parts of it that came by a move and by a skip.
    T *const visits = static_cast<T*>(scratch) + sequence * 3 * pitch, *const moved = visits + pitch,
             *const skipped = moved + pitch;
    const auto out = formula::ways_out<typename Run::Value>(first + span.frames * pitch + states - 1);
    const auto each = formula::per_way(typename Run::Value(1), out);
    for (int64_t s = team.member(); s < pitch; s += Team::kSize) {
      visits[s] = s == states - 1 ? Run::lane(out.stay * each) : s == states - 2 ? Run::lane(out.move * each) : T(0);
      moved[s] = skipped[s] = 0;
    }
    const int64_t begin = team.member() * Run::kWidth, step = Team::kSize * Run::kWidth;
    for (int64_t t = span.frames - 1; t >= 0; --t) {
      team.sync();  // the visits are whole
      T* frame = static_cast<T*>(dlog_probs) + (t * sequences.batch + sequence) * sequences.classes;
      T blanks = team.member() ? T(0) : visits[states - 1];
      for (int64_t i = team.member(); i < span.length; i += Team::kSize) {
        blanks += visits[2 * i];
        if (sequences.has(labels[i])) team.add(frame + labels[i], factor * visits[2 * i + 1]);
      }
      blanks = team.sum(blanks);
      if (team.member() == 0) team.add(frame + sequences.blank, factor * blanks);
      team.sync();  // and have been read
      for (int64_t s = begin; s < states; s += step) {
        const auto ways = formula::ways_from<Run>(first + t * pitch + s, skips + s);
        const auto share = formula::per_way(Run::load(visits + s), ways);
        Run::store(visits + s, share * ways.stay);
        Run::store(moved + s, share * ways.move);
        Run::store(skipped + s, share * ways.skip);
      }
      team.sync();  // the parts are written
      for (int64_t s = begin; s < states; s += step)
        Run::store(visits + s, Run::load(visits + s) + Run::load(moved + s + 1) + Run::load(skipped + s + 2));
    }
  }
};

}  // namespace pydl
