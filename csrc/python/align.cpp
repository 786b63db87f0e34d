// The tables and loops behind WordAligner.
#include "text/align.h"

#include "python/ragged.h"

namespace pydl::python {
namespace {

using namespace pydl::text;

using Arrays = py::typing::Dict<py::str, py::array>;
// Sentences, and for each of their words the model's id and its spelling.
using Side = std::tuple<Rows, Contiguous<int32_t>, std::vector<std::u32string>>;
using Sides = std::pair<Side, Side>;

// Calls visit(name, values) for each array of the counts.
template <class Counts, class Visit>
void for_arrays(Counts& counts, const Visit& visit) {
  visit("first", counts.first), visit("partners", counts.partners);
  visit("links", counts.links), visit("largest", counts.largest);
  for (int side = 0; const std::string name : {"source_", "target_"}) {
    visit(name + "unlisted", counts.unlisted[side]), visit(name + "unaligned", counts.unaligned[side]);
    visit(name + "jumps", counts.jumps[side++]);
  }
}

AlignmentCounts from_arrays(const Arrays& arrays) {
  AlignmentCounts counts;
  for_arrays(counts, [&]<class T>(const std::string& name, std::vector<T>& values) {
    const Contiguous<T> array(py::object(arrays[name.c_str()]));
    values.assign(array.data(), array.data() + array.size());
  });
  counts.check();
  return counts;
}

AlignedSide side_of(const Side& given, int64_t known) {
  const auto& [rows, ids, words] = given;
  PYDL_CHECK(Value, ids.size() == std::ssize(words), "there are ", words.size(), " words and ", ids.size(), " ids");
  AlignedSide side{ragged(rows), {ids.data(), ids.data() + ids.size()}, {words.begin(), words.end()}};
  ids_below(side.sentences.values, ids.size()), ids_below(side.ids, known);
  return side;
}

Pairs pairs_of(const Sides& sides, int64_t source_words, int64_t target_words) {
  Pairs text = {side_of(sides.first, source_words), side_of(sides.second, target_words)};
  PYDL_CHECK(Value, text[0].sentences.size() == text[1].sentences.size(), "the two sides differ in their sentences");
  return text;
}

Arrays to_arrays(const AlignmentCounts& counts) {
  Arrays arrays;
  for_arrays(counts, [&]<class T>(const std::string& name, const std::vector<T>& values) {
    arrays[name.c_str()] = Contiguous<T>(std::ssize(values), values.data());
  });
  return arrays;
}

// `rounds` says which are of the HMM. Each ends in report(loss, counts), where the counts are None unless `watched`;
// if that returns True, it was the last.
Arrays train(const Arrays& earlier, const Sides& sides, const std::vector<bool>& rounds, bool watched,
             const py::typing::Callable<py::object(double, std::optional<Arrays>)>& report) {
  AlignmentCounts counts = from_arrays(earlier);
  Pairs text = pairs_of(sides, std::ssize(counts.unlisted[0]), std::ssize(counts.unlisted[1]));
  Aligner aligner(std::move(counts), std::move(text));
  for (const bool hmm : rounds) {
    const double loss = aligner.train(hmm);
    if (py::bool_(report(loss, watched ? std::optional(to_arrays(aligner.counts())) : std::nullopt))) break;
  }
  return to_arrays(aligner.counts());
}

}  // namespace

void bind_align(py::module_& module) {
  py::class_<Aligner>(module, "_Aligner")
      .def(py::init([](const Arrays& counts) { return Aligner(from_arrays(counts)); }), "counts"_a)
      .def_readonly_static("JUMP_KINDS", &kJumpKinds)
      .def_static("train", train, "earlier"_a, "sides"_a, "rounds"_a, "watched"_a, "report"_a)
      .def(
          "align",
          [](const Aligner& self, const Sides& sides, bool hmm, int how) {
            const auto links = self.align(pairs_of(sides, self.words(0), self.words(1)), hmm, Symmetrize{how});
            return joined(std::ssize(links), [&](int64_t pair) { return std::span(links[pair]); });
          },
          "sides"_a, "hmm"_a, "symmetrize"_a);
}

}  // namespace pydl::python
