// The loops behind pydl.text.
#include <pybind11/numpy.h>

#include <algorithm>

#include "python/bind.h"
#include "text/classify.h"
#include "text/encode.h"

namespace pydl::python {
namespace {

using namespace pydl::text;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Ids = py::typing::Tuple<py::array_t<int32_t>, py::array_t<int64_t>>;
using MaybeId = std::optional<int32_t>;
// Holding the bytes keeps them alive while other Python threads run.
using Packed = std::vector<py::bytes>;

Pieces views(const Packed& packed) { return {packed.begin(), packed.end()}; }

template <class T, class Values>
py::array_t<T> to_array(const Values& values) {
  return py::array_t<T>(std::ssize(values), reinterpret_cast<const T*>(values.data()));
}

// All ids, and the offsets of the sentences, of which the last may be without its end.
Ids join(const Packed& packed, const std::vector<Encoded>& parts) {
  const std::string_view last = packed.empty() ? "" : std::string_view(packed.back());
  const bool unfinished = !last.empty() && static_cast<uint8_t>(last.back()) != kSentenceEnd;
  int64_t total = 0, sentences = unfinished;
  for (const Encoded& part : parts) total += std::ssize(part.ids), sentences += std::ssize(part.ends);
  py::array_t<int32_t> ids(total);
  py::array_t<int64_t> offsets(sentences + 1);
  int64_t done = 0, *offset = offsets.mutable_data();
  *offset++ = 0;
  for (const Encoded& part : parts) {
    std::ranges::copy(part.ids, ids.mutable_data() + done);
    for (const int64_t end : part.ends) *offset++ = done + end;
    done += std::ssize(part.ids);
  }
  if (unfinished) *offset = done;
  return py::make_tuple(ids, offsets);
}

std::string_view utf8(py::handle word) {
  PYDL_CHECK(Type, PyUnicode_Check(word.ptr()), "a word must be a string, got ", std::string(py::repr(word)));
  Py_ssize_t size;
  const char* data = PyUnicode_AsUTF8AndSize(word.ptr(), &size);
  if (!data) throw py::error_already_set();
  return {data, static_cast<size_t>(size)};
}

// A table of `count` different words, given by their positions.
template <class Word>
WordTable table_of(int64_t count, const Word& word) {
  WordTable table;
  table.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    const Key key(word(i));
    PYDL_CHECK(Value, table.add(key) == i, "the word '", key.word, "' is in the vocabulary twice");
  }
  return table;
}

void bind_alphabet(py::module_& module) {
  py::class_<Alphabet>(module, "_Alphabet")
      .def(py::init([](const py::typing::Callable<py::bytes(int)>& kinds) {
             return Alphabet([kinds](int first) { return kinds(first).cast<std::string>(); });
           }),
           "kinds"_a)
      .def(
          "split",
          [](Alphabet& self, const py::bytes& packed) {
            self.prepare(packed);
            py::typing::List<py::str> words;
            Splitter splitter(self, packed);
            for (auto tokens = splitter.next(); !tokens.empty(); tokens = splitter.next())
              for (const std::string_view token : tokens) words.append(py::str(token));
            return words;
          },
          "packed"_a);
}

void bind_word_table(py::module_& module) {
  py::class_<WordTable>(module, "_WordTable")
      .def(py::init([](const py::typing::List<py::str>& words) {
             return table_of(std::ssize(words), [&](int64_t i) { return utf8(PyList_GET_ITEM(words.ptr(), i)); });
           }),
           "words"_a)
      .def_static(
          "unpack",
          [](const py::bytes& packed, const Array<int64_t>& starts) {
            const std::string_view text = packed;
            const int64_t *at = starts.data(), count = starts.size() - 1;
            PYDL_CHECK(Value,
                       count >= 0 && at[0] == 0 && at[count] == std::ssize(text) && std::is_sorted(at, at + count + 1),
                       "the vocabulary's offsets do not fit its text");
            return table_of(count, [&](int64_t i) { return text.substr(at[i], at[i + 1] - at[i]); });
          },
          "text"_a, "starts"_a)
      .def("text", [](const WordTable& self) { return to_array<uint8_t>(self.text()); })
      .def("starts", [](const WordTable& self) { return to_array<int64_t>(self.starts()); })
      .def("counts", [](const WordTable& self) { return to_array<int64_t>(self.counts); })
      .def("copy", [](const WordTable& self) { return self; })
      .def("__len__", &WordTable::size)
      .def("words",
           [](const WordTable& self) {
             py::typing::List<py::str> words(self.size());
             for (int32_t id = 0; id < self.size(); ++id) words[id] = py::str(self.word(id));
             return words;
           })
      .def(
          "take",
          [](const WordTable& self, const Array<int64_t>& ids) {
            return table_of(ids.size(), [&](int64_t i) {
              const int64_t id = ids.data()[i];
              PYDL_CHECK(Index, id >= 0 && id < self.size(), "no word has the id ", id);
              return self.word(static_cast<int32_t>(id));
            });
          },
          "ids"_a)
      .def(
          "extend",
          [](WordTable& self, const WordTable& other) {
            for (int32_t id = 0; id < other.size(); ++id) self.add(Key(other.word(id)));
          },
          "other"_a)
      .def(
          "find", [](const WordTable& self, const py::str& word) { return self.find(Key(utf8(word))); }, "word"_a)
      .def(
          "find_each",
          [](const WordTable& self, const py::typing::Iterable<py::str>& words) {
            std::vector<int32_t> ids;
            for (const py::handle word : words) ids.push_back(self.find(Key(utf8(word))));
            return to_array<int32_t>(ids);
          },
          "words"_a)
      .def(
          "find_table",
          [](const WordTable& self, const WordTable& other) {
            std::vector<int32_t> ids(other.size());
            for (int32_t id = 0; id < other.size(); ++id) ids[id] = self.find(Key(other.word(id)));
            return to_array<int32_t>(ids);
          },
          "other"_a);
}

// What stays the same from one text to the next. Its Python object keeps the alphabet and the table alive.
struct BagReader {
  Alphabet* alphabet;
  const WordTable* table;
  NGrams ngrams;
  Array<int32_t> row_of;
};

void bind_bag_reader(py::module_& module) {
  py::class_<BagReader>(module, "_BagReader")
      .def(py::init([](Alphabet& alphabet, const WordTable& table, int words, int shortest, int longest,
                       int32_t buckets, const Array<int32_t>& row_of) {
             return BagReader{&alphabet, &table, {words, shortest, longest, buckets}, row_of};
           }),
           "alphabet"_a, "table"_a, "words"_a, "shortest"_a, "longest"_a, "buckets"_a, "row_of"_a,
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def(
          "likeliest",
          [](const BagReader& self, const py::bytes& packed, In embedding, In output) {
            const auto text = encode_ngrams({packed}, *self.alphabet, self.table, self.ngrams, self.ngrams.buckets);
            return likeliest_class(text[0].ids, std::span(self.row_of.data(), self.row_of.size()), embedding, output);
          },
          "packed"_a, "embedding"_a, "output"_a);
}

}  // namespace

void bind_text(py::module_& module) {
  bind_alphabet(module);
  bind_word_table(module);
  bind_bag_reader(module);
  function(
      module, "_encode_words",
      [](const Packed& packed, Alphabet& alphabet, const WordTable& table, MaybeId unknown, MaybeId end) {
        return join(packed, encode_words(views(packed), alphabet, table, unknown, end));
      },
      "pieces"_a, "alphabet"_a, "table"_a, "unknown"_a, "end"_a);
  function(
      module, "_count_words",
      [](const Packed& packed, Alphabet& alphabet, WordTable& table, MaybeId end) {
        return join(packed, count_words(views(packed), alphabet, table, end));
      },
      "pieces"_a, "alphabet"_a, "table"_a, "end"_a);
  function(
      module, "_encode_ngrams",
      [](const Packed& packed, Alphabet& alphabet, std::optional<const WordTable*> table, int words, int shortest,
         int longest, int32_t buckets, MaybeId end) {
        const NGrams ngrams{words, shortest, longest, buckets};
        return join(packed, encode_ngrams(views(packed), alphabet, table.value_or(nullptr), ngrams, end));
      },
      "pieces"_a, "alphabet"_a, "table"_a, "words"_a, "shortest"_a, "longest"_a, "buckets"_a, "end"_a);
}

}  // namespace pydl::python
