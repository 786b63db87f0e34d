// Words and their counts, numbered in the order in which they were added.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "core/compiler.h"

namespace pydl::text {

// Saved models depend on these hashes, so they must never change.
inline uint64_t mix(uint64_t hash, uint64_t value) {
  const auto product = static_cast<unsigned __int128>(hash ^ value ^ 0x2545F4914F6CDD1D) * 0x9E3779B97F4A7C15;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// A word, ready to be looked up.
struct Key {
  Key() = default;
  explicit Key(std::string_view text) : word(text), head(summary(text.data(), text.size())) {
    hash = mix(mix(0, text.size()), head);
    for (size_t at = 8; at < text.size(); at += 8) hash = mix(hash, summary(text.data() + at, text.size() - at));
  }

  std::string_view word;
  uint64_t head;  // with the length, it determines the first eight bytes
  uint64_t hash;

 private:
  // Overlapping loads cover up to eight bytes without a loop, and without reading past them.
  static uint64_t summary(const char* at, size_t size) {
    const auto byte = [&](size_t i) -> uint64_t { return static_cast<uint8_t>(at[i]); };
    if (size < 4) return size ? byte(0) | byte(size / 2) << 8 | byte(size - 1) << 16 : 0;
    uint32_t low, high;
    std::memcpy(&low, at, 4);
    std::memcpy(&high, at + (size < 8 ? size : 8) - 4, 4);
    return low | uint64_t{high} << 32;
  }
};

class WordTable {
 public:
  static constexpr int32_t kMissing = -1;

  int32_t size() const { return static_cast<int32_t>(counts.size()); }
  std::string_view word(int32_t id) const { return {text_.data() + starts_[id], text_.data() + starts_[id + 1]}; }

  void prefetch(const Key& key) const { __builtin_prefetch(&slots_[key.hash & (slots_.size() - 1)]); }
  int32_t find(const Key& key) const { return slots_[place(key)].id; }
  // The word's id. A new word gets the next one, and a count of zero.
  int32_t add(const Key& key);
  void reserve(size_t words);

  // Word i is text()[starts()[i], starts()[i + 1]).
  const std::string& text() const { return text_; }
  const std::vector<int64_t>& starts() const { return starts_; }

  std::vector<int64_t> counts;

 private:
  // Most words fit in their slot, so finding one touches one cache line.
  struct Slot {
    uint64_t head = 0;
    uint32_t size = 0;
    int32_t id = kMissing;
  };

  // The word's slot, or the free one that it would take.
  size_t place(const Key& key) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = key.hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.id == kMissing) return at;
      if (slot.head == key.head && slot.size == static_cast<uint32_t>(key.word.size()) &&
          (key.word.size() <= 8 || word(slot.id) == key.word))
        return at;
    }
  }
  void put(const Key& key, int32_t id) { slots_[place(key)] = {key.head, static_cast<uint32_t>(key.word.size()), id}; }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::string text_;
  std::vector<int64_t> starts_{0};
};

}  // namespace pydl::text
