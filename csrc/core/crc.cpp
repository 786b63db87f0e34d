// CRC-32's polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and so its 64th power, which has the same terms in
// units of 64-bit words. A word can therefore be cleared by adding it to four later ones, with plain exclusive ors.
#include "core/crc.h"

#include <bit>
#include <cstring>

#include "core/compiler.h"

namespace pydl {
namespace {

static_assert(std::endian::native == std::endian::little);

typedef uint64_t Pair __attribute__((vector_size(16), aligned(1), may_alias));

constexpr int64_t kReach = 300, kChunk = 1024;

// to [count] = from [count] plus the words that lie the four distances before `earlier`. `count` is even.
void add_earlier(void* to, const char* from, const uint64_t* earlier, int64_t count) {
  const auto pair = [](const void* at) -> Pair { return *static_cast<const Pair*>(at); };
  for (int64_t i = 0; i < count; i += 2)
    static_cast<Pair*>(to)[i / 2] = pair(from + 8 * i) ^ pair(earlier + i - (kReach - 155)) ^
                                    pair(earlier + i - (kReach - 117)) ^ pair(earlier + i - (kReach - 89)) ^
                                    pair(earlier + i - kReach);
}

}  // namespace

std::string shorten_for_crc(std::string_view message, uint32_t crc) {
  const int64_t cleared = static_cast<int64_t>(message.size()) / 16 * 2 - kReach;
  if (cleared < kReach) return std::string(message);
  // The last words that were cleared, then the chunk at hand. The register counts as part of the first word.
  uint64_t window[kReach + kChunk] = {~crc};
  uint64_t* chunk = window + kReach;
  for (int64_t start = 0; start < cleared; start += kChunk) {
    const int64_t count = lesser(kChunk, cleared - start);
    add_earlier(chunk, message.data() + 8 * start, chunk, count);
    std::memmove(window, window + count, 8 * kReach);
  }
  std::string rest(message.substr(8 * cleared));
  std::memset(chunk, 0, 8 * kReach);
  add_earlier(rest.data(), rest.data(), chunk, kReach);
  // The caller's register will meet the first word again, which cancels this.
  for (int i = 0; i < 4; ++i) rest[i] ^= static_cast<char>(~crc >> 8 * i);
  return rest;
}

}  // namespace pydl
