// Words and their counts, numbered in the order in which they were added.
#pragma once

#include <algorithm>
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
  static constexpr size_t kShort = 11;

  Key() = default;
  explicit Key(std::string_view text) : Key(text, text.data() + text.size()) {}
  // Memory may be read up to `limit`. With room to spare, the usual word takes no branch on its length.
  Key(std::string_view text, const char* limit) : word(text) {
    static constexpr uint8_t kMasks[kShort + 12] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    const size_t kept = std::min(text.size(), kShort);
    char copy[12] = {};
    const char* bytes = text.data();
    if (limit - bytes < 12) {
      text.copy(copy, kept);
      bytes = copy;
    }
    head = load<uint64_t>(bytes) & load<uint64_t>(kMasks + kShort - kept);
    tail = (load<uint32_t>(bytes + 8) & load<uint32_t>(kMasks + kShort - kept + 8)) |
           static_cast<uint32_t>(std::min(text.size(), kShort + 1)) << 24;
    hash = mix(mix(0, head), tail);
    // The last eight bytes overlap those before them.
    for (size_t at = kShort; at < text.size(); at += 8)
      hash = mix(hash + text.size(), load<uint64_t>(text.data() + std::min(at, text.size() - 8)));
  }

  std::string_view word;
  uint64_t hash;
  uint64_t head;  // the first eight bytes
  uint32_t tail;  // three more, and the length up to kShort + 1

 private:
  template <class T>
  static T load(const void* at) {
    T value;
    std::memcpy(&value, at, sizeof value);
    return value;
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
    uint32_t tail = 0;
    int32_t id = kMissing;
  };

  // The word's slot, or the free one that it would take.
  size_t place(const Key& key) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = key.hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.id == kMissing) return at;
      if (slot.head == key.head && slot.tail == key.tail &&
          (key.word.size() <= Key::kShort || word(slot.id) == key.word))
        return at;
    }
  }
  void put(const Key& key, int32_t id) { slots_[place(key)] = {key.head, key.tail, id}; }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::string text_;
  std::vector<int64_t> starts_{0};
};

}  // namespace pydl::text
