// Contracts of dot-product and additive attention. All sizes are positive, and no result overlaps anything.
#pragma once

#include "kernels/random.h"

namespace pydl {

// An array [batch, heads, rows, columns] whose columns are contiguous. The strides may be anything from 0 up.
struct Heads {
  void* data;
  int64_t batch_stride, head_stride, row_stride;

  template <class T>
  PYDL_INLINE T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return static_cast<T*>(data) + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// For each batch and head, weights = softmax(scale * query * key^T + mask) over the keys that a query sees.
// A query whose scores are all -inf has weights of 0.
struct AttentionInput {
  int64_t batch, heads, queries, keys, depth, value_depth;
  int64_t group;  // head h uses head h / group of key and value
  Heads query;    // [batch, heads, queries, depth]
  Heads key;      // [batch, heads / group, keys, depth]
  Heads value;    // [batch, heads / group, keys, value_depth]
  Heads mask;     // [batch, heads, queries, keys]; its data may be null
  bool boolean;   // the mask is of bytes, and where one is 0 the score is -inf
  int64_t reach;  // query i sees the keys up to i + reach; it may be negative
  double scale;
  double dropout;             // of the weights, in [0, 1)
  const RandomState* ticket;  // null without dropout

  // Dropout gives keys 4 * n to 4 * n + 3 of a query the four words of this counter of the ticket.
  PYDL_INLINE uint64_t counter(int64_t batch_index, int64_t head, int64_t query_index, int64_t n) const {
    return ((batch_index * heads + head) * ceil_div(keys, 4) + n) * round_up(queries, kRandomLanes) + query_index;
  }
  // How many keys the queries before `end` see.
  PYDL_INLINE int64_t keys_seen(int64_t end) const { return greater(0, lesser(keys, end + reach)); }
};

// out = dropout(weights) * value. Neither kernel stores more than a tile of the weights.
struct Attention {
  AttentionInput input;
  Heads out;  // [batch, heads, queries, value_depth]
  // [batch, heads, 2, queries]: `top` and `factor`, with weights = exp(scores - top) * factor; backward reads it.
  // Their one logarithm would lose the factor under a mask of -1e9.
  void* normaliser;
};

struct AttentionBackward {
  AttentionInput input;
  Heads out, dout;
  const void* normaliser;
  Heads dquery, dkey, dvalue;  // each fills a block of memory, in some order of the axes
};

// Contiguous arrays.
struct AdditiveInput {
  int64_t batch, queries, keys, width;
  const void* query;   // [batch, queries, width]
  const void* key;     // [batch, keys, width]
  const void* weight;  // [width]
};

// scores[b, q, k] = sum over h of weight[h] * tanh(query[b, q, h] + key[b, k, h])
struct AdditiveScores {
  AdditiveInput input;
  void* scores;
};

struct AdditiveScoresBackward {
  AdditiveInput input;
  const void* dscores;
  void *dquery, *dkey;
  void* dweight;  // [batch, queries, width]: each query's share of the gradient
};

}  // namespace pydl
