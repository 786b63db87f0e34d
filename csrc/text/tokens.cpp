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

std::string_view between(const uint8_t* start, const uint8_t* end) {
  return {reinterpret_cast<const char*>(start), static_cast<size_t>(end - start)};
}

// The lowest bits of eight bytes, side by side.
uint64_t gather(uint64_t eight) { return (eight & 0x0101010101010101) * 0x0102040810204080 >> 56; }

// Takes the tokens of up to 64 bytes of ASCII, but for the last, which may go on. Where words end cannot be
// predicted, so they are found in masks with a bit for each byte.
size_t take_ascii(const Alphabet& alphabet, const uint8_t*& at, const uint8_t* end,
                  std::span<std::string_view> tokens) {
  static_assert(std::endian::native == std::endian::little);
  static_assert(Kind::Letter == Kind{0} && Kind::Space == Kind{1} && Kind::Single == Kind{2});
  if (*at >= 0x80) return 0;
  uint64_t spaces = 0, singles = 0, beyond = 0;
  for (int done = 0; done < 64 && !beyond; done += 8) {
    uint8_t bytes[8];
    if (end - at >= done + 8) {
      std::memcpy(bytes, at + done, 8);
    } else {
      for (int i = 0; i < 8; ++i) bytes[i] = done + i < end - at ? at[done + i] : kSentenceEnd;
    }
    uint64_t kinds = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) kinds |= static_cast<uint64_t>(alphabet[bytes[i]]) << 8 * i;
    spaces |= gather(kinds) << done, singles |= gather(kinds >> 1) << done;
    beyond = gather(std::bit_cast<uint64_t>(bytes) >> 7) << done;
  }
  const uint64_t ascii = (beyond & -beyond) - 1, visible = ascii & ~spaces, letters = visible & ~singles;
  const uint64_t joined = letters & letters << 1;
  uint64_t starts = visible & ~joined, ends = visible << 1 & ~joined & ascii;
  size_t count = 0;
  for (; ends && count < tokens.size(); starts &= starts - 1, ends &= ends - 1)
    tokens[count++] = between(at + std::countr_zero(starts), at + std::countr_zero(ends));
  at += std::countr_zero(starts ? starts : beyond);
  return count;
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
    if (*at < 0x80 || *at >= kVerbatim) {
      ++at;
      continue;
    }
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
    count += take_ascii(alphabet_, at, end, std::span(batch_).subspan(count));
    if (at == end || count == kBatch) break;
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
    batch_[count++] = between(start, at);
  }
  at_ = at;
  return {batch_, count};
}

}  // namespace pydl::text
