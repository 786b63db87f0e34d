// Memory follows the lines that are there, never the counts that the header declares.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/thread_pool.h"
#include "text/arpa.h"

namespace pydl::text {
namespace {

constexpr int32_t kNone = NGramModel::kNone;
constexpr size_t kLinesInBatch = 1024;
constexpr size_t kLongestQuote = 60;
// What KenLM gives unknown words under a model that does not list <unk>.
constexpr float kUnlistedUnknown = -100;

// The lines that are not blank, split at spaces and tabs.
class Lines {
 public:
  explicit Lines(const std::function<std::string_view()>& read) : read_(read) {}

  bool next() {
    do {
      if (rest_.empty() && (rest_ = read_()).empty()) return false;
      line_ = rest_.substr(0, rest_.find('\n'));
      rest_.remove_prefix(std::min(rest_.size(), line_.size() + 1));
      ++number;
      fields.clear();
      for (size_t at = 0, start = 0; at <= line_.size(); ++at)
        if (at == line_.size() || line_[at] == ' ' || line_[at] == '\t') {
          if (at > start) fields.push_back(line_.substr(start, at - start));
          start = at + 1;
        }
    } while (fields.empty());
    return true;
  }

  // Where the text that holds the line ends.
  const char* limit() const { return rest_.data() + rest_.size(); }

  // The line without its spaces, in lower case.
  std::string keyword() const {
    std::string joined;
    for (const std::string_view field : fields)
      for (const char c : field) joined += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return joined;
  }

  template <class... Parts>
  [[noreturn]] void refuse(Parts... parts) const {
    size_t shown = std::min(line_.size(), kLongestQuote);
    while (shown < line_.size() && (line_[shown] & 0xC0) == 0x80) --shown;  // whole characters only
    fail(ErrorKind::Value, "line ", number, ": ", parts..., ", in \"", line_.substr(0, shown),
         shown < line_.size() ? "...\"" : "\"");
  }

  std::vector<std::string_view> fields;
  int64_t number = 0;

 private:
  const std::function<std::string_view()>& read_;
  std::string_view rest_, line_;
};

template <class Number>
bool parse(std::string_view text, Number& value) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

struct Entry {
  int32_t context, word;
  float probability, backoff;
};

class Reader {
 public:
  explicit Reader(const std::function<std::string_view()>& read) : lines_(read) {}

  ArpaFile run() && {
    const std::vector<int64_t> declared = read_header();
    file_.model.levels.resize(declared.size());
    for (int k = 0; k < file_.model.order(); ++k) {
      const std::string title = "\\" + std::to_string(k + 1) + "-grams:";
      if (lines_.keyword() != title) lines_.refuse("expected ", title);
      const int64_t found = k == 0 ? read_words() : read_level(k);
      PYDL_CHECK(Value, found == declared[k], "line ", lines_.number, ": the header declares ", declared[k], " ", k + 1,
                 "-grams, but their section has ", found);
    }
    if (lines_.keyword() != "\\end\\") lines_.refuse("expected \\end\\ after the sections that the header declares");
    return std::move(file_);
  }

 private:
  std::vector<int64_t> read_header() {
    do PYDL_CHECK(Value, lines_.next(), "it has no \\data\\ line, so it is not an ARPA file");
    while (lines_.keyword() != "\\data\\");
    std::vector<int64_t> declared;
    while (in_section()) {
      const std::string line = lines_.keyword(), length = std::to_string(declared.size() + 1);
      const std::string start = "ngram" + length + "=";
      if (!line.starts_with(start) || !parse(std::string_view(line).substr(start.size()), declared.emplace_back()))
        lines_.refuse("expected ngram ", length, "=COUNT");
      if (declared.size() > NGramModel::kMaxOrder || declared.back() >= INT32_MAX)
        lines_.refuse("a model has at most ", NGramModel::kMaxOrder, " orders of ", INT32_MAX, " n-grams");
    }
    if (declared.empty()) lines_.refuse("expected ngram 1=COUNT");
    return declared;
  }

  // Moves to the next line, and says whether it still belongs to the section.
  bool in_section() {
    PYDL_CHECK(Value, lines_.next(), "it ends at line ", lines_.number, ", before \\end\\; is it cut short?");
    return lines_.fields[0][0] != '\\';
  }

  // The numbers of a line of `levels[k]`.
  Entry read_numbers(int k) const {
    const std::vector<std::string_view>& fields = lines_.fields;
    const size_t plain = k + 2;
    if (fields.size() != plain && fields.size() != plain + 1)
      lines_.refuse("expected a number, ", k + 1, k ? " words" : " word", " and perhaps another number");
    const auto logarithm = [&](std::string_view field) -> float {
      double value;  // other tools write numbers that are too small for a float
      if (!parse(field, value) || !(static_cast<float>(value) < INFINITY))
        lines_.refuse("expected a number with a decimal point");
      return value == kArpaLogOfZero ? -INFINITY : value;
    };
    const Entry entry{kNone, kNone, logarithm(fields[0]), fields.size() > plain ? logarithm(fields[plain]) : 0};
    if (entry.probability > 0) lines_.refuse("the logarithm of a probability cannot be positive");
    return entry;
  }

  int64_t read_words() {
    WordTable listed;
    std::vector<Entry> as_listed;
    while (in_section()) {
      as_listed.push_back(read_numbers(0));
      if (listed.add(Key(lines_.fields[1])) + 1 != std::ssize(as_listed)) lines_.refuse("the word is listed twice");
    }
    const auto lists = [&](std::string_view word) { return listed.find(Key(word)) != WordTable::kMissing; };
    PYDL_CHECK(Value, lists("</s>"), "its 1-grams lack </s>");
    unknown_ = !lists("<unk>") && lists("<UNK>") ? "<UNK>" : "<unk>";
    file_.lists_unknown = lists(unknown_);

    for (const std::string_view word : {"<unk>", "</s>", "<s>"}) file_.words.add(Key(word));
    std::vector<Entry> entries(file_.words.size(), {kNone, kNone, -INFINITY, 0});
    entries[NGramModel::kUnknown].probability = kUnlistedUnknown;
    for (int32_t i = 0; i < listed.size(); ++i) {
      const int32_t id = listed.word(i) == unknown_ ? NGramModel::kUnknown : file_.words.add(Key(listed.word(i)));
      entries.resize(file_.words.size());
      entries[id] = as_listed[i];
    }
    for (int32_t id = 0; id < file_.words.size(); ++id) entries[id].word = id;
    // One unknown word must not make a whole text impossible.
    float& unknown = entries[NGramModel::kUnknown].probability;
    if (std::isinf(unknown)) unknown = kArpaLogOfZero;
    store(0, entries);
    return listed.size();
  }

  int64_t read_level(int k) {
    std::vector<Entry> entries;
    std::vector<std::vector<int32_t>> columns(k);  // the words of the contexts that are still to be found
    std::vector<int64_t> numbers;                  // of their lines
    const auto find_contexts = [&] {
      std::vector<int32_t>& contexts = columns[0];
      for (int j = 1; j < k; ++j)
        file_.model.find(j - 1, contexts.data(), columns[j].data(), contexts.data(), std::ssize(numbers));
      for (size_t i = 0; i < numbers.size(); ++i) {
        PYDL_CHECK(Value, contexts[i] != kNone, "line ", numbers[i], ": its first ", k, " words are not among the ", k,
                   "-grams");
        entries[entries.size() - numbers.size() + i].context = contexts[i];
      }
      numbers.clear();
      for (std::vector<int32_t>& column : columns) column.clear();
    };
    while (in_section()) {
      entries.push_back(read_numbers(k));
      for (int j = 0; j < k; ++j) columns[j].push_back(id_of(lines_.fields[j + 1]));
      entries.back().word = id_of(lines_.fields[k + 1]);
      numbers.push_back(lines_.number);
      if (numbers.size() == kLinesInBatch) find_contexts();
    }
    find_contexts();
    PYDL_CHECK(Value, entries.size() < INT32_MAX, "it has more than ", INT32_MAX, " ", k + 1, "-grams");
    entries = in_order(k, entries);
    store(k, entries);
    return std::ssize(entries);
  }

  int32_t id_of(std::string_view word) const {
    const int32_t id = word == unknown_ ? NGramModel::kUnknown : file_.words.find(Key(word, lines_.limit()));
    if (id == WordTable::kMissing) lines_.refuse("a word is not among the 1-grams");
    return id;
  }

  // Sorts the entries of `levels[k]`, and links the level before to them.
  std::vector<Entry> in_order(int k, const std::vector<Entry>& entries) {
    NGramLevel& shorter = file_.model.levels[k - 1];
    Table<int32_t>& first = shorter.first;
    first.resize(shorter.size() + 1);
    for (const Entry& entry : entries) ++first[entry.context];
    std::partial_sum(first.begin(), first.end(), first.begin());
    std::vector<Entry> sorted(entries.size());
    for (const Entry& entry : entries) sorted[--first[entry.context]] = entry;
    parallel_for(shorter.size(), 30.0 * entries.size(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::sort(sorted.begin() + first[i], sorted.begin() + first[i + 1],
                  [](const Entry& a, const Entry& b) { return a.word < b.word; });
    });
    const auto twice = std::adjacent_find(sorted.begin(), sorted.end(), [](const Entry& a, const Entry& b) {
      return a.context == b.context && a.word == b.word;
    });
    PYDL_CHECK(Value, twice == sorted.end(), "a ", k + 1, "-gram that ends in \"", file_.words.word(twice->word),
               "\" is listed twice");
    return sorted;
  }

  void store(int k, const std::vector<Entry>& entries) {
    const auto column = [&]<class T>(T Entry::* member) {
      Table<T> values(entries.size());
      std::transform(entries.begin(), entries.end(), values.begin(), std::mem_fn(member));
      return values;
    };
    NGramLevel& level = file_.model.levels[k];
    level.words = column(&Entry::word);
    level.sample_words();
    level.probability = column(&Entry::probability);
    if (k + 1 < file_.model.order()) level.backoff = column(&Entry::backoff);
  }

  Lines lines_;
  ArpaFile file_;
  std::string_view unknown_;  // as this file spells it
};

}  // namespace

ArpaFile read_arpa(const std::function<std::string_view()>& read) { return Reader(read).run(); }

}  // namespace pydl::text
