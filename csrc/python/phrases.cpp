// The tables and loops behind PhraseTranslator.
#include <cmath>

#include "python/ragged.h"
#include "text/phrase_tuning.h"

namespace pydl::python {
namespace {

using namespace pydl::text;

using Ids = Contiguous<int32_t>;
// The arrays of `PhraseArrays`.
using Arrays = std::tuple<Ids, Contiguous<int64_t>, Ids, Contiguous<float>>;
// The members of `SearchInput` and of `SearchOptions`.
using Input = std::tuple<Rows, Ids, Ids, Ids>;
using Settings = std::tuple<Features, int, int, int, int>;
using Translations = std::vector<std::vector<Translation>>;

// An array that takes over the buffer, with a row of numbers for each item.
template <class T, class Item>
Contiguous<T> adopt(Buffer<Item>& buffer) {
  const auto* held = new Buffer<Item>(std::move(buffer));
  const py::capsule owner(held, [](void* at) { delete static_cast<Buffer<Item>*>(at); });
  std::vector<size_t> shape = {held->size()};
  if (sizeof(Item) > sizeof(T)) shape.push_back(sizeof(Item) / sizeof(T));
  return Contiguous<T>(shape, reinterpret_cast<const T*>(held->data()), owner);
}

Arrays extract(const Rows& source_rows, const Rows& target_rows, const Rows& link_rows, int longest) {
  const Sentences source = ragged(source_rows), target = ragged(target_rows);
  const Ragged<Link> links = ragged<Link>(link_rows);
  PYDL_CHECK(Value, source.size() == target.size() && links.size() == source.size(), "there are ", source.size(),
             " sources, ", target.size(), " targets and links for ", links.size());
  PYDL_CHECK(Value, longest >= 1 && longest <= kMaxPhrase, "a phrase has 1 to ", kMaxPhrase, " words, not ", longest);
  ids_below(source.values, INT32_MAX), ids_below(target.values, INT32_MAX);
  for_tasks(links.size(), 2.0 * links.values.size(), [&](int64_t pair) {
    for (Link last = {-1, -1}; const Link link : links[pair])
      PYDL_CHECK(Value,
                 std::exchange(last, link) < link && std::min(link.source, link.target) >= 0 &&
                     link.source < std::ssize(source[pair]) && link.target < std::ssize(target[pair]),
                 "the links of pair ", pair, " are out of order or outside its sentences");
  });
  PhraseArrays<Buffer> table = extract_phrases(source, target, links, longest);
  return {adopt<int32_t>(table.sources), adopt<int64_t>(table.first), adopt<int32_t>(table.targets),
          adopt<float>(table.scores)};
}

// A search, with the arrays that it reads.
struct Decoder {
  Decoder(const Arrays& table, const Ids& source_text, const Ids& target_text, const NGramModel& language,
          const Ids& language_ids)
      : held(py::make_tuple(table, target_text, language_ids)),
        search{PhraseTable({items<Phrase>(std::get<0>(table)), items<int64_t>(std::get<1>(table)),
                            items<PhraseTarget>(std::get<2>(table)), items<PhraseScores>(std::get<3>(table))},
                           items<int32_t>(source_text), ids_below(items<int32_t>(target_text), language_ids.size())),
               language, ids_below(items<int32_t>(language_ids), language.vocabulary_size()), 1} {
    for (const Phrase& phrase : search.table.sources) search.longest = std::max(search.longest, phrase.length);
  }

  Translations translate(const Input& given, const Settings& settings) const {
    const auto& [rows, table_ids, copy_ids, language_ids] = given;
    const SearchInput input = {ragged(rows), items<int32_t>(table_ids), items<int32_t>(copy_ids),
                               ids_below(items<int32_t>(language_ids), search.language.vocabulary_size())};
    ids_below(input.sentences.values, std::min({table_ids.size(), copy_ids.size(), language_ids.size()}));
    auto options = std::make_from_tuple<SearchOptions>(settings);
    PYDL_CHECK(Value, std::min({options.beam, options.table_limit, options.count}) >= 1, "the search has no room");
    PYDL_CHECK(Value, std::ranges::all_of(options.weights, [](float weight) { return std::abs(weight) <= 1e6f; }),
               "a feature's weight must be between -1e6 and 1e6");
    options.distortion_limit = std::clamp(options.distortion_limit, 0, kLongestPiece);
    return search.translate(input, options);
  }

  py::tuple held;
  PhraseSearch search;
};

// The words of all translations, their features (N, F), and how many each sentence has.
std::tuple<Rows, Contiguous<float>, std::vector<int64_t>> to_arrays(const Translations& translations) {
  std::vector<const Translation*> all;
  std::vector<int64_t> counts;
  Buffer<Features> features;
  for (const auto& list : translations) {
    counts.push_back(std::ssize(list));
    for (const Translation& translation : list) all.push_back(&translation), features.push_back(translation.features);
  }
  return {joined(std::ssize(all), [&](int64_t at) { return std::span(all[at]->words); }), adopt<float>(features),
          counts};
}

}  // namespace

void bind_phrases(py::module_& module) {
  py::class_<Decoder>(module, "_PhraseDecoder")
      .def(py::init<const Arrays&, const Ids&, const Ids&, const NGramModel&, const Ids&>(), "table"_a, "source_text"_a,
           "target_text"_a, "language"_a, "language_ids"_a, py::keep_alive<1, 5>())
      .def_readonly_static("MAX_PHRASE", &kMaxPhrase)
      .def_static("extract", extract, "source"_a, "target"_a, "links"_a, "longest"_a)
      .def(
          "find", [](const Decoder& self, const Ids& words) { return self.search.table.find(items<int32_t>(words)); },
          "words"_a)
      .def(
          "translate",
          [](const Decoder& self, const Input& input, const Settings& settings) {
            return to_arrays(self.translate(input, settings));
          },
          "input"_a, "settings"_a);
  py::class_<Tuner>(module, "_PhraseTuner")
      .def(py::init([](const Rows& references) { return Tuner(ragged(references)); }), "references"_a)
      .def(
          "add",
          [](Tuner& self, const Decoder& decoder, const Input& input, const Settings& settings) {
            return self.add(decoder.translate(input, settings));
          },
          "decoder"_a, "input"_a, "settings"_a)
      .def("__len__", &Tuner::size)
      .def("improve", &Tuner::improve, "weights"_a, "seed"_a);
}

}  // namespace pydl::python
