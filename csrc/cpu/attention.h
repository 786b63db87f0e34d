// What the two dot-product attention kernels share.
#pragma once

#include "cpu/simd/math.h"
#include "kernels/attention.h"

namespace pydl::cpu::PYDL_COPY {

// Up to this many queries, as in decoding, would leave the lanes of attention.cpp mostly empty.
inline constexpr int64_t kFewQueries = kLanes >= 8 ? kLanes / 4 : 1;

// Dropout's random bits come with the queries in the lanes.
PYDL_INLINE bool has_few_queries(const AttentionInput& in) { return in.queries <= kFewQueries && !in.ticket; }

void attend_few(const Context& context, const Attention& a);
void attend_few(const Context& context, const AttentionBackward& a);

// How many keys `count` queries from `first` have to look at. Padding at the end, or a causal mask given as a tensor,
// costs no products.
int64_t keys_seen(const AttentionInput& in, int64_t batch, int64_t head, int64_t first, int64_t count);

// The mean of a query's weights' gradients, under the weights.
PYDL_INLINE real mean_gradient(const AttentionBackward& a, int64_t batch, int64_t head, int64_t query) {
  const real *out = a.out.at<real>(batch, head, query), *dout = a.dout.at<real>(batch, head, query);
  Vec sum(0);
  for_vectors(a.input.value_depth,
              [&](int64_t i, int64_t n) PYDL_LAMBDA { sum = fma(Vec::load(out + i, n), Vec::load(dout + i, n), sum); });
  return reduce_sum(sum);
}

// Zeroes the gradients of the keys and values [begin, end).
void clear_keys(const AttentionBackward& a, int64_t batch, int64_t key_head, int64_t begin, int64_t end);

// What to subtract from scores whose maximum is `peak`.
PYDL_INLINE Vec top_of(Vec peak) { return select(peak == Vec(-kInfinity), Vec(0), peak); }

// What to multiply exponentials by whose sum is `total`.
PYDL_INLINE Vec factor_of(Vec total) { return select(total == Vec(0), total, Vec(1) / total); }

// Hides even a score that is NaN.
PYDL_INLINE Vec with_term(Vec score, Vec term) { return select(term == Vec(-kInfinity), term, score + term); }

// Calls body(begin, end, memory) on ranges that cover [0, count), with `size` elements that no other thread uses.
template <class Body>
PYDL_INLINE void parallel_work(const Context& context, int64_t count, int64_t size, Nanoseconds cost,
                               const Body& body) {
  const FlushDenormals flush;
  const int threads = threads_for(cost);
  const int64_t ranges = parts_for(count, cost), pitch = round_up(size, kLine);
  const Scratch scratch(context, threads * pitch * sizeof(real));
  parallel_tasks(ranges, cost, threads, [&](int64_t range, int worker) {
    body(count * range / ranges, count * (range + 1) / ranges, scratch.as<real>() + worker * pitch);
  });
}

}  // namespace pydl::cpu::PYDL_COPY
