// The conditional random field, a sequence to a task and the next step's tags across the lanes. Every sum is taken
// around its own largest term, so no spread of the scores can make it underflow.
#include "kernels/crf.h"

#include "cpu/first_fault.h"
#include "cpu/fold.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Highest {
  using Total = PlainTotal<Highest>;
  static PYDL_INLINE Vec identity() { return Vec(-kInfinity); }
  static PYDL_INLINE Vec merge(Vec a, Vec b) { return select(b != b, b, max(b, a)); }  // keeps a NaN
};

// What can be subtracted from terms whose largest is `top`.
PYDL_INLINE Vec origin(Vec top) { return select(top == Vec(-kInfinity), Vec(0), top); }

PYDL_INLINE Nanoseconds cost_of(const CrfChains& c) {
  return static_cast<double>(c.batch * c.steps) * (40 + 2.5 * static_cast<double>(c.tags * ceil_div(c.tags, kLanes)));
}

struct Chain {
  Chain(const CrfChains& chains, int64_t sequence)
      : c(chains),
        tags(c.tags),
        first(sequence * c.steps),
        last(c.kept_before(first + c.steps, first)),
        moves(static_cast<const real*>(c.moves)),
        exits(moves + (tags + 1) * tags) {}

  PYDL_INLINE const real* emissions(int64_t at) const { return static_cast<const real*>(c.emissions) + at * tags; }
  PYDL_INLINE real* alpha(int64_t at) const { return static_cast<real*>(c.alpha) + at * tags; }
  PYDL_INLINE real* inflow(int64_t at) const { return static_cast<real*>(c.inflow) + at * tags; }
  PYDL_INLINE Vec leaving(int64_t j, int64_t n) const {
    return Vec::load(alpha(last) + j, n) + Vec::load(exits + j, n);
  }

  // Fills alpha and inflow at one step, and returns what was taken off alpha.
  real advance(int64_t before, int64_t at, bool maxima) const {
    real *into = inflow(at), *next = alpha(at);
    const real *previous = alpha(greater(before, 0)), *emitted = emissions(at);
    for (int64_t j = 0; j < tags; j += kLanes) {
      const int64_t n = lesser(kLanes, tags - j);
      Vec flow = Vec::load(moves + tags * tags + j, n);
      if (before >= 0) {
        const auto term = [&](int64_t i) PYDL_LAMBDA { return Vec(previous[i]) + Vec::load(moves + i * tags + j, n); };
        flow = Highest::identity();
        if (maxima) {
          for (int64_t i = 0; i < tags; ++i) flow = Highest::merge(flow, term(i));
        } else {
          for (int64_t i = 0; i < tags; ++i) flow = max(flow, term(i));
          const Vec top = origin(flow);
          Vec sum(0);
          for (int64_t i = 0; i < tags; ++i) sum += exp_nonpositive(term(i) - top);
          flow = top + log(sum);
        }
      }
      flow.store(into + j, n);
      (flow + Vec::load(emitted + j, n)).store(next + j, n);
    }
    const Vec top =
        origin(fold_row<Highest>(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { return Vec::load(next + j, n); }));
    for_vectors(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { (Vec::load(next + j, n) - top).store(next + j, n); });
    return top[0];
  }

  // The inflow of the path's end.
  real finish(bool maxima) const {
    const Vec highest = fold_row<Highest>(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { return leaving(j, n); });
    if (maxima) return highest[0];
    const Vec top = origin(highest);
    const Vec sum = fold_row<Sum>(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { return exp(leaving(j, n) - top); });
    return (top + log(sum))[0];
  }

  void trace(int64_t* best) const {
    const real* onward = exits;  // the moves to the tag that was chosen last
    for (int64_t at = last, stride = 1; at >= 0; at = c.kept_before(at, first), stride = tags) {
      const real* scores = alpha(at);
      int64_t choice = 0;
      real top = -kInfinity;
      for (int64_t i = 0; i < tags; ++i)
        if (const real score = scores[i] + onward[i * stride]; score > top) top = score, choice = i;
      best[at] = choice;
      onward = moves + choice;
    }
  }

  // Rescales probabilities to a sum of 1, so that rounding does not build up along the sequence.
  void normalise(real* p) const {
    const Vec sum = fold_row<Sum>(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { return Vec::load(p + j, n); });
    const Vec scale = select(sum == Vec(0), sum, Vec(1) / sum);
    for_vectors(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { (Vec::load(p + j, n) * scale).store(p + j, n); });
  }

  void add_scaled(real* to, const real* p, real factor) const {
    for_vectors(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA {
      fma(Vec(factor), Vec::load(p + j, n), Vec::load(to + j, n)).store(to + j, n);
    });
  }

  // A step's row of `demissions` holds the probabilities of its tags until the step before has been made from them.
  void differentiate(real dout, real* demissions, real* dmoves) const {
    const real factor = c.gold ? -dout : dout;
    real *p = demissions + last * tags, *dexits = dmoves + (tags + 1) * tags;
    const Vec total = origin(Vec(finish(false)));
    for_vectors(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { exp(leaving(j, n) - total).store(p + j, n); });
    normalise(p);
    add_scaled(dexits, p, factor);
    if (c.gold) dexits[c.gold_at(last)] += dout;
    for (int64_t at = last, before; at >= 0; at = before) {
      before = c.kept_before(at, first);
      p = demissions + at * tags;
      if (before < 0) {
        add_scaled(dmoves + tags * tags, p, factor);
      } else {
        const real *into = inflow(at), *previous = alpha(before);
        real* earlier = demissions + before * tags;
        for (int64_t i = 0; i < tags; ++i) {
          real* drow = dmoves + i * tags;
          earlier[i] = fold_row<Sum>(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA {
            const Vec share = Vec(previous[i]) + Vec::load(moves + i * tags + j, n) - origin(Vec::load(into + j, n));
            const Vec pair = Vec::load(p + j, n) * exp_nonpositive(min(Vec(0), share));
            fma(Vec(factor), pair, Vec::load(drow + j, n)).store(drow + j, n);
            return pair;
          })[0];
        }
        normalise(earlier);
      }
      for_vectors(tags, [&](int64_t j, int64_t n) PYDL_LAMBDA { (Vec::load(p + j, n) * Vec(factor)).store(p + j, n); });
      if (!c.gold) continue;
      p[c.gold_at(at)] += dout;
      dmoves[(before < 0 ? tags : c.gold_at(before)) * tags + c.gold_at(at)] += dout;
    }
  }

  const CrfChains& c;
  const int64_t tags, first, last;  // `last` is the last kept position, or -1
  const real *const moves, *const exits;
};

}  // namespace

template <>
void Backend::run(const Context& context, const CrfForward& crf) {
  const CrfChains& c = crf.chains;
  const FlushDenormals flush;
  FirstFault fault;
  parallel_tasks(c.batch, cost_of(c), threads_for(cost_of(c)), [&](int64_t sequence, int) {
    const Chain chain(c, sequence);
    double total = 0, gold = 0;  // both grow with the length, while their difference may not
    int64_t from = c.tags;
    for (int64_t at = chain.first, before = -1; at < chain.first + c.steps; ++at) {
      if (crf.best) crf.best[at] = -1;
      if (!c.keeps(at)) continue;
      total += chain.advance(before, at, crf.best);
      before = at;
      if (!c.gold) continue;
      const int64_t tag = c.gold_at(at);
      if (tag != c.gold[at]) fault.report(at, c.gold[at]);
      gold += static_cast<double>(chain.moves[from * c.tags + tag]) + chain.emissions(at)[tag];
      from = tag;
    }
    if (chain.last >= 0) {
      total += chain.finish(crf.best);
      if (c.gold) gold += chain.exits[from];
      if (crf.best) chain.trace(crf.best);
    }
    static_cast<real*>(crf.out)[sequence] = static_cast<real>(!c.gold              ? total
                                                              : gold == -kInfinity ? gold
                                                                                   : gold - total);
  });
  fault.raise_if_any(context.op, Fault::Label, c.tags);
}

template <>
void Backend::run(const Context&, const CrfBackward& crf) {
  const CrfChains& c = crf.chains;
  const FlushDenormals flush;
  parallel_tasks(crf.parts, cost_of(c), threads_for(cost_of(c)), [&](int64_t part, int) {
    real* dmoves = static_cast<real*>(crf.dmoves) + part * (c.tags + 2) * c.tags;
    for (int64_t sequence = part; sequence < c.batch; sequence += crf.parts)
      if (const Chain chain(c, sequence); chain.last >= 0)
        chain.differentiate(static_cast<const real*>(crf.dout)[sequence], static_cast<real*>(crf.demissions), dmoves);
  });
}

}  // namespace pydl::cpu::PYDL_COPY
