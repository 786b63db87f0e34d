#include "cpu/generic/nearest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/thread_pool.h"

namespace pydl::cpu {
namespace {

constexpr float kLargestCode = 127;
constexpr int kZeroCode = 128;              // unsigned bytes are the quicker to widen
constexpr int kFineBits = 8;                // kept below a code's last bit, to measure what rounding loses
constexpr int64_t kWidestSketch = 1 << 16;  // keeps the sums of squares within 32 bits
constexpr float kRoundingSlack = 1e-5f;     // covers the float arithmetic of a bound
constexpr int kChains = 8, kGroup = 4;
constexpr int64_t kAhead = 2048;  // bytes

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

// As integers, the magnitudes of floats keep their order, and infinities and NaNs come last.
float largest_magnitude(const float* row, int64_t dim) {
  int32_t largest = 0;
  for (int64_t i = 0; i < dim; ++i) {
    int32_t bits;
    std::memcpy(&bits, row + i, sizeof bits);
    bits &= 0x7fffffff;
    largest = bits > largest ? bits : largest;
  }
  return std::bit_cast<float>(largest);
}

RowScale sketch_row(const float* __restrict row, int64_t dim, uint8_t* __restrict codes) {
  std::fill_n(codes, sketch_width(dim), kZeroCode);
  const float largest = largest_magnitude(row, dim);
  if (!std::isfinite(largest)) return {0, std::numeric_limits<float>::quiet_NaN()};
  if (largest == 0) return {0, 0};
  const float factor = kLargestCode * (1 << kFineBits) / largest;
  if (!std::isfinite(factor) || dim > kWidestSketch) return {0, 1};
  int32_t code_squares = 0, lost_squares = 0;
  for (int64_t i = 0; i < dim; ++i) {
    const int16_t fine = static_cast<int32_t>(row[i] * factor);
    const int16_t code = static_cast<int16_t>(fine + (1 << (kFineBits - 1))) >> kFineBits;
    const int16_t lost = fine - (code << kFineBits);
    codes[i] = static_cast<uint8_t>(code + kZeroCode);
    code_squares += code * code;
    lost_squares += lost * lost;
  }
  // Cutting to `fine` moved each value by just over one at most.
  const float length = std::sqrt(code_squares),
              moved = (std::sqrt(lost_squares) + 1.01 * std::sqrt(dim)) / (1 << kFineBits);
  // By the Dunkl-Williams inequality, the directions of x and y are at most 2 |x - y| / (|x| + |y|) apart.
  return {1 / length, 2 * moved / (length + std::max(length - moved, 0.f))};
}

// Even the baseline instruction sets multiply and add 16-bit pairs at once, fast enough to keep up with memory.
// Several rows share each load of the query.
std::array<int32_t, kGroup> products(const uint8_t* const (&rows)[kGroup], const int16_t* query, int64_t dim) {
  std::array<int32_t, kGroup> sums{};
  for (int64_t i = 0, width = sketch_width(dim); i < width; ++i)
    for (int j = 0; j < kGroup; ++j) sums[j] += int16_t{rows[j][i]} * query[i];
  return sums;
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

// In double, where the square of any float neither overflows nor vanishes.
__attribute__((noinline)) float cosine(const float* row, const double* query, int64_t dim) {
  const double dot = sum_of(dim, [&](int64_t i) { return row[i] * query[i]; });
  const double squares = sum_of(dim, [&](int64_t i) { return double{row[i]} * row[i]; });
  return squares == 0 ? 0 : static_cast<float>(dot / std::sqrt(squares));
}

}  // namespace

void sketch_rows(const VectorTable& table, uint8_t* codes, RowScale* scales) {
  parallel_for(table.rows, 0.5 * table.rows * table.dim, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      scales[row] = sketch_row(table.values + row * table.dim, table.dim, codes + row * sketch_width(table.dim));
  });
}

std::vector<Neighbour> nearest_rows(const VectorTable& table, const uint8_t* codes, const RowScale* scales,
                                    const double* query, int64_t count) {
  count = lesser(count, table.rows);
  if (count < 1) return {};
  const int64_t dim = table.dim, width = sketch_width(dim);
  // A row's codes are at most 255 * sqrt(dim) long, so with this factor no product leaves 32 bits.
  const double factor = std::min(32000.0, (1 << 22) / std::sqrt(dim));
  std::vector<int16_t> query_codes(width);
  for (int64_t i = 0; i < dim; ++i) query_codes[i] = static_cast<int16_t>(std::lround(query[i] * factor));
  const float query_step = 1 / factor, query_doubt = std::sqrt(dim) / 2 / factor + kRoundingSlack;
  const int32_t zero_sum = kZeroCode * std::accumulate(query_codes.begin(), query_codes.end(), 0);

  const Nanoseconds cost = table.rows * (1 + width / 32.0);
  const int64_t parts = parts_for(table.rows, cost);
  const int threads = static_cast<int>(lesser(threads_for(cost), table.rows / count));
  std::vector<Leaders> leaders(threads, Leaders(count));
  parallel_tasks(parts, cost, threads, [&](int64_t part, int worker) {
    Leaders& best = leaders[worker];
    for (int64_t first = table.rows * part / parts, end = table.rows * (part + 1) / parts; first < end;
         first += kGroup) {
      const uint8_t* group[kGroup];
      for (int j = 0; j < kGroup; ++j) group[j] = codes + lesser(first + j, end - 1) * width;
      // The hardware does not see several short rows as one stream.
      for (int64_t at = first * width + kAhead, stop = lesser(at + kGroup * width, end * width); at < stop; at += 64)
        __builtin_prefetch(codes + at);
      const std::array<int32_t, kGroup> sums = products(group, query_codes.data(), dim);
      for (int64_t row = first; row < lesser(first + kGroup, end); ++row) {
        const float estimate = scales[row].step * query_step * (sums[row - first] - zero_sum);
        if (estimate + (scales[row].error + query_doubt) >= best.bar())
          best.offer({row, cosine(table.values + row * dim, query, dim)});
      }
    }
  });

  std::vector<Neighbour> found;
  for (const Leaders& best : leaders) found.insert(found.end(), best.rows().begin(), best.rows().end());
  std::sort(found.begin(), found.end(), better);
  found.resize(count);
  return found;
}

}  // namespace pydl::cpu
