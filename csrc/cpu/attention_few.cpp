// Dot-product attention for a few queries. A query's scores lie along the lanes, and nothing is rearranged.
#include "cpu/attention.h"
#include "cpu/fold_rows.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kKeys = 32;  // whose rows stay in the first-level cache from one query to the next

// Rows of `width` that are `stride` apart.
struct Matrix {
  real* data;
  int64_t width, stride;

  Matrix(const Heads& array, int64_t batch, int64_t head, int64_t row, int64_t columns)
      : data(array.at<real>(batch, head, row)), width(columns), stride(array.row_stride) {}
};

// dots = `scale` times the products of `vector` with `count` rows. It fills the last vector with copies of the last.
void project(const Matrix rows, int64_t count, const real* vector, real scale, real* dots) {
  constexpr int kGroup = lesser(kLanes, 4);
  for (int64_t first = 0; first < count; first += kLanes) {
    Vec sums[kLanes];
#pragma GCC unroll 1
    for (int group = 0; group < kLanes; group += kGroup) {
      const real* row[kGroup];
      Vec own[kGroup];
      for (int k = 0; k < kGroup; ++k)
        row[k] = rows.data + lesser(first + group + k, count - 1) * rows.stride, own[k] = Vec(0);
      for_vectors(rows.width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
        const Vec factor = Vec::load(vector + i, n) * Vec(scale);
        for (int k = 0; k < kGroup; ++k) own[k] = fma(Vec::load(row[k] + i, n), factor, own[k]);
      });
      for (int k = 0; k < kGroup; ++k) sums[group + k] = own[k];
    }
    fold_each<Sum>(sums).store(dots + first);
  }
}

// sums, in whole vectors, += `count` rows times their weights
void combine(const Matrix rows, int64_t count, const real* weights, real* sums) {
  for_vectors(rows.width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    Vec parts[4] = {Vec(0), Vec(0), Vec(0), Vec(0)};
    const auto add = [&](int part, int64_t k) PYDL_LAMBDA {
      parts[part] = fma(Vec(weights[k]), Vec::load(rows.data + k * rows.stride + i, n), parts[part]);
    };
    int64_t k = 0;
    for (; k + 4 <= count; k += 4) add(0, k), add(1, k + 1), add(2, k + 2), add(3, k + 3);
    for (; k < count; ++k) add(0, k);
    (Vec::load(sums + i) + ((parts[0] + parts[1]) + (parts[2] + parts[3]))).store(sums + i);
  });
}

// `count` rows of `to` = weights [queries, kKeys] transposed times `from`, plus their old values with `accumulate`
void scatter(const Matrix to, int64_t count, const real* weights, const Matrix from, int64_t queries, bool accumulate) {
  for_vectors(to.width, [&](int64_t i, int64_t n) PYDL_LAMBDA {
    Vec rows[kFewQueries];
    for (int q = 0; q < kFewQueries; ++q)
      rows[q] = q < queries ? Vec::load(from.data + q * from.stride + i, n) : Vec(0);
    real* out = to.data + i;
    for (int64_t k = 0; k < count; ++k, out += to.stride) {
      Vec sum = accumulate ? Vec::load(out, n) : Vec(0);
      for (int q = 0; q < kFewQueries; ++q)
        if (q < queries) sum = fma(Vec(weights[q * kKeys + k]), rows[q], sum);
      sum.store(out, n);
    }
  });
}

// All the queries of one head.
struct Head {
  const AttentionInput& in;
  int64_t batch, head, key_head, seen;

  Head(const AttentionInput& input, int64_t batch_index, int64_t head_index)
      : in(input),
        batch(batch_index),
        head(head_index),
        key_head(head / in.group),
        seen(keys_seen(in, batch, head, 0, in.queries)) {}

  Matrix keys(int64_t first) const { return {in.key, batch, key_head, first, in.depth}; }
  Matrix values(int64_t first) const { return {in.value, batch, key_head, first, in.value_depth}; }
  int64_t normaliser_offset() const { return (batch * in.heads + head) * 2 * in.queries; }

  // A query's masked scores for `count` keys from `first`, and -inf to the end of their last vector.
  void score(int64_t query, int64_t first, int64_t count, real* scores) const {
    project(keys(first), count, in.query.at<real>(batch, head, query), static_cast<real>(in.scale), scores);
    real terms[kKeys];
    const real* mask = nullptr;
    if (in.mask.data && in.boolean) {
      const uint8_t* __restrict allowed = in.mask.at<uint8_t>(batch, head, query) + first;
      for (int64_t k = 0; k < count; ++k) terms[k] = allowed[k] ? 0 : -kInfinity;
      mask = terms;
    } else if (in.mask.data) {
      mask = in.mask.at<real>(batch, head, query) + first;
    }
    const int64_t visible = lesser(count, in.keys_seen(query + 1) - first);
    for (int64_t i = 0; i < count; i += kLanes) {
      const int64_t n = greater(0, lesser(kLanes, visible - i));
      const Vec score = mask ? with_term(Vec::load(scores + i), Vec::load(mask + i, n)) : Vec::load(scores + i);
      select(Mask::first(n), score, Vec(-kInfinity)).store(scores + i);
    }
  }

  // The queries' rows of `array` = those of `sums`, which are `pitch` apart
  void write(const Heads& array, int64_t width, const real* sums, int64_t pitch) const {
    for (int64_t q = 0; q < in.queries; ++q)
      for_vectors(width, [&, to = array.at<real>(batch, head, q)](int64_t i, int64_t n)
                             PYDL_LAMBDA { Vec::load(sums + q * pitch + i).store(to + i, n); });
  }
};

void forward_head(const Attention& a, const Head& head, real* memory) {
  const AttentionInput& in = a.input;
  const int64_t seen = head.seen, length = round_up(seen, kLanes), pitch = round_up(in.value_depth, kLanes);
  real *sums = memory, *scores = sums + in.queries * pitch;
  real* normaliser = static_cast<real*>(a.normaliser) + head.normaliser_offset();
  for (int64_t key = 0; key < seen; key += kKeys)
    for (int64_t q = 0; q < in.queries; ++q) head.score(q, key, lesser(kKeys, seen - key), scores + q * length + key);

  for (int64_t q = 0; q < in.queries; ++q) {
    real* own = scores + q * length;
    Vec peak(-kInfinity);
    for (int64_t i = 0; i < length; i += kLanes) peak = max(Vec::load(own + i), peak);
    const Vec top = top_of(across(peak, [](Vec x, Vec y) PYDL_LAMBDA { return max(x, y); }));
    const Vec total = fold_row<Sum>(length, [&](int64_t i, int64_t) PYDL_LAMBDA {
      const Vec term = exp_nonpositive(Vec::load(own + i) - top);
      term.store(own + i);
      return term;
    });
    normaliser[q] = top[0], normaliser[in.queries + q] = factor_of(total)[0];
    for (int64_t i = 0; i < pitch; i += kLanes) Vec(0).store(sums + q * pitch + i);
  }

  for (int64_t key = 0; key < seen; key += kKeys)
    for (int64_t q = 0; q < in.queries; ++q)
      combine(head.values(key), lesser(kKeys, seen - key), scores + q * length + key, sums + q * pitch);
  for (int64_t q = 0; q < in.queries; ++q)
    for (real* at = sums + q * pitch; at < sums + (q + 1) * pitch; at += kLanes)
      (Vec::load(at) * Vec(normaliser[in.queries + q])).store(at);
  head.write(a.out, in.value_depth, sums, pitch);
}

// The first head of a group replaces the gradients of its keys and values, and the others add to them.
void backward_head(const AttentionBackward& a, const Head& head, bool accumulate, real* sums) {
  const AttentionInput& in = a.input;
  const int64_t batch = head.batch, queries = in.queries, pitch = round_up(in.depth, kLanes);
  const real* normaliser = static_cast<const real*>(a.normaliser) + head.normaliser_offset();
  const Matrix query{in.query, batch, head.head, 0, in.depth}, dout{a.dout, batch, head.head, 0, in.value_depth};
  real means[kFewQueries], weights[kFewQueries * kKeys], dscores[kFewQueries * kKeys];
  for (int64_t q = 0; q < lesser(queries, kFewQueries); ++q) means[q] = mean_gradient(a, batch, head.head, q);
  for (int64_t i = 0; i < queries * pitch; i += kLanes) Vec(0).store(sums + i);

  for (int64_t key = 0; key < head.seen; key += kKeys) {
    const int64_t count = lesser(kKeys, head.seen - key);
    for (int64_t q = 0; q < queries; ++q) {
      real *own = weights + q * kKeys, *slopes = dscores + q * kKeys;
      head.score(q, key, count, own);
      project(head.values(key), count, dout.data + q * dout.stride, 1, slopes);
      for (int64_t i = 0; i < count; i += kLanes) {
        const Vec weight = exp_nonpositive(Vec::load(own + i) - Vec(normaliser[q])) * Vec(normaliser[queries + q]);
        weight.store(own + i);
        (weight * Vec(in.scale) * (Vec::load(slopes + i) - Vec(means[q]))).store(slopes + i);
      }
      combine(head.keys(key), count, slopes, sums + q * pitch);
    }
    scatter({a.dvalue, batch, head.key_head, key, in.value_depth}, count, weights, dout, queries, accumulate);
    scatter({a.dkey, batch, head.key_head, key, in.depth}, count, dscores, query, queries, accumulate);
  }
  if (!accumulate) clear_keys(a, batch, head.key_head, head.seen, in.keys);
  head.write(a.dquery, in.depth, sums, pitch);
}

Nanoseconds forward_cost(const AttentionInput& in) {
  const double vectors = static_cast<double>(ceil_div(in.depth, kLanes) + ceil_div(in.value_depth, kLanes));
  const double keys = static_cast<double>(in.keys_seen(in.queries));
  return static_cast<double>(in.batch * in.heads * in.queries) * (70 + keys * (1 + 0.8 * vectors));
}

}  // namespace

void attend_few(const Context& context, const Attention& a) {
  const AttentionInput& in = a.input;
  const int64_t size = in.queries * (round_up(in.keys, kLanes) + round_up(in.value_depth, kLanes));
  parallel_work(context, in.batch * in.heads, size, forward_cost(in), [&](int64_t begin, int64_t end, real* memory) {
    for (int64_t task = begin; task < end; ++task) forward_head(a, Head(in, task / in.heads, task % in.heads), memory);
  });
}

void attend_few(const Context& context, const AttentionBackward& a) {
  const AttentionInput& in = a.input;
  parallel_work(context, in.batch * in.heads / in.group, in.queries * round_up(in.depth, kLanes), 3 * forward_cost(in),
                [&](int64_t begin, int64_t end, real* memory) {
                  for (int64_t task = begin * in.group; task < end * in.group; ++task)
                    backward_head(a, Head(in, task / in.heads, task % in.heads), task % in.group > 0, memory);
                });
}

}  // namespace pydl::cpu::PYDL_COPY
