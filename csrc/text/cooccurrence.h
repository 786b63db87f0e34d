// How often words occur near each other, and their pointwise mutual information.
//
// Each result is a sparse matrix that is made in two passes: the constructor's finds the size of every row, and
// `fill` writes them into the caller's arrays. The bits do not depend on the number of threads.
#pragma once

#include <span>
#include <vector>

#include "core/compiler.h"

namespace pydl::text {

// A square matrix. Row i has the entries from offsets[i] up to offsets[i + 1], in no order.
struct SparseCounts {
  std::span<const int64_t> offsets;
  std::span<const int32_t> columns;
  std::span<const float> values;

  int64_t rows() const { return std::ssize(offsets) - 1; }
  // Raises unless every offset and column is in range and every value is positive.
  void check() const;
};

// `old` plus the pairs of `ids`, in which -1 ends a sentence. Two words at a distance d <= window add
// (window + 1 - d) / window to each other's rows. The first `counted` ids only lend their context to the others.
//
// The text is indexed by word, so that a thread sums one whole row at a time in an array that stays in its cache.
class AddedPairs {
 public:
  AddedPairs(const SparseCounts& old, std::span<const int32_t> ids, int64_t counted, int64_t window);

  const std::vector<int64_t>& offsets() const { return offsets_; }
  void fill(int32_t* columns, float* values) const;

 private:
  // Calls finish(row, its columns, their sums by column) for each row.
  template <class Finish>
  void sum_rows(const Finish& finish) const;

  SparseCounts old_;
  std::span<const int32_t> ids_;
  int64_t counted_, window_;
  std::vector<int64_t> starts_;      // of each word's part of `positions_`
  std::vector<uint32_t> positions_;  // in `ids_`
  std::vector<int64_t> offsets_;
};

// The positive entries of log(counts[i, j] * row_factors[i] * column_factors[j]).
class PositiveLogs {
 public:
  PositiveLogs(const SparseCounts& counts, const double* row_factors, const double* column_factors);

  const std::vector<int64_t>& offsets() const { return offsets_; }
  void fill(int64_t* columns, float* values) const;

 private:
  // Calls visit(row, column, ratio) for each ratio above 1, a row's from one thread.
  template <class Visit>
  void for_ratios(const Visit& visit) const;

  SparseCounts counts_;
  const double *row_factors_, *column_factors_;
  std::vector<int64_t> offsets_;
};

}  // namespace pydl::text
