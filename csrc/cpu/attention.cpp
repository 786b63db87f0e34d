// Dot-product attention, a tile of scores at a time.
//
// A tile is held transposed: a row for each key, and the queries in the lanes. The softmax then never crosses lanes,
// and keys and values are the microkernel's left operand, which is read where it lies. Only a block of queries is
// rearranged, once for all its tiles.
#include "cpu/attention.h"

#include "cpu/lookahead.h"
#include "cpu/simd/words.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kQueries = 64;  // of a block, and so the row stride of everything transposed
constexpr int64_t kKeys = 96;     // of a tile
constexpr Nanoseconds kLongestTask = 5e7;

PYDL_INLINE Panels block_panels(const real* data) { return {data, kQueries, kTileColumns}; }

// Calls use(column, row, n, vector) with column `column` of the n rows from `row`; the other lanes are zero.
template <class Use>
PYDL_INLINE void for_columns(const real* from, int64_t stride, int64_t rows, int64_t columns, const Use& use) {
  for_vectors(rows, [&](int64_t row, int64_t n) PYDL_LAMBDA {
    for_vectors(columns, [&](int64_t column, int64_t count) PYDL_LAMBDA {
      Vec square[kLanes];
      load_transposed(from + row * stride + column, stride, n, count, square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        if (i < count) use(column + i, row, n, square[i]);
    });
  });
}

// Up to kQueries neighbouring queries of one head. What it reads or sums is held as [width, kQueries].
struct Block {
  const AttentionInput& in;
  Lookahead& ahead;
  int64_t batch, head, first, count;

  Block(const AttentionInput& input, Lookahead& next, int64_t batch_index, int64_t head_index, int64_t index)
      : in(input),
        ahead(next),
        batch(batch_index),
        head(head_index),
        first(index * kQueries),
        count(lesser(kQueries, in.queries - first)) {}

  real* own(const Heads& array) const { return array.at<real>(batch, head, first); }
  real* from_key(const Heads& array, int64_t key) const { return array.at<real>(batch, head / in.group, key); }
  int64_t normaliser_offset() const { return (batch * in.heads + head) * 2 * in.queries + first; }
  int64_t seen() const { return keys_seen(in, batch, head, first, count); }

  // held = the block's rows of `array` times `scale`
  void read(const Heads& array, int64_t width, real scale, real* held) const {
    for_columns(own(array), array.row_stride, count, width,
                [=](int64_t column, int64_t row, int64_t, Vec v)
                    PYDL_LAMBDA { (v * Vec(scale)).store(held + column * kQueries + row); });
  }

  // The block's rows of `array` = held, plus their old values with `accumulate`.
  void write(const Heads& array, int64_t width, const real* held, bool accumulate) const {
    real* to = own(array);
    const int64_t stride = array.row_stride;
    for_columns(held, kQueries, width, count, [=](int64_t row, int64_t column, int64_t n, Vec v) PYDL_LAMBDA {
      real* out = to + row * stride + column;
      (accumulate ? v + Vec::load(out, n) : v).store(out, n);
    });
  }

  // tile [keys, kQueries] = the dot products of `array`'s rows from `key` with those held
  void project(const Heads& array, int64_t width, int64_t key, int64_t keys, const real* held, real* tile) const {
    ahead.multiply({keys,
                    round_up(count, kLanes),
                    width,
                    from_key(array, key),
                    {array.row_stride},
                    1,
                    block_panels(held),
                    tile,
                    {kQueries}});
  }

  // held = the sums of `array`'s rows from `key`, weighted by the tile, plus the old ones with `accumulate`
  void combine(const Heads& array, int64_t width, int64_t key, int64_t keys, const real* tile, real* held,
               bool accumulate) const {
    ahead.multiply({width,
                    round_up(count, kLanes),
                    keys,
                    from_key(array, key),
                    {1},
                    array.row_stride,
                    block_panels(tile),
                    held,
                    {kQueries},
                    nullptr,
                    accumulate});
  }

  // array [keys from `key`, width] = tile * rows [count, width], plus the old values with `accumulate`
  void scatter(const Heads& array, int64_t width, int64_t key, int64_t keys, const real* tile, Panels rows,
               bool accumulate) const {
    ahead.multiply(
        {keys, width, count, tile, {kQueries}, 1, rows, from_key(array, key), {array.row_stride}, nullptr, accumulate});
  }
};

// Multiplies what is held for one vector of queries.
PYDL_INLINE void rescale(real* held, int64_t width, Vec factors) {
  for (int64_t i = 0; i < width; ++i) (Vec::load(held + i * kQueries) * factors).store(held + i * kQueries);
}

// The least `end` from `begin` up such that a row of the mask hides all the keys in [end, limit).
int64_t visible_end(const uint8_t* allowed, int64_t begin, int64_t limit) {
  for (uint64_t eight; limit - 8 >= begin; limit -= 8) {
    __builtin_memcpy(&eight, allowed + limit - 8, 8);
    if (eight) break;
  }
  while (limit > begin && !allowed[limit - 1]) --limit;
  return limit;
}

int64_t visible_end(const real* terms, int64_t begin, int64_t limit) {
  while (limit - kLanes >= begin && !any(Vec::load(terms + limit - kLanes) != Vec(-kInfinity))) limit -= kLanes;
  while (limit > begin && terms[limit - 1] == -kInfinity) --limit;
  return limit;
}

// `spare` has room for a tile.
void apply_mask(const Block& block, int64_t key, int64_t keys, real* tile, real* spare) {
  const AttentionInput& in = block.in;
  const int64_t rows = in.mask.row_stride ? block.count : 1;
  const real* terms = spare;
  int64_t stride = kKeys;
  if (in.boolean) {
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* __restrict allowed = in.mask.at<uint8_t>(block.batch, block.head, block.first + row) + key;
      for (int64_t k = 0; k < keys; ++k) spare[row * kKeys + k] = allowed[k] ? 0 : -kInfinity;
    }
  } else {
    terms = block.own(in.mask) + key;
    stride = in.mask.row_stride;
  }
  const auto add = [=](int64_t k, int64_t lane, int64_t, Vec term) PYDL_LAMBDA {
    real* at = tile + k * kQueries + lane;
    with_term(Vec::load(at), term).store(at);
  };
  if (rows > 1) return for_columns(terms, stride, rows, keys, add);
  for (int64_t k = 0; k < keys; ++k)
    for (int64_t lane = 0; terms[k] != 0 && lane < block.count; lane += kLanes) add(k, lane, kLanes, Vec(terms[k]));
}

// The masked scores of the block's scaled `queries`.
void score(const Block& block, int64_t key, int64_t keys, const real* queries, real* tile, real* spare) {
  const AttentionInput& in = block.in;
  block.project(in.key, in.depth, key, keys, queries, tile);
  if (in.mask.data) apply_mask(block, key, keys, tile, spare);
  const int64_t seen_by_all = block.first + in.reach + 1 - key;
  for (int64_t k = greater(0, seen_by_all); k < keys; ++k)
    for_vectors(k - seen_by_all + 1, [&](int64_t lane, int64_t n) PYDL_LAMBDA {
      real* at = tile + k * kQueries + lane;
      select(Mask::first(n), Vec(-kInfinity), Vec::load(at)).store(at);
    });
}

// Calls use(offset in the tile, keep) for each key, with what dropout multiplies a vector of queries' weights by.
template <class Use>
PYDL_INLINE void for_keys(const Block& block, int64_t lane, int64_t key, int64_t keys, const Use& use) {
  const AttentionInput& in = block.in;
  if (!in.ticket) {
#pragma GCC unroll 2
    for (int64_t k = 0; k < keys; ++k) use(k * kQueries + lane, Vec(1));
    return;
  }
  const Vec p(in.dropout), scale(1 / (1 - in.dropout));
  for (int64_t k = 0; k < keys; k += 4) {
    const uint64_t counter = in.ticket->offset + in.counter(block.batch, block.head, block.first + lane, (key + k) / 4);
    Words words[4] = {Words::counting_from(counter), Words::filled(counter >> 32), Words::filled(0), Words::filled(0)};
    formula::philox(words, in.ticket->seed);
#pragma GCC unroll 4
    for (int w = 0; w < 4; ++w) {
      const Vec unit = (words[w] >> formula::kUnitShift).to_real() * Vec(formula::kUnitScale);
      if (k + w < keys) use((k + w) * kQueries + lane, formula::dropout(Vec(1), unit, p, scale));
    }
  }
}

PYDL_INLINE Vec column_peak(const real* column, int64_t keys, Vec peak) {
  Vec peaks[4] = {peak, peak, peak, peak};
  for (int64_t k = 0; k < keys; k += 4)
    for (int i = 0; i < 4; ++i) peaks[i] = max(peaks[i], Vec::load(column + lesser(k + i, keys - 1) * kQueries));
  return max(max(peaks[0], peaks[1]), max(peaks[2], peaks[3]));
}

// A thread's memory.
struct Workspace {
  real *tile, *spare, *queries, *sums, *douts, *query_rows, *dout_rows;

  static int64_t part(const AttentionInput& in) {
    return kQueries * round_up(greater(in.depth, in.value_depth), kTileColumns);
  }
  static int64_t size(const AttentionInput& in) { return 2 * kKeys * kQueries + 5 * part(in); }

  Workspace(const AttentionInput& in, real* memory)
      : tile(memory),
        spare(tile + kKeys * kQueries),
        queries(spare + kKeys * kQueries),
        sums(queries + part(in)),
        douts(sums + part(in)),
        query_rows(douts + part(in)),
        dout_rows(query_rows + part(in)) {}
};

void forward_block(const Attention& a, const Block& block, const Workspace& memory) {
  const AttentionInput& in = a.input;
  const int64_t seen = block.seen();
  real *tile = memory.tile, *sums = memory.sums;
  Vec peaks[kQueries / kLanes], totals[kQueries / kLanes];
  for (int v = 0; v < kQueries / kLanes; ++v) peaks[v] = Vec(-kInfinity), totals[v] = Vec(0);
  if (!seen) __builtin_memset(sums, 0, in.value_depth * kQueries * sizeof(real));
  block.read(in.query, in.depth, static_cast<real>(in.scale), memory.queries);

  for (int64_t key = 0; key < seen; key += kKeys) {
    const int64_t keys = lesser(kKeys, seen - key);
    score(block, key, keys, memory.queries, tile, memory.spare);
    for (int64_t lane = 0, v = 0; lane < block.count; lane += kLanes, ++v) {
      const Vec peak = column_peak(tile + lane, keys, peaks[v]), top = top_of(peak);
      const Vec decay = exp_nonpositive(peaks[v] - top);
      Vec total(0);
      for_keys(block, lane, key, keys, [&](int64_t at, Vec keep) PYDL_LAMBDA {
        const Vec term = exp_nonpositive(Vec::load(tile + at) - top);
        total += term;
        (term * keep).store(tile + at);
      });
      if (key && any(peak != peaks[v])) rescale(sums + lane, in.value_depth, decay);
      totals[v] = select(peak == peaks[v], totals[v], totals[v] * decay) + total;
      peaks[v] = peak;
    }
    block.combine(in.value, in.value_depth, key, keys, tile, sums, key > 0);
  }

  real* normaliser = static_cast<real*>(a.normaliser) + block.normaliser_offset();
  for_vectors(block.count, [&](int64_t lane, int64_t n) PYDL_LAMBDA {
    const Vec factor = factor_of(totals[lane / kLanes]);
    top_of(peaks[lane / kLanes]).store(normaliser + lane, n);
    factor.store(normaliser + in.queries + lane, n);
    rescale(sums + lane, in.value_depth, factor);
  });
  block.write(a.out, in.value_depth, sums, false);
}

// A block meets every `parts`th tile from number `part`. It either adds to the gradients or replaces them.
struct Round {
  int64_t part, parts;
  bool adds_to_queries, adds_to_keys;
};

void backward_block(const AttentionBackward& a, const Block& block, const Round& round, const Workspace& memory) {
  const AttentionInput& in = a.input;
  const int64_t seen = block.seen(), first_key = round.part * kKeys, step = round.parts * kKeys;
  for (int64_t key = first_key; !round.adds_to_keys && key < in.keys; key += step)
    clear_keys(a, block.batch, block.head / in.group, greater(key, seen), lesser(key + kKeys, in.keys));
  if (first_key >= seen) {
    for (int64_t row = 0; !round.adds_to_queries && row < block.count; ++row)
      __builtin_memset(block.own(a.dquery) + row * a.dquery.row_stride, 0, in.depth * sizeof(real));
    return;
  }
  const Vec scale(in.scale);
  real *weights = memory.tile, *dscores = memory.spare;
  const real* normaliser = static_cast<const real*>(a.normaliser) + block.normaliser_offset();
  block.read(in.query, in.depth, static_cast<real>(in.scale), memory.queries);
  block.read(a.dout, in.value_depth, 1, memory.douts);
  const Panels queries = pack({block.count, in.depth}, block.own(in.query), in.query.row_stride, 1, memory.query_rows);
  const Panels douts = pack({block.count, in.value_depth}, block.own(a.dout), a.dout.row_stride, 1, memory.dout_rows);

  real means[kQueries] = {};
  for (int64_t row = 0; row < block.count; ++row)
    means[row] = mean_gradient(a, block.batch, block.head, block.first + row);

  for (int64_t key = first_key; key < seen; key += step) {
    const int64_t keys = lesser(kKeys, seen - key);
    score(block, key, keys, memory.queries, weights, dscores);
    block.project(in.value, in.value_depth, key, keys, memory.douts, dscores);
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      const int64_t n = lesser(kLanes, block.count - lane);
      const Vec top = Vec::load(normaliser + lane, n), factor = Vec::load(normaliser + in.queries + lane, n);
      const Vec mean = Vec::load(means + lane);
      for_keys(block, lane, key, keys, [=](int64_t at, Vec keep) PYDL_LAMBDA {
        const Vec weight = exp_nonpositive(Vec::load(weights + at) - top) * factor;
        (weight * keep).store(weights + at);
        (weight * scale * (Vec::load(dscores + at) * keep - mean)).store(dscores + at);
      });
    }
    block.scatter(a.dvalue, in.value_depth, key, keys, weights, douts, round.adds_to_keys);
    block.scatter(a.dkey, in.depth, key, keys, dscores, queries, round.adds_to_keys);
    block.combine(in.key, in.depth, key, keys, dscores, memory.sums, key > first_key);
  }
  block.write(a.dquery, in.depth, memory.sums, round.adds_to_queries);
}

Nanoseconds forward_cost(const AttentionInput& in) {
  constexpr int64_t kSoftmax = 40;  // multiply-adds that take as long as one score's share of it
  const auto rows = static_cast<double>(in.batch * in.heads * round_up(in.queries, kLanes));
  const int64_t keys = in.keys_seen(ceil_div(in.queries + kQueries, 2)) + kLanes;
  return cost_of_products(rows * static_cast<double>(keys * (in.depth + in.value_depth + kSoftmax)));
}

// Short heads are done with sooner than the processor finds their arrays, unless those are in the cache anyway.
bool needs_lookahead(const AttentionInput& in) {
  const int64_t head = (in.queries + in.keys) * (in.depth + in.value_depth);
  return in.queries <= 4 * kQueries && 4 * head <= cache_budget() && in.batch * in.heads * head > 2 * cache_budget();
}

// Starts to fetch a head's inputs, over the time of `products` times the forward pass's two.
void expect_head(Lookahead& ahead, const AttentionInput& in, int64_t batch, int64_t head, double products) {
  const int64_t keys = in.keys_seen(ceil_div(in.queries + kQueries, 2));
  ahead.restart(products * static_cast<double>(in.queries * keys * (in.depth + in.value_depth)));
  ahead.add(in.query.at<real>(batch, head), in.queries, in.depth, in.query.row_stride);
  ahead.add(in.key.at<real>(batch, head / in.group), in.keys, in.depth, in.key.row_stride);
  ahead.add(in.value.at<real>(batch, head / in.group), in.keys, in.value_depth, in.value.row_stride);
}

}  // namespace

int64_t keys_seen(const AttentionInput& in, int64_t batch, int64_t head, int64_t first, int64_t count) {
  const int64_t limit = in.keys_seen(first + count);
  if (!in.mask.data) return limit;
  int64_t end = 0;
  for (int64_t row = first + (in.mask.row_stride ? count : 1); row-- > first && end < limit;)
    end = in.boolean ? visible_end(in.mask.at<uint8_t>(batch, head, row), end, limit)
                     : visible_end(in.mask.at<real>(batch, head, row), end, limit);
  return end;
}

void clear_keys(const AttentionBackward& a, int64_t batch, int64_t key_head, int64_t begin, int64_t end) {
  const auto clear = [&](const Heads& array, int64_t width, int64_t key) PYDL_LAMBDA {
    real* row = array.at<real>(batch, key_head, key);
    for_vectors(width, [=](int64_t i, int64_t n) PYDL_LAMBDA { Vec(0).store(row + i, n); });
  };
  for (int64_t key = begin; key < end; ++key)
    clear(a.dkey, a.input.depth, key), clear(a.dvalue, a.input.value_depth, key);
}

template <>
void Backend::run(const Context& context, const Attention& a) {
  const AttentionInput& in = a.input;
  if (has_few_queries(in)) return attend_few(context, a);
  const int64_t blocks = ceil_div(in.queries, kQueries);
  const bool looks_ahead = needs_lookahead(in);
  const auto attend = [&](int64_t begin, int64_t end, real* memory) {
    Lookahead ahead;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t own = task / blocks, next = own + 1;
      if (looks_ahead && task % blocks == 0 && next * blocks < end) {
        const int64_t batch = next / in.heads, head = next % in.heads;
        expect_head(ahead, in, batch, head, 1);
        ahead.add(a.out.at<real>(batch, head), in.queries, in.value_depth, a.out.row_stride);
      }
      // Under a causal mask the last blocks take longest, so they go first.
      forward_block(a, Block(in, ahead, own / in.heads, own % in.heads, blocks - 1 - task % blocks),
                    Workspace(in, memory));
    }
  };
  parallel_work(context, in.batch * in.heads * blocks, Workspace::size(in), forward_cost(in), attend);
}

// Where heads are too few or too long to be the tasks, queries and keys are each dealt into parts. In every round, a
// part of the queries meets another part of the keys, so that no two tasks add to one gradient.
template <>
void Backend::run(const Context& context, const AttentionBackward& a) {
  const AttentionInput& in = a.input;
  if (has_few_queries(in)) return attend_few(context, a);
  const Nanoseconds cost = 2.5 * forward_cost(in);
  const int64_t key_heads = in.heads / in.group, units = in.batch * key_heads, threads = threads_for(cost);
  const int64_t blocks = ceil_div(in.queries, kQueries), most_parts = lesser(blocks, ceil_div(in.keys, kKeys));
  int64_t parts = 1;
  const auto uneven = [&] { return 8 * round_up(units * parts, threads) > 9 * units * parts; };
  while (parts < most_parts && (uneven() || cost > kLongestTask * static_cast<double>(units * parts * parts))) ++parts;

  const bool looks_ahead = parts == 1 && in.group == 1 && needs_lookahead(in);
  const auto expect = [&](Lookahead& ahead, int64_t batch, int64_t head) {
    expect_head(ahead, in, batch, head, 2.5);
    const auto add = [&](const Heads& array, int64_t rows, int64_t width) {
      ahead.add(array.at<real>(batch, head), rows, width, array.row_stride);
    };
    add(a.out, in.queries, in.value_depth), add(a.dout, in.queries, in.value_depth);
    add(a.dvalue, in.keys, in.value_depth), add(a.dkey, in.keys, in.depth), add(a.dquery, in.queries, in.depth);
  };
  for (int64_t round = 0; round < parts; ++round)
    parallel_work(
        context, units * parts, Workspace::size(in), cost / parts, [&](int64_t begin, int64_t end, real* memory) {
          Lookahead ahead;
          for (int64_t task = begin; task < end; ++task) {
            if (looks_ahead && task + 1 < end) expect(ahead, (task + 1) / in.heads, (task + 1) % in.heads);
            const int64_t batch = task / parts / key_heads, key_head = task / parts % key_heads;
            Round share{(task + round) % parts, parts, round > 0, round > 0};
            // The last blocks see the most keys, so going backwards leaves the fewest to clear.
            for (int64_t head = key_head * in.group; head < (key_head + 1) * in.group; ++head)
              for (int64_t index = blocks - 1 - task % parts; index >= 0; index -= parts, share.adds_to_keys = true)
                backward_block(a, Block(in, ahead, batch, head, index), share, Workspace(in, memory));
          }
        });
}

}  // namespace pydl::cpu::PYDL_COPY
