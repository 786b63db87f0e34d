// The fused training of word vectors and of the classifier on bags of rows.
#include "text/word2vec.h"

#include "kernels/word2vec.h"
#include "python/bind.h"

namespace pydl::python {

void bind_word2vec(py::module_& module) {
  function(module, "_padded_width", [](int64_t dim) { return round_up(dim, kRowGrain); }, "dim"_a);
  function(module, "_subsample", subsample, "ids"_a, "choices"_a, "seed"_a);
  function(
      module, "_train_words",
      [](In input, In output, In text, bool cbow, int32_t window, int32_t negatives, In noise, In tolerances,
         uint64_t seed, double lr_start, double lr_end) {
        return train_words({input, output, lr_start, lr_end}, text, cbow, window, negatives, noise, tolerances, seed);
      },
      "input"_a, "output"_a, "text"_a, "cbow"_a, "window"_a, "negatives"_a, "noise"_a, "tolerances"_a, "seed"_a,
      "lr_start"_a, "lr_end"_a);
  function(
      module, "_train_bags",
      [](In input, In output, In ids, In offsets, In labels, In label_offsets, In order, In row_rates, bool one_vs_all,
         int64_t at_once, double lr_start, double lr_end) {
        return train_bags({input, output, lr_start, lr_end}, {ids, offsets}, {labels, label_offsets}, order, row_rates,
                          one_vs_all, at_once);
      },
      "input"_a, "output"_a, "ids"_a, "offsets"_a, "labels"_a, "label_offsets"_a, "order"_a, "row_rates"_a,
      "one_vs_all"_a, "at_once"_a, "lr_start"_a, "lr_end"_a);
}

}  // namespace pydl::python
