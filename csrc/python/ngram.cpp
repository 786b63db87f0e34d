// The n-gram tables behind NGramLM.
#include "text/ngram.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <numeric>

#include "python/bind.h"
#include "text/arpa.h"
#include "text/encode.h"
#include "text/ngram_estimate.h"

namespace pydl::python {
namespace {

using namespace pydl::text;

using Ids = py::array_t<int32_t, py::array::c_style>;
using State = std::vector<int32_t>;
using Levels = py::typing::List<py::typing::Dict<py::str, py::array>>;

// Calls visit(name, values) for each array of a level.
template <class Level, class Visit>
void for_arrays(Level& level, const Visit& visit) {
  visit("words", level.words), visit("counts", level.counts), visit("probability", level.probability);
  visit("backoff", level.backoff), visit("first", level.first);
}

NGramModel from_levels(const Levels& levels) {
  NGramModel model;
  for (const py::handle arrays : levels)
    for_arrays(model.levels.emplace_back(), [&]<class T>(const char* name, Table<T>& values) {
      const py::array_t<T, py::array::c_style> array(py::object(arrays[name]));
      values.assign(array.data(), array.data() + array.size());
    });
  model.check();
  for (NGramLevel& level : model.levels) level.sample_words();
  return model;
}

// Read-only views, which keep the model alive.
Levels to_levels(const py::object& self) {
  Levels levels;
  for (const NGramLevel& level : self.cast<const NGramModel&>().levels) {
    py::dict arrays;
    for_arrays(level, [&]<class T>(const char* name, const Table<T>& values) {
      arrays[name] = py::array_t<T>(std::ssize(values), values.data(), self);
      arrays[name].attr("flags").attr("writeable") = false;
    });
    levels.append(arrays);
  }
  return levels;
}

std::span<const int32_t> checked(std::span<const int32_t> ids, int32_t words) {
  for (const int32_t id : ids) PYDL_CHECK(Index, id >= 0 && id < words, "no word has the id ", id);
  return ids;
}

std::span<const int32_t> checked(const Ids& ids, int32_t words) {
  return checked({ids.data(), static_cast<size_t>(ids.size())}, words);
}

void check_state(const NGramModel& model, const State& state) {
  bool fits = std::ssize(state) + 1 == model.order();
  for (int k = 0; fits && k + 1 < model.order(); ++k)
    fits = state[k] >= NGramModel::kNone && state[k] < model.levels[k].size();
  PYDL_CHECK(Value, fits, "the state is not one of this n-gram model");
}

bool is_marker(int32_t id) { return id == NGramModel::kStart || id == NGramModel::kEnd; }

std::pair<NGramModel, std::vector<int>> train(const Ids& ids, int32_t words, int order, bool smooth,
                                              std::optional<const NGramModel*> earlier) {
  const std::span text = checked(ids, words);
  PYDL_CHECK(Value, words > NGramModel::kStart && order >= 1 && order <= NGramModel::kMaxOrder,
             "an n-gram model needs its three special words, and an order from 1 to ", NGramModel::kMaxOrder);
  PYDL_CHECK(Value, !text.empty() && text.back() == NGramModel::kEnd && !std::ranges::count(text, NGramModel::kStart),
             "the text must end in </s> and hold no <s>");
  PYDL_CHECK(Value, !earlier || ((*earlier)->order() == order && !(*earlier)->levels[0].counts.empty()),
             "the earlier model has another order, or no counts");
  NGramModel model = count_ngrams(text, words, order);
  if (earlier) model = add_counts(**earlier, model);
  std::vector<int> fallbacks = estimate(model, smooth);
  return {std::move(model), std::move(fallbacks)};
}

// A function from the packed text of one sentence, without its end, to its score, or to None if it holds <s> or </s>.
// Converting these three arguments in each call would take a fifth of its time.
py::typing::Callable<std::optional<double>(py::bytes)> sentence_scorer(NGramModel& model, Alphabet& alphabet,
                                                                       const WordTable& words) {
  PYDL_CHECK(Value, words.size() == model.vocabulary_size(), "the vocabulary is not the model's");
  const py::tuple owners = py::make_tuple(&model, &alphabet, &words);
  return py::cpp_function([&, owners](const py::bytes& packed) -> std::optional<double> {
    const std::vector<int32_t> ids = encode_sentence(packed, alphabet, words, NGramModel::kUnknown, NGramModel::kEnd);
    if (std::ranges::count_if(ids, is_marker) != 1) return std::nullopt;
    std::vector<float> scores(ids.size());
    model.score_text(ids, scores.data());
    return std::accumulate(scores.begin(), scores.end(), 0.0);
  });
}

}  // namespace

void bind_ngram(py::module_& module) {
  py::class_<NGramModel>(module, "_NGrams")
      .def(py::init(&from_levels), "levels"_a)
      .def(py::pickle(&to_levels, &from_levels))
      .def_readonly_static("MAX_ORDER", &NGramModel::kMaxOrder)
      .def_static("train", train, "ids"_a, "words"_a, "order"_a, "smooth"_a, "earlier"_a)
      .def_static(
          "read_arpa",
          [](const py::typing::Callable<py::bytes()>& read) {
            py::bytes held;
            ArpaFile file = read_arpa([&]() -> std::string_view { return held = read(); });
            return std::tuple(std::move(file.model), std::move(file.words), file.lists_unknown);
          },
          "read"_a)
      .def(
          "write_arpa",
          [](const NGramModel& self, const WordTable& words, const py::typing::Callable<py::object(py::bytes)>& write) {
            PYDL_CHECK(Value, words.size() == self.vocabulary_size(), "the vocabulary is not the model's");
            write_arpa(self, words, [&](std::string_view piece) { write(py::bytes(piece)); });
          },
          "words"_a, "write"_a)
      .def("levels", to_levels)
      .def("sentence_scorer", sentence_scorer, "alphabet"_a, "words"_a)
      .def(
          "score_text",
          [](NGramModel& self, const Ids& ids) {
            py::array_t<float> scores(ids.size());
            self.score_text(checked(ids, self.vocabulary_size()), scores.mutable_data());
            return scores;
          },
          "ids"_a)
      .def(
          "advance",
          [](const NGramModel& self, State state, int32_t word) {
            check_state(self, state);
            checked({&word, 1}, self.vocabulary_size());
            const float score = self.advance(state.data(), word);
            return std::pair(score, state);
          },
          "state"_a, "word"_a)
      .def(
          "score_all_words",
          [](const NGramModel& self, const State& state) {
            check_state(self, state);
            py::array_t<float> scores(self.vocabulary_size());
            self.score_all_words(state.data(), scores.mutable_data());
            return scores;
          },
          "state"_a);
}

}  // namespace pydl::python
