#include "text/vectors_search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/thread_pool.h"

namespace pydl::text {
namespace {

constexpr double kLargestCode = 127;
constexpr float kRoundingSlack = 1e-5f;  // covers the float arithmetic of a bound
constexpr int kChains = 8;

// The sum of term(0) ... term(count - 1), in independent chains so that it vectorises.
template <class Term>
double sum_of(int64_t count, const Term& term) {
  double chains[kChains] = {}, sum = 0;
  int64_t i = 0;
  for (; i + kChains <= count; i += kChains)
#pragma GCC unroll 8
    for (int j = 0; j < kChains; ++j) chains[j] += term(i + j);
  for (; i < count; ++i) sum += term(i);
  for (const double chain : chains) sum += chain;
  return sum;
}

// In double, where the square of any float neither overflows nor vanishes.
double inverse_length(const float* row, int64_t dim) {
  const double squares = sum_of(dim, [&](int64_t i) { return double{row[i]} * row[i]; });
  return squares == 0 ? 0 : 1 / std::sqrt(squares);
}

// Rounds x * factor to whole numbers, and returns the length of what that changes.
template <class Value, class Code>
double quantise(const Value* x, int64_t dim, double factor, Code* codes) {
  return std::sqrt(sum_of(dim, [&](int64_t i) {
    const double scaled = x[i] * factor;
    const Code code = static_cast<Code>(scaled + std::copysign(0.5, scaled));
    codes[i] = code;
    return (scaled - code) * (scaled - code);
  }));
}

RowScale sketch_row(const float* row, int64_t dim, int8_t* codes) {
  std::fill_n(codes, sketch_width(dim), 0);
  float largest = 0;
  bool finite = true;
  for (int64_t i = 0; i < dim; ++i) largest = std::max(largest, std::abs(row[i])), finite &= std::isfinite(row[i]);
  if (!finite) return {0, std::numeric_limits<float>::quiet_NaN()};
  if (largest == 0) return {0, 0};
  const double step = largest * inverse_length(row, dim) / kLargestCode;
  return {static_cast<float>(step), static_cast<float>(step * quantise(row, dim, kLargestCode / largest, codes))};
}

// Every instruction set multiplies and adds 16-bit pairs at once, and a width in whole vectors lets the compiler.
int32_t product(const int8_t* codes, const int16_t* query, int64_t dim) {
  int32_t sum = 0;
  for (int64_t i = 0, width = sketch_width(dim); i < width; ++i) sum += int16_t{codes[i]} * query[i];
  return sum;
}

bool better(const Neighbour& a, const Neighbour& b) {
  return a.cosine != b.cosine ? a.cosine > b.cosine : a.row < b.row;
}

// The best rows that one thread has met, with the worst of them first.
class alignas(64) Leaders {
 public:
  explicit Leaders(int64_t count) : rows_(count, {std::numeric_limits<int64_t>::max(), -2}) {}

  float bar() const { return rows_.front().cosine; }
  const std::vector<Neighbour>& rows() const { return rows_; }

  void offer(const Neighbour& row) {
    if (!better(row, rows_.front())) return;
    std::pop_heap(rows_.begin(), rows_.end(), better);
    rows_.back() = row;
    std::push_heap(rows_.begin(), rows_.end(), better);
  }

 private:
  std::vector<Neighbour> rows_;
};

__attribute__((noinline)) float cosine(const float* row, const double* query, int64_t dim) {
  const double dot = sum_of(dim, [&](int64_t i) { return row[i] * query[i]; });
  return static_cast<float>(dot * inverse_length(row, dim));
}

}  // namespace

void sketch_rows(const VectorTable& table, int8_t* codes, RowScale* scales) {
  parallel_for(table.rows, 2.0 * table.rows * table.dim, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      scales[row] = sketch_row(table.values + row * table.dim, table.dim, codes + row * sketch_width(table.dim));
  });
}

std::vector<Neighbour> nearest_rows(const VectorTable& table, const int8_t* codes, const RowScale* scales,
                                    const double* query, int64_t count) {
  count = lesser(count, table.rows);
  if (count < 1) return {};
  const int64_t dim = table.dim, width = sketch_width(dim);
  // A row's codes are at most 127 * sqrt(dim) long, so with this factor no product leaves 32 bits.
  const double factor = std::min(32000.0, (1 << 22) / std::sqrt(dim));
  std::vector<int16_t> query_codes(width);
  const float query_step = 1 / factor, query_error = quantise(query, dim, factor, query_codes.data()) / factor;

  const Nanoseconds cost = table.rows * (1 + width / 32.0);
  const int64_t parts = parts_for(table.rows, cost);
  const int threads = static_cast<int>(lesser(threads_for(cost), table.rows / count));
  std::vector<Leaders> leaders(threads, Leaders(count));
  parallel_tasks(parts, cost, threads, [&](int64_t part, int worker) {
    Leaders& best = leaders[worker];
    for (int64_t row = table.rows * part / parts, end = table.rows * (part + 1) / parts; row < end; ++row) {
      const auto [step, error] = scales[row];
      const float estimate = step * query_step * product(codes + row * width, query_codes.data(), dim);
      const float doubt = error + (1 + error) * query_error + kRoundingSlack;
      if (estimate + doubt >= best.bar()) best.offer({row, cosine(table.values + row * dim, query, dim)});
    }
  });

  std::vector<Neighbour> found;
  for (const Leaders& best : leaders) found.insert(found.end(), best.rows().begin(), best.rows().end());
  std::sort(found.begin(), found.end(), better);
  found.resize(count);
  return found;
}

}  // namespace pydl::text
