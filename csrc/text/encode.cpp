#include "text/encode.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "core/error.h"
#include "core/thread_pool.h"

namespace pydl::text {
namespace {

constexpr Nanoseconds kPerByte = 3;

// Calls encode(index, result) for each piece.
template <class Encode>
std::vector<Encoded> each_piece(const Pieces& pieces, Alphabet& alphabet, const Encode& encode) {
  Nanoseconds cost = 0;
  for (const std::string_view piece : pieces) {
    alphabet.prepare(piece);
    cost += kPerByte * static_cast<double>(piece.size());
  }
  std::vector<Encoded> results(pieces.size());
  std::atomic<bool> exhausted = false;
  parallel_tasks(std::ssize(pieces), cost, threads_for(cost), [&](int64_t index, int) {
    try {
      Encoded result;  // neighbours in `results` share a cache line
      result.ids.reserve(pieces[index].size() / 4);
      encode(index, result);
      results[index] = std::move(result);
    } catch (const std::bad_alloc&) {
      exhausted = true;
    }
  });
  PYDL_CHECK(Memory, !exhausted, "there is not enough memory for the ids of this text");
  return results;
}

// Calls on_word(key, id in `table`) for each token, and on_end() before closing each sentence. A batch is hashed
// before any of it is looked up, so that the cache misses of rare words overlap.
template <class OnWord, class OnEnd>
void walk(std::string_view piece, const Alphabet& alphabet, const WordTable& table, std::optional<int32_t> end,
          Encoded& out, const OnWord& on_word, const OnEnd& on_end) {
  Splitter splitter(alphabet, piece);
  union Unset {
    Unset() {}
    Key keys[Splitter::kBatch];
  } batch;
  Key* keys = batch.keys;
  for (auto tokens = splitter.next(); !tokens.empty(); tokens = splitter.next()) {
    for (size_t i = 0; i < tokens.size(); ++i) table.prefetch(keys[i] = Key(tokens[i], piece.data() + piece.size()));
    for (const Key& key : std::span(keys, tokens.size())) {
      if (!key.word.empty()) {
        on_word(key, table.find(key));
        continue;
      }
      on_end();
      if (end) out.ids.push_back(*end);
      out.ends.push_back(std::ssize(out.ids));
    }
  }
}

class NGramHasher {
 public:
  NGramHasher(NGrams ngrams, std::vector<int32_t>& ids) : ngrams_(ngrams), ids_(ids) { start_sentence(); }

  void emit(uint64_t hash) { ids_.push_back(static_cast<int32_t>((hash >> 32) * ngrams_.buckets >> 32)); }

  void add_word(const Key& key) {
    extend_runs(key.hash);
    if (ngrams_.longest) add_characters(key.word);
    empty_ = false;
  }

  void end_sentence() {
    if (!empty_) extend_runs(kBoundary);
    start_sentence();
  }

 private:
  static constexpr uint64_t kBoundary = 1, kWordRun = 2, kCharacterRun = 3;

  void start_sentence() {
    runs_.assign(ngrams_.words > 1, mix(kWordRun, kBoundary));
    empty_ = true;
  }

  void extend_runs(uint64_t word) {
    for (uint64_t& run : runs_) emit(run = mix(run, word));
    if (std::ssize(runs_) < ngrams_.words - 1) runs_.push_back(0);
    if (runs_.empty()) return;
    std::shift_right(runs_.begin(), runs_.end(), 1);
    runs_[0] = mix(kWordRun, word);
  }

  void add_characters(std::string_view word) {
    characters_.assign(1, '<');
    for (const uint8_t byte : word) {
      if ((byte & 0xC0) == 0x80)
        characters_.back() = characters_.back() << 8 | byte;
      else
        characters_.push_back(byte);
    }
    characters_.push_back('>');
    const int64_t count = std::ssize(characters_);
    for (int64_t first = 0; first < count; ++first) {
      uint64_t hash = mix(0, kCharacterRun);
      for (int64_t length = 1; length <= lesser(ngrams_.longest, count - first); ++length) {
        hash = mix(hash, characters_[first + length - 1]);
        const bool lone_bracket = length == 1 && (first == 0 || first == count - 1);
        if (length >= ngrams_.shortest && !lone_bracket) emit(hash);
      }
    }
  }

  NGrams ngrams_;
  std::vector<int32_t>& ids_;
  std::vector<uint64_t> runs_;  // the hashes of the last word, the last two, ...
  std::vector<uint32_t> characters_;
  bool empty_;
};

}  // namespace

std::vector<Encoded> encode_words(const Pieces& pieces, Alphabet& alphabet, const WordTable& table,
                                  std::optional<int32_t> unknown, std::optional<int32_t> end) {
  return each_piece(pieces, alphabet, [&](int64_t index, Encoded& out) {
    const auto on_word = [&](const Key&, int32_t id) {
      if (id != WordTable::kMissing || unknown) out.ids.push_back(id != WordTable::kMissing ? id : *unknown);
    };
    walk(pieces[index], alphabet, table, end, out, on_word, [] {});
  });
}

std::vector<int32_t> encode_sentence(std::string_view sentence, Alphabet& alphabet, const WordTable& table,
                                     int32_t unknown, int32_t end) {
  alphabet.prepare(sentence);
  Encoded out;
  out.ids.reserve(sentence.size() / 2 + 2);
  const auto on_word = [&](const Key&, int32_t id) { out.ids.push_back(id != WordTable::kMissing ? id : unknown); };
  walk(sentence, alphabet, table, end, out, on_word, [] {});
  out.ids.push_back(end);
  return std::move(out.ids);
}

// The threads only read the table. The few words that it lacks are added afterwards, in order.
std::vector<Encoded> count_words(const Pieces& pieces, Alphabet& alphabet, WordTable& table,
                                 std::optional<int32_t> end) {
  PYDL_CHECK(Value, !end || *end < 0, "while words are counted, end must be negative, got ", *end);
  struct NewWord {
    Key key;
    size_t position;
  };
  std::vector<std::vector<NewWord>> new_words(pieces.size());
  std::vector<Encoded> results = each_piece(pieces, alphabet, [&](int64_t index, Encoded& out) {
    const auto on_word = [&](const Key& key, int32_t id) {
      if (id == WordTable::kMissing) new_words[index].push_back({key, out.ids.size()});
      out.ids.push_back(id);
    };
    walk(pieces[index], alphabet, table, end, out, on_word, [] {});
  });
  for (size_t index = 0; index < pieces.size(); ++index) {
    std::vector<int32_t>& ids = results[index].ids;
    const std::vector<NewWord>& words = new_words[index];
    for (size_t i = 0; i < words.size(); ++i) {
      table.prefetch(words[std::min(i + 8, words.size() - 1)].key);
      ids[words[i].position] = table.add(words[i].key);
    }
    for (const int32_t id : ids)
      if (id >= 0) ++table.counts[id];
  }
  return results;
}

std::vector<Encoded> encode_ngrams(const Pieces& pieces, Alphabet& alphabet, const WordTable* table, NGrams ngrams,
                                   std::optional<int32_t> end) {
  static const WordTable no_words;
  const WordTable& words = table ? *table : no_words;
  const int32_t most = std::numeric_limits<int32_t>::max() - words.size();
  PYDL_CHECK(Value, ngrams.buckets >= 1 && ngrams.buckets <= most, "buckets must be from 1 to ", most, ", got ",
             ngrams.buckets);
  return each_piece(pieces, alphabet, [&](int64_t index, Encoded& out) {
    NGramHasher hasher(ngrams, out.ids);
    const auto on_word = [&](const Key& key, int32_t id) {
      if (!table) hasher.emit(key.hash);
      if (id != WordTable::kMissing) out.ids.push_back(ngrams.buckets + id);
      hasher.add_word(key);
    };
    walk(pieces[index], alphabet, words, end, out, on_word, [&] { hasher.end_sentence(); });
  });
}

}  // namespace pydl::text
