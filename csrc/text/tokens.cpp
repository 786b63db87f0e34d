#include "text/tokens.h"

#include <bit>
#include <cstring>

#include "core/error.h"

namespace pydl::text {
namespace {

// Reads the character of several bytes at `at`, and moves past it.
uint32_t decode(const uint8_t*& at) {
  const int length = std::countl_one(*at);
  uint32_t character = *at++ & (0x7F >> length);
  for (int i = 1; i < length; ++i) character = character << 6 | (*at++ & 0x3F);
  return character;
}

const uint8_t* bytes(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

// The end of a token's remaining characters: marks, and in a word also letters.
const uint8_t* token_end(const Alphabet& alphabet, const uint8_t* at, const uint8_t* end, bool word) {
  while (true) {
    while (word && at < end && *at < 0x80 && alphabet[*at] == Kind::Letter) ++at;
    if (at == end || *at < 0x80 || *at >= kVerbatim) return at;
    const uint8_t* after = at;
    const Kind kind = alphabet[decode(after)];
    if (kind != Kind::Mark && !(word && kind == Kind::Letter)) return at;
    at = after;
  }
}

}  // namespace

Alphabet::Alphabet(Source source) : source_(std::move(source)), kinds_(new Kind[kPages * kPageSize]) { fetch(0); }

void Alphabet::fetch(uint32_t page) {
  const std::string kinds = source_(page * kPageSize);
  PYDL_CHECK(Value, kinds.size() == kPageSize, "a page has ", kPageSize, " characters, not ", kinds.size());
  std::memcpy(&kinds_[page * kPageSize], kinds.data(), kPageSize);
  fetched_[page] = true;
}

void Alphabet::prepare(std::string_view text) {
  const uint8_t *at = bytes(text), *end = at + text.size();
  while (at < end) {
    for (uint64_t eight; end - at > 8 && (std::memcpy(&eight, at, 8), !(eight & 0x8080808080808080));) at += 8;
    while (at < end && (*at < 0x80 || *at >= kVerbatim)) ++at;
    if (at == end) break;
    PYDL_CHECK(Value, *at >= 0xC2 && *at <= 0xF4 && std::countl_one(*at) <= end - at, "the text is not UTF-8");
    const uint32_t page = decode(at) / kPageSize;
    PYDL_CHECK(Value, page < kPages, "the text is not UTF-8");
    if (!fetched_[page]) fetch(page);
  }
}

Splitter::Splitter(const Alphabet& alphabet, std::string_view text)
    : alphabet_(alphabet), at_(bytes(text)), end_(at_ + text.size()) {}

std::span<const std::string_view> Splitter::next() {
  size_t count = 0;
  const uint8_t *at = at_, *const end = end_;
  while (at < end && count < kBatch) {
    const uint8_t* start = at;
    if (*at == kSentenceEnd) {
      start = ++at;
    } else if (*at == kVerbatim) {
      for (start = ++at; at < end && *at < kVerbatim;) ++at;
      if (at == start) continue;
    } else {
      const Kind kind = alphabet_[*at < 0x80 ? *at++ : decode(at)];
      if (kind == Kind::Space || kind == Kind::Mark) continue;
      at = token_end(alphabet_, at, end, kind == Kind::Letter);
    }
    batch_[count++] = {reinterpret_cast<const char*>(start), static_cast<size_t>(at - start)};
  }
  at_ = at;
  return {batch_, count};
}

}  // namespace pydl::text
