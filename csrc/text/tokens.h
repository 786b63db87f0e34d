// Cutting packed text into tokens.
//
// Packed text is valid UTF-8 plus two bytes that UTF-8 never uses. kSentenceEnd follows each sentence. kVerbatim
// starts a token that is taken as it is, up to the next of these two bytes.
#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/compiler.h"

namespace pydl::text {

inline constexpr uint8_t kVerbatim = 0xFE, kSentenceEnd = 0xFF;

enum class Kind : uint8_t {
  Letter,  // a run of these is a token
  Space,   // is in no token
  Single,  // is a token by itself
  Mark,    // belongs to the token before it, if it touches one; never ASCII
};

// The kind of every character. Unicode is large and a text uses little of it, so kinds are asked for page by page.
class Alphabet {
 public:
  static constexpr int kPageSize = 256, kPages = 0x110000 / kPageSize;
  // Gives the kinds of kPageSize characters from the given one on, a byte each.
  using Source = std::function<std::string(int first)>;

  explicit Alphabet(Source source);

  // Fetches the kinds that `text` needs. It calls the source, so it is not for worker threads.
  void prepare(std::string_view text);
  Kind operator[](uint32_t character) const { return kinds_[character]; }

 private:
  void fetch(uint32_t page);

  Source source_;
  std::unique_ptr<Kind[]> kinds_;
  std::bitset<kPages> fetched_;
};

// Hands out the tokens of a prepared text in batches. An empty token stands for the end of a sentence.
class Splitter {
 public:
  Splitter(const Alphabet& alphabet, std::string_view text);

  static constexpr size_t kBatch = 128;
  // Valid until the next call; empty when the text is used up.
  std::span<const std::string_view> next();

 private:
  const Alphabet& alphabet_;
  const uint8_t *at_, *end_;
  union {  // left unset, which a short text would notice
    std::string_view batch_[kBatch];
  };
};

}  // namespace pydl::text
