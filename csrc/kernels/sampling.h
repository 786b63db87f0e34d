// Contracts of the kernels that read or change a few rows of a large table. Arrays are contiguous, and sizes positive
// unless it says otherwise.
#pragma once

#include "kernels/optimizer.h"

namespace pydl {

struct RowTable {
  void* data;  // [rows, width]
  int64_t rows, width;

  PYDL_INLINE bool has(int64_t id) const { return static_cast<uint64_t>(id) < static_cast<uint64_t>(rows); }
};

// table[ids[i]] += scale * values[i], for each of the `count` ids that the table has. An id may repeat: on the CPU
// its rows are added in order, on the GPU in any.
struct AddRows {
  RowTable table;
  int64_t count;
  const int64_t* ids;
  const void* values;  // [count, width]
  double scale;
};

// OptimizerStep's Adagrad, without weight decay, on the rows `ids` that the table has. They are distinct.
struct AdagradRows {
  RowTable table;
  int64_t count;
  const int64_t* ids;
  const void* gradients;  // [count, width]
  void* sums;             // like the table
  OptimizerOptions options;
  const float* lr;    // if not null, it replaces options.lr
  const float* step;  // already counts this step
};

enum class BagMode { Sum, Mean, Max };

// Bag b holds the ids from offsets[b] to the next offset, or to `count` if there is none, except those that equal
// `padding`. An id that the table lacks is a Fault::Index. Offsets that do not start at 0, fall, or pass `count` are a
// Fault::Offset. `count` may be 0.
struct Bags {
  BagMode mode;
  RowTable table;
  int64_t count, bags, offset_count;  // offset_count is bags or bags + 1
  const int64_t *ids, *offsets;
  int64_t padding;      // -1 for none
  const void* factors;  // Sum: [count], by which the rows are multiplied, or null
  void* shares;         // Mean: [bags], 1 / the size of the bag; written by EmbeddingBag
  void* maxima;         // Max: [bags, width], the result; only EmbeddingBagBackward reads it

  PYDL_INLINE int64_t end_of(int64_t bag) const { return bag + 1 < offset_count ? offsets[bag + 1] : count; }
  // The position in `offsets` of a bad limit of this bag, or -1.
  PYDL_INLINE int64_t bad_offset(int64_t bag) const {
    if (offsets[bag] < 0 || offsets[bag] > (bag ? count : 0)) return bag;
    return end_of(bag) < offsets[bag] || end_of(bag) > count ? bag + 1 : -1;
  }
  PYDL_INLINE bool counts(int64_t id) const { return id != padding && table.has(id); }
};

// out [bags, width] = the sum, mean or maximum of each bag's rows; zeros for an empty bag. NaN is the largest value.
struct EmbeddingBag {
  Bags bags;
  void* out;
};

// The gradient of the row at each position of `ids`. Of equal maxima, the first gets it all.
struct EmbeddingBagBackward {
  Bags bags;
  const void* dout;
  int64_t* row_ids;  // [count], -1 on entry: gets the ids that count
  void* drows;       // [count, width]: written at those positions
  void* dfactors;    // [count], zeros on entry, or null
  // Null, or like the table: then the three above are null, the mode is not Max, and the rows are added to this as
  // AddRows would.
  void* dtable = nullptr;
};

// With s(id) = input[n] . table[id], row n's loss is softplus(-s(target)) + the sum of softplus(s(id)) over its noise.
// Noise that equals the target is left out, and so is all of a row whose target is `ignore_index`. Any other id that
// the table lacks is a Fault::Index.
struct NegativeSampling {
  RowTable table;
  int64_t count, negatives;  // `negatives` may be 0
  const void* input;         // [count, width]
  const int64_t* targets;    // [count]
  const int64_t* noise;      // [count, negatives]
  int64_t ignore_index;
  void* loss;  // [count]
  // The gradients of each row's own loss; all null if they are not wanted. That of table[ids[n, k]] is
  // slopes[n, k] * input[n].
  void* dinput;  // [count, width]
  int64_t* ids;  // [count, 1 + negatives]: the target and the noise; -1 for what is left out
  void* slopes;  // [count, 1 + negatives]: 0 for what is left out

  PYDL_INLINE int64_t id(int64_t n, int64_t k) const { return k ? noise[n * negatives + k - 1] : targets[n]; }
  PYDL_INLINE bool left_out(int64_t n, int64_t k) const {
    return targets[n] == ignore_index || (k && id(n, k) == targets[n]);
  }
};

namespace formula {

template <class T>
struct Contrast {
  T loss, slope;
};

// softplus(sign * score), and its derivative. `sign` is -1 for a target and 1 for noise.
template <class T>
PYDL_INLINE Contrast<T> contrast(T score, T sign) {
  const T x = sign * score, small = exp(-abs(x));
  return {select(x > T(0), x, T(0)) + log1p(small), sign * select(x > T(0), T(1), small) / (T(1) + small)};
}

}  // namespace formula
}  // namespace pydl
