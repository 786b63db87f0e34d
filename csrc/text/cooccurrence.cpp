#include "text/cooccurrence.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "core/thread_pool.h"
#include "text/in_order.h"

namespace pydl::text {
namespace {

constexpr int64_t kAhead = 8;  // occurrences whose surroundings are fetched early
constexpr Nanoseconds kScatterCost = 10;

void accumulate(std::vector<int64_t>& sizes) { std::partial_sum(sizes.begin(), sizes.end(), sizes.begin()); }

}  // namespace

void SparseCounts::check() const {
  const bool framed = !offsets.empty() && offsets.front() == 0 && offsets.back() == std::ssize(columns) &&
                      columns.size() == values.size() && std::ranges::is_sorted(offsets);
  PYDL_CHECK(Value,
             framed && std::ranges::all_of(columns, [&](int32_t column) { return column >= 0 && column < rows(); }) &&
                 std::ranges::all_of(values, [](float value) { return value > 0; }),
             "the co-occurrence counts are damaged");
}

template <class Finish>
void AddedPairs::sum_rows(const Finish& finish) const {
  const int64_t words = old_.rows(), length = std::ssize(ids_);
  const Nanoseconds cost = 4.0 * length * window_ + 2.0 * old_.columns.size();
  const int threads = threads_for(cost);
  std::vector<double> all_sums(threads * words);
  std::vector<int32_t> all_met(threads * (words + 1));
  const double share = 1.0 / window_;
  parallel_tasks(words, cost, threads, [&](int64_t row, int worker) {
    double* sums = &all_sums[worker * words];
    int32_t* met = &all_met[worker * (words + 1)];
    size_t size = 0;
    const auto add = [&](int32_t column, double weight) {
      met[size] = column;
      size += sums[column] == 0;
      sums[column] += weight;
    };
    for (int64_t i = old_.offsets[row]; i < old_.offsets[row + 1]; ++i) add(old_.columns[i], old_.values[i]);
    for (int64_t i = starts_[row]; i < starts_[row + 1]; ++i) {
      __builtin_prefetch(&ids_[positions_[lesser(i + kAhead, starts_.back() - 1)]]);
      const int64_t at = positions_[i];
      const int64_t before = at < counted_ ? 0 : lesser(window_, at), after = lesser(window_, length - 1 - at);
      for (int64_t d = 1; d <= before && ids_[at - d] >= 0; ++d) add(ids_[at - d], (window_ + 1 - d) * share);
      for (int64_t d = 1; d <= after && ids_[at + d] >= 0; ++d)
        if (at + d >= counted_) add(ids_[at + d], (window_ + 1 - d) * share);
    }
    finish(row, std::span(met, size), sums);
    for (size_t i = 0; i < size; ++i) sums[met[i]] = 0;
  });
}

AddedPairs::AddedPairs(const SparseCounts& old, std::span<const int32_t> ids, int64_t counted, int64_t window)
    : old_(old), ids_(ids), counted_(counted), window_(window), starts_(old.rows() + 1), offsets_(old.rows() + 1) {
  PYDL_CHECK(Value, window >= 1 && window <= std::numeric_limits<int32_t>::max(), "window is out of range: ", window);
  PYDL_CHECK(Value, ids.size() <= std::numeric_limits<uint32_t>::max(), "too many words to count at once");
  in_order(std::ssize(ids), kScatterCost, [&](int64_t at) {
    const int32_t id = ids[at];
    PYDL_CHECK(Index, id >= -1 && id < old.rows(), "word ", id, " is out of range for ", old.rows(), " words");
    if (id >= 0) ++starts_[id + 1];
  });
  accumulate(starts_);
  positions_.resize(starts_.back());
  std::vector<int64_t> next = starts_;
  in_order(std::ssize(ids), kScatterCost, [&](int64_t at) {
    if (ids[at] >= 0) positions_[next[ids[at]]++] = at;
  });
  sum_rows([&](int64_t row, std::span<const int32_t> met, const double*) { offsets_[row + 1] = met.size(); });
  accumulate(offsets_);
}

void AddedPairs::fill(int32_t* columns, float* values) const {
  sum_rows([&](int64_t row, std::span<const int32_t> met, const double* sums) {
    std::ranges::copy(met, columns + offsets_[row]);
    std::ranges::transform(met, values + offsets_[row], [&](int32_t column) { return sums[column]; });
  });
}

template <class Visit>
void PositiveLogs::for_ratios(const Visit& visit) const {
  parallel_for(counts_.rows(), 5.0 * counts_.columns.size(), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      for (int64_t i = counts_.offsets[row]; i < counts_.offsets[row + 1]; ++i) {
        const float ratio = counts_.values[i] * row_factors_[row] * column_factors_[counts_.columns[i]];
        if (ratio > 1) visit(row, counts_.columns[i], ratio);
      }
  });
}

PositiveLogs::PositiveLogs(const SparseCounts& counts, const double* row_factors, const double* column_factors)
    : counts_(counts), row_factors_(row_factors), column_factors_(column_factors), offsets_(counts.rows() + 1) {
  for_ratios([&](int64_t row, int32_t, float) { ++offsets_[row + 1]; });
  accumulate(offsets_);
}

void PositiveLogs::fill(int64_t* columns, float* values) const {
  std::vector<int64_t> next = offsets_;
  for_ratios([&](int64_t row, int32_t column, float ratio) {
    columns[next[row]] = column;
    values[next[row]++] = std::log(ratio);
  });
}

}  // namespace pydl::text
