#include "text/word2vec.h"

#include <atomic>
#include <cstring>
#include <vector>

#include "core/thread_pool.h"
#include "kernels/word2vec.h"
#include "ops/copy.h"
#include "ops/launch.h"
#include "ops/sparse.h"

namespace pydl {
namespace {

void check_array(const char* op, const char* name, const Tensor& array, DType dtype, const Dims& sizes, Device device) {
  PYDL_CHECK(Type, array.dtype() == dtype, op, ": ", name, " must be ", dtype, ", got ", array.dtype());
  PYDL_CHECK(Value, array.sizes() == sizes, op, ": ", name, " must have shape ", sizes, ", got ", array.sizes());
  PYDL_CHECK(Value, array.is_contiguous(), op, ": ", name, " must be contiguous");
  PYDL_CHECK(Value, array.device() == device, op, ": ", name, " must be on ", device, ", but is on ", array.device());
}

// `totals` gets the tensor that the kernel fills.
Descent begin_descent(const char* op, const Tables& tables, Tensor& totals) {
  const Tensor &input = tables.input, &output = tables.output;
  check_real(op, input.device(), input.dtype());
  for (const Tensor& table : {input, output}) {
    PYDL_CHECK(Value, table.dim() == 2 && table.numel() && table.size(0) <= INT32_MAX && table.size(1) % kRowGrain == 0,
               op, ": a table must be (rows, width) with at least one row and a width that is a multiple of ",
               kRowGrain, ", got shape ", table.sizes());
    check_array(op, "a table", table, input.dtype(), {table.size(0), input.size(1)}, input.device());
    PYDL_CHECK(Value, reinterpret_cast<uintptr_t>(table.data()) % 16 == 0, op, ": a table must be aligned to 16 bytes");
    begin_write(op, table);
  }
  totals = zeros({2}, input);
  return {row_table(input), row_table(output), static_cast<float>(tables.lr_start), static_cast<float>(tables.lr_end),
          totals.data()};
}

Lists lists_of(const char* op, const Ragged& lists, int64_t count, Device device) {
  check_array(op, "ids", lists.ids, DType::Int32, {lists.ids.numel()}, device);
  check_array(op, "offsets", lists.offsets, DType::Int64, {count + 1}, device);
  return {lists.ids.data<int32_t>(), lists.offsets.data<int64_t>(), lists.ids.numel()};
}

}  // namespace

Tensor subsample(const Tensor& ids, const Tensor& choices, uint64_t seed) {
  constexpr const char* kOp = "subsample";
  constexpr int64_t kPart = 1 << 15;
  struct Choice {
    int32_t row;
    uint32_t largest;
  };
  const int64_t count = ids.numel(), words = choices.numel() / 2;
  check_array(kOp, "ids", ids, DType::Int32, {count}, {});
  check_array(kOp, "choices", choices, DType::Int32, {words, 2}, {});
  const Tensor result = Tensor::empty({count}, DType::Int32);
  const int32_t* from = ids.data<int32_t>();
  const Choice* table = choices.data<Choice>();
  int32_t* to = result.data<int32_t>();
  std::vector<int64_t> kept(ceil_div(count, kPart));
  std::atomic<int32_t> unknown = -1;
  const Nanoseconds cost = 2 * static_cast<double>(count);
  parallel_tasks(std::ssize(kept), cost, threads_for(cost), [&, from, table, to, words, seed](int64_t part, int) {
    int32_t* next = to + part * kPart;
    for (int64_t i = part * kPart, end = lesser(i + kPart, count); i < end; ++i) {
      if (from[i] < 0) {
        *next++ = -1;
      } else if (from[i] >= words) {
        unknown = from[i];
      } else {
        const Choice choice = table[from[i]];
        *next = choice.row;
        next += (choice.row >= 0) & (formula::split_mix(seed, i) >> 32 <= choice.largest);
      }
    }
    kept[part] = next - (to + part * kPart);
  });
  if (unknown >= 0) raise_fault(kOp, Fault::Index, unknown, words);
  int64_t size = 0;
  for (int64_t part = 0; part < std::ssize(kept); size += kept[part++])
    std::memmove(to + size, to + part * kPart, kept[part] * sizeof *to);
  return result.alias({size}, {1}, 0);
}

Tensor train_words(const Tables& tables, const Tensor& text, bool cbow, int32_t window, int32_t negatives,
                   const Tensor& noise, const Tensor& tolerances, uint64_t seed) {
  constexpr const char* kOp = "train_words";
  Tensor totals;
  const Descent descent = begin_descent(kOp, tables, totals);
  const int64_t words = descent.input.rows;
  PYDL_CHECK(Value, descent.output.rows == words, kOp, ": the tables have ", words, " and ", descent.output.rows,
             " rows");
  PYDL_CHECK(Value, window > 0 && negatives >= 0, kOp, ": bad window ", window, " or number of negatives ", negatives);
  check_array(kOp, "text", text, DType::Int32, {text.numel()}, totals.device());
  check_array(kOp, "noise", noise, DType::Int32, {words, 2}, totals.device());
  check_array(kOp, "tolerances", tolerances, DType::Float32, {words, 2}, totals.device());
  if (text.numel())
    launch(kOp, totals,
           TrainWords{descent, text.data<int32_t>(), text.numel(), cbow, window, negatives, noise.data<NoiseSlot>(),
                      tolerances.data<Tolerance>(), seed});
  return totals;
}

Tensor train_bags(const Tables& tables, const Ragged& bags, const Ragged& labels, const Tensor& order,
                  const Tensor& row_rates, bool one_vs_all, int64_t at_once) {
  constexpr const char* kOp = "train_bags";
  Tensor totals;
  const Descent descent = begin_descent(kOp, tables, totals);
  const Device device = totals.device();
  const int64_t texts = greater(bags.offsets.numel() - 1, 0);
  check_array(kOp, "order", order, DType::Int64, {order.numel()}, device);
  check_array(kOp, "row_rates", row_rates, totals.dtype(), {descent.input.rows}, device);
  PYDL_CHECK(Value, at_once > 0, kOp, ": at_once must be positive, got ", at_once);
  const TrainBags train{descent,
                        texts,
                        lists_of(kOp, bags, texts, device),
                        lists_of(kOp, labels, texts, device),
                        order.data<int64_t>(),
                        order.numel(),
                        row_rates.data(),
                        one_vs_all,
                        at_once};
  if (train.count) launch(kOp, totals, train);
  return totals;
}

}  // namespace pydl
