// The losses that pick one of several classes, and connectionist temporal classification.
#include "kernels/class_losses.h"

#include "cpu/first_fault.h"
#include "cpu/fold.h"
#include "cpu/items.h"
#include "cpu/walk.h"
#include "kernels/ctc.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Sums {
  double loss, weight;
};

template <bool kHinges>
Sums label_losses(const LabelLoss& given, int64_t begin, int64_t end, FirstFault& fault) {
  const LabelLoss job = given;
  const Samples& samples = job.samples;
  Sums sums{};
  int64_t first_bad = end;
  samples.each(begin, end, 1, [&](int64_t sample, int64_t at) PYDL_LAMBDA {
    const int64_t label = samples.labels[sample];
    const real* own = static_cast<const real*>(job.scores) + at;
    real loss = 0;
    if (samples.is_ignored(label) || !samples.has(label)) {
      if (!samples.is_ignored(label)) first_bad = lesser(first_bad, sample);
    } else if (const real weight = samples.weight<real>(label); kHinges) {
      loss = weight * static_cast<real>(job.hinges<double>(own, label, 0, 1) / static_cast<double>(samples.classes));
      sums.weight += 1;
    } else {
      loss = -weight * own[label * samples.class_stride];
      sums.weight += weight;
    }
    sums.loss += loss;
    if (job.losses) static_cast<real*>(job.losses)[sample] = loss;
  });
  if (first_bad < end) fault.report(first_bad, samples.labels[first_bad]);
  return sums;
}

struct VectorRun {
  using Real = real;
  using Value = Vec;
  static constexpr int kWidth = kLanes;

  static PYDL_INLINE Vec load(const real* from) { return Vec::load(from); }
  static PYDL_INLINE void store(real* to, Vec value) { value.store(to); }
  static PYDL_INLINE real lane(Vec value) { return value[0]; }
};

Nanoseconds cost_of(const CtcSequences& sequences) {
  const double per_frame = 20 + static_cast<double>(sequences.pitch) * (kSingle ? 0.5 + 12. / kLanes : 20);
  return static_cast<double>(sequences.batch * (sequences.steps + 1)) * per_frame;
}

}  // namespace

template <>
void Backend::run(const Context& context, const LabelLoss& job) {
  constexpr int64_t kMostParts = 256;
  const int64_t count = job.samples.count;
  const Nanoseconds cost =
      static_cast<double>(count) * (2 + (job.power ? static_cast<double>(job.samples.classes) : 0));
  const int64_t parts = lesser(parts_for(count, cost), kMostParts);
  Sums sums[kMostParts], all{};
  FirstFault fault;
  parallel_tasks(parts, cost, threads_for(cost), [&](int64_t part, int) {
    sums[part] = (job.power ? label_losses<true> : label_losses<false>)(job, count * part / parts,
                                                                        count * (part + 1) / parts, fault);
  });
  fault.raise_if_any(context.op, Fault::Label, job.samples.classes);
  for (int64_t part = 0; part < parts; ++part) all.loss += sums[part].loss, all.weight += sums[part].weight;
  if (!job.losses) job.finish<real>(all.loss, all.weight);
}

template <>
void Backend::run(const Context&, const PickedLossBackward& backward) {
  run_items<real>(backward, 2 * static_cast<double>(backward.samples.count));
}

template <>
void Backend::run(const Context&, const SoftLoss& soft) {
  const Nanoseconds cost = 0.15 * static_cast<double>(soft.count) + (soft.length > 1 ? 3. * soft.items() : 0);
  parallel_ranges(soft.items(), 1, cost, [&](int64_t begin, int64_t end) {
    const real* logs = static_cast<const real*>(soft.logs) + begin * soft.length;
    const real* shares = static_cast<const real*>(soft.shares) + begin * soft.length;
    real* const out = static_cast<real*>(soft.out);
    const auto terms = [&](int64_t i, int64_t n)
                           PYDL_LAMBDA { return formula::soft_loss(Vec::load(logs + i, n), Vec::load(shares + i, n)); };
    if (soft.length == 1)
      return for_vectors(end - begin, [&](int64_t i, int64_t n) PYDL_LAMBDA { terms(i, n).store(out + begin + i, n); });
    for (int64_t item = begin; item < end; ++item, logs += soft.length, shares += soft.length)
      out[item] = fold_row<Sum>(lesser(soft.length, soft.count - item * soft.length), terms)[0];
  });
}

template <>
void Backend::run(const Context& context, const Ctc& ctc) {
  const CtcSequences& sequences = ctc.sequences;
  for (int64_t sequence = 0; sequence < sequences.batch; ++sequence)
    sequences.check(sequence, Team{},
                    [&](int64_t label) { raise_fault(context.op, Fault::Label, label, sequences.classes); });
  const FlushDenormals flush;
  run_items<VectorRun>(ctc, cost_of(sequences));
}

template <>
void Backend::run(const Context&, const CtcBackward& backward) {
  const FlushDenormals flush;
  run_items<VectorRun>(backward, cost_of(backward.sequences));
}

}  // namespace pydl::cpu::PYDL_COPY
