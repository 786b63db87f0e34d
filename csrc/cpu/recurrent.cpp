// The steps of a recurrent layer. The weights are packed once a call. A step multiplies a few vectors of hidden units
// at a time, all gates of them, and finishes those units while their sums are still in the first-level cache.
//
// Threads take different directions first. Weights that fit a core's cache are then shared out by rows of the batch,
// which need no barrier between steps. Larger ones are shared out by units, so that each core keeps its own slice.
#include "cpu/microkernel.h"
#include "cpu/simd/math.h"
#include "kernels/recurrent_formulas.h"

namespace pydl::cpu::PYDL_COPY {

template <>
void Backend::run(const Context& context, const Reduce& reduce);

namespace {

constexpr int64_t kLeastGroupRows = 4, kLeastSliceVectors = 2;  // smaller tiles wait for their loads
constexpr int64_t kMostGroups = 256;
constexpr Nanoseconds kLongestRun = 5e7;  // between two looks for Ctrl-C

// One task's part of a step.
struct Share {
  int direction, worker;
  int64_t first_row, end_row, slice;

  PYDL_INLINE int64_t end_in(StepTokens step) const { return lesser(end_row, step.rows); }
};

// Neighbouring units, at most a tile wide.
struct Chunk {
  int64_t unit, width;
};

// Fetches the share's rows of an array [tokens, stride], or of none, so that they arrive during a product.
PYDL_INLINE void prefetch(const Share& share, StepTokens step, Chunk chunk, const real* array, int64_t stride) {
  if (!array) return;
  for (int64_t row = share.first_row; row < share.end_in(step); ++row)
    for (int64_t i = 0; i < chunk.width; i += kLine)
      __builtin_prefetch(array + (step.first + row) * stride + chunk.unit + i, 0, 2);
}

// Shares the steps out, and multiplies by the weights: forward by their transpose, backward by themselves.
// Either way, a chunk has one panel of H rows for each gate.
class Stepper {
 public:
  Stepper(const Context& context, const RecurrentShape& shape, const void* const (&weights)[2], bool forward)
      : shape_(shape),
        weights_(weights),
        forward_(forward),
        gates_(gate_count(shape.cell)),
        vectors_(ceil_div(shape.units, kLanes)),
        size_(gates_ * shape.units * vectors_ * kLanes),
        step_cost_(cost_of_products(static_cast<double>(size_) * shape.directions * (shape.batch + 2)) +
                   static_cast<double>(shape.directions * shape.batch * vectors_ * gates_) * 3),
        threads_(threads_for(step_cost_ * shape.steps)),
        reused_(shape.steps > 1),
        packed_(context, (reused_ ? shape.directions * size_ : threads_ * shape.units * kTileColumns) * sizeof(real)) {
    const int64_t parts = threads_ % shape.directions ? threads_ : threads_ / shape.directions;
    if (reused_ && size_ <= cache_budget())
      groups_ = greater(1, lesser(lesser(parts, kMostGroups), shape.batch / kLeastGroupRows));
    group_rows();
    slices_ = lesser(parts / groups_, threads_for(step_cost_ / (shape.directions * groups_)));
    slices_ = greater(1, lesser(slices_, vectors_ / kLeastSliceVectors));
    streams_ = reused_ && size_ / slices_ > cache_budget() * 3 / 2;
    if (reused_) pack_all();
  }

  // Calls body(share, phase, chunk, multiply) for all chunks, phase after phase. multiply(gate, step, product)
  // completes the product with the gate's panel, and runs it on the share's rows of the step.
  template <class Body>
  void run(int64_t phases, const Body& body) const {
    const int64_t span = slices_ > 1 ? 1 : greater(1, static_cast<int64_t>(kLongestRun / step_cost_));
    // The outer loop stays on this thread. Going through the pool lets the interpreter run meanwhile.
    parallel_tasks(ceil_div(phases, span), step_cost_ * phases, 1, [&](int64_t round, int) {
      const int64_t first = round * span, last = lesser(first + span, phases);
      parallel_tasks(shape_.directions * groups_ * slices_, 0, threads_, [&](int64_t task, int worker) {
        const int64_t group = task / slices_ % groups_;
        const Share share{static_cast<int>(task / (groups_ * slices_)), worker, group_starts_[group],
                          group_starts_[group + 1], task % slices_};
        for (int64_t phase = first; phase < last; ++phase) sweep(share, phase, body);
      });
    });
  }

 private:
  // Cuts the batch into runs of rows with about as many tokens each.
  void group_rows() {
    const int64_t tokens = shape_.starts ? shape_.starts[shape_.steps] : shape_.steps * shape_.batch;
    int64_t row = 0, length = shape_.steps, passed = 0;
    for (int64_t group = 0; group <= groups_; ++group) {
      for (; passed < tokens * group / groups_; ++row, passed += length)
        while (shape_.step(0, length - 1).rows <= row) --length;
      group_starts_[group] = row;
    }
  }

  int64_t slice_start(int64_t slice) const { return vectors_ * slice / slices_; }
  int64_t chunks_in(int64_t slice) const { return ceil_div(slice_start(slice + 1) - slice_start(slice), kTileVectors); }

  Chunk chunk_at(int64_t slice, int64_t index) const {
    const int64_t first = slice_start(slice), count = slice_start(slice + 1) - first, chunks = chunks_in(slice);
    const int64_t unit = (first + count * index / chunks) * kLanes;
    return {unit, lesser((first + count * (index + 1) / chunks) * kLanes, shape_.units) - unit};
  }

  real* place(int direction, Chunk chunk, int gate) const {
    return packed_.as<real>() + direction * size_ +
           (chunk.unit * gates_ + gate * round_up(chunk.width, kLanes)) * shape_.units;
  }

  Panels pack_panel(int direction, Chunk chunk, int gate, real* to) const {
    const int64_t units = shape_.units;
    const real* square = static_cast<const real*>(weights_[direction]) + gate * units * units;
    return forward_ ? pack({units, chunk.width}, square + chunk.unit * units, 1, units, to)
                    : pack({units, chunk.width}, square + chunk.unit, units, 1, to);
  }

  void pack_all() const {
    const Nanoseconds cost = static_cast<double>(shape_.directions * size_) / kLanes * 2;
    parallel_tasks(shape_.directions * slices_ * gates_, cost, threads_, [&](int64_t task, int) {
      const int direction = task / (slices_ * gates_), gate = task % gates_;
      const int64_t slice = task / gates_ % slices_;
      for (int64_t i = 0; i < chunks_in(slice); ++i) {
        const Chunk chunk = chunk_at(slice, i);
        pack_panel(direction, chunk, gate, place(direction, chunk, gate));
      }
    });
  }

  // Every other phase goes backwards, to start with the panels that are still in the cache.
  template <class Body>
  void sweep(const Share& share, int64_t phase, const Body& body) const {
    const int64_t chunks = chunks_in(share.slice), units = shape_.units;
    const auto nth = [&](int64_t i) { return chunk_at(share.slice, phase % 2 ? chunks - 1 - i : i); };
    for (int64_t i = 0; i < chunks; ++i) {
      const Chunk chunk = nth(i);
      body(share, phase, chunk, [&](int gate, StepTokens step, Product p) {
        p.rows = share.end_in(step) - share.first_row, p.columns = chunk.width, p.depth = units, p.step = 1;
        if (p.rows <= 0) return;
        p.a += share.first_row * p.a_rows.stride, p.c += share.first_row * p.c_rows.stride;
        p.b = reused_
                  ? Packing{units, chunk.width}.over(place(share.direction, chunk, gate))
                  : pack_panel(share.direction, chunk, gate, packed_.as<real>() + share.worker * units * kTileColumns);
        if (streams_) {
          const Chunk next = gate + 1 < gates_ ? chunk : nth(lesser(i + 1, chunks - 1));
          p.upcoming = place(share.direction, next, (gate + 1) % gates_);
          p.upcoming_size = Packing{units, next.width}.size();
        }
        multiply(p);
      });
    }
  }

  const RecurrentShape& shape_;
  const void* const (&weights_)[2];
  bool forward_;
  int gates_;
  int64_t vectors_, size_;  // of one direction's units and packed weights
  Nanoseconds step_cost_;
  int threads_;
  bool reused_;  // if not, each panel is packed just before its one use
  Scratch packed_;
  int64_t groups_ = 1, slices_;
  int64_t group_starts_[kMostGroups + 1];
  bool streams_;  // a slice outgrows the cache
};

PYDL_INLINE real* at(void* array, int64_t offset) { return array ? static_cast<real*>(array) + offset : nullptr; }
PYDL_INLINE const real* at(const void* array, int64_t offset) { return at(const_cast<void*>(array), offset); }

PYDL_INLINE void copy_or_clear(real* to, const void* from, int64_t count) {
  if (from) return copy_run(to, at(from, 0), count);
  for_vectors(count, [&](int64_t i, int64_t n) PYDL_LAMBDA { Vec(0).store(to + i, n); });
}

template <Cell kCell>
void forward(const Context& context, const RecurrentForward& r) {
  using Unit = formula::CellUnit<kCell, Vec>;
  constexpr int kGates = Unit::kGates;
  constexpr bool kLstm = kCell == Cell::Lstm, kGru = kCell == Cell::Gru;
  const RecurrentShape& shape = r.shape;
  const int64_t units = shape.units, width = kGates * units, states = shape.directions * shape.batch * units;

  // Steps read h from one copy and write it to the other. Both start as h0, since sequences may join at any step.
  // A third array takes a GRU's memo.
  const Scratch scratch(context, (2 + kGru) * states * sizeof(real));
  for (int copy = 0; copy < 2; ++copy) copy_or_clear(scratch.as<real>() + copy * states, r.h0, states);
  if (kLstm) copy_or_clear(at(r.c, 0), r.c0, states);

  const Stepper stepper(context, shape, r.weight, true);
  stepper.run(shape.steps, [&](const Share& share, int64_t taken, Chunk chunk, const auto& multiply_gate) {
    const int d = share.direction;
    const StepTokens step = shape.step(d, taken);
    const int64_t continuing = shape.step(d, taken + 1).rows, state = d * shape.batch * units;
    const RecurrentTrace trace = r.trace[d];
    const real* before = scratch.as<real>() + taken % 2 * states + state;
    real* after = scratch.as<real>() + (taken + 1) % 2 * states + state;
    real* memos = kGru ? scratch.as<real>() + 2 * states + state : at(r.c, state);

    for (int g = 0; g < kGates; ++g) {
      if (g == 0) prefetch(share, step, chunk, at(r.y, d * units), shape.directions * units);
      if (g == 1 % kGates) prefetch(share, step, chunk, at(trace.previous, 0), units);
      if (g == 2) prefetch(share, step, chunk, at(trace.memo, 0), units);
      const bool apart = kGru && g == 2;
      Product p{};
      p.a = before, p.a_rows = {units}, p.bias = at(r.bias[d], g * units + chunk.unit), p.accumulate = !apart;
      p.c = (apart ? memos : at(trace.gates, step.first * width + g * units)) + chunk.unit;
      p.c_rows = {apart ? units : width};
      multiply_gate(g, step, p);
    }

    for (int64_t row = share.first_row; row < share.end_in(step); ++row) {
      const int64_t token = step.first + row, own = row * units + chunk.unit;
      real *gates = at(trace.gates, token * width + chunk.unit), *memo = at(trace.memo, token * units + chunk.unit);
      real* previous = at(trace.previous, token * units + chunk.unit);
      real* y = at(r.y, (token * shape.directions + d) * units + chunk.unit);
      real* next = (row < continuing ? after : at(r.h, state)) + own;
      for_vectors(chunk.width, [&, units](int64_t i, int64_t n) PYDL_LAMBDA {
        Unit unit{};
        for (int g = 0; g < kGates; ++g) unit.gates[g] = Vec::load(gates + g * units + i, n);
        unit.previous = Vec::load(before + own + i, n);
        if constexpr (Unit::kHasMemo) unit.memo = Vec::load(memos + own + i, n);
        Vec c(0);
        const Vec h = unit.advance(c);
        h.store(y + i, n), h.store(next + i, n);
        if constexpr (kLstm) c.store(memos + own + i, n);
        if (!previous) return;
        for (int g = 0; g < kGates; ++g) unit.gates[g].store(gates + g * units + i, n);
        unit.previous.store(previous + i, n);
        if constexpr (Unit::kHasMemo) unit.memo.store(memo + i, n);
      });
    }
  });
}

// A phase adds the product of the step after its own to dh, and then goes back through its own step's gates.
template <Cell kCell>
void backward(const Context& context, const RecurrentBackward& r) {
  using Unit = formula::CellUnit<kCell, Vec>;
  constexpr int kGates = Unit::kGates;
  constexpr bool kLstm = kCell == Cell::Lstm, kGru = kCell == Cell::Gru;
  const RecurrentShape& shape = r.shape;
  const int64_t units = shape.units, width = kGates * units, states = shape.directions * shape.batch * units;
  copy_or_clear(at(r.dh0, 0), r.dh, states);
  if (kLstm) copy_or_clear(at(r.dc0, 0), r.dc, states);

  const Stepper stepper(context, shape, r.weight, false);
  stepper.run(
      shape.steps + r.needs_dh0, [&](const Share& share, int64_t phase, Chunk chunk, const auto& multiply_gate) {
        const int d = share.direction;
        const StepTokens step = shape.step(d, shape.steps - 1 - phase), later = shape.step(d, shape.steps - phase);
        const int64_t state = d * shape.batch * units + chunk.unit;
        const RecurrentTrace trace = r.trace[d];

        for (int g = 0; g < kGates; ++g) {
          prefetch(share, step, chunk, at(trace.gates, g * units), width);
          prefetch(share, step, chunk, at(r.dprojected[d], g * units), width);
          if (kGru) prefetch(share, step, chunk, at(r.drecurrent[d], g * units), width);
          if (g == 0) prefetch(share, step, chunk, at(r.dy, d * units), shape.directions * units);
          if (g == 1) prefetch(share, step, chunk, at(trace.memo, 0), units);
          if (g == 2 && kGru) prefetch(share, step, chunk, at(trace.previous, 0), units);
          Product p{};
          p.a = at(r.drecurrent[d], later.first * width + g * units), p.a_rows = {width};
          p.c = at(r.dh0, state), p.c_rows = {units}, p.accumulate = true;
          multiply_gate(g, later, p);
        }

        for (int64_t row = share.first_row; row < share.end_in(step); ++row) {
          const int64_t token = step.first + row, gate = token * width + chunk.unit, kept = token * units + chunk.unit;
          const real *gates = at(trace.gates, gate), *previous = at(trace.previous, kept), *memo = at(trace.memo, kept);
          const real* dy = at(r.dy, (token * shape.directions + d) * units + chunk.unit);
          real *dhs = at(r.dh0, state + row * units), *dcs = at(r.dc0, state + row * units);
          real *projected = at(r.dprojected[d], gate), *recurrent = at(r.drecurrent[d], gate);
          for_vectors(chunk.width, [&, units](int64_t i, int64_t n) PYDL_LAMBDA {
            Unit unit{};
            for (int g = 0; g < kGates; ++g) unit.gates[g] = Vec::load(gates + g * units + i, n);
            if constexpr (kGru) unit.previous = Vec::load(previous + i, n);
            if constexpr (Unit::kHasMemo) unit.memo = Vec::load(memo + i, n);
            Vec dh = Vec::load(dhs + i, n), dc = kLstm ? Vec::load(dcs + i, n) : Vec(0);
            if (dy) dh += Vec::load(dy + i, n);
            Vec dprojected[kGates], drecurrent[kGates];
            unit.retreat(dh, dc, dprojected, drecurrent);
            dh.store(dhs + i, n);
            if constexpr (kLstm) dc.store(dcs + i, n);
            for (int g = 0; g < kGates; ++g) {
              dprojected[g].store(projected + g * units + i, n);
              if constexpr (kGru) drecurrent[g].store(recurrent + g * units + i, n);
            }
          });
        }
      });
}

}  // namespace

template <>
void Backend::run(const Context& context, const RecurrentForward& r) {
  const FlushDenormals flush;
  formula::with_constant(r.shape.cell, [&](auto cell) { forward<decltype(cell)::value>(context, r); });
}

template <>
void Backend::run(const Context& context, const RecurrentBackward& r) {
  const FlushDenormals flush;
  formula::with_constant(r.shape.cell, [&](auto cell) { backward<decltype(cell)::value>(context, r); });
  sum_bias_gradients(r, [&](const Reduce& sum) { Backend::run(context, sum); });
}

}  // namespace pydl::cpu::PYDL_COPY
