#include "text/word_table.h"

#include <bit>
#include <limits>

#include "core/error.h"

namespace pydl::text {

void WordTable::reserve(size_t words) {
  if (2 * words <= slots_.size()) return;
  slots_ = std::vector<Slot>(std::bit_ceil(2 * words));
  for (int32_t id = 0; id < size(); ++id) put(Key(word(id), text_.data() + text_.size()), id);
}

int32_t WordTable::add(const Key& key) {
  if (const int32_t known = find(key); known != kMissing) return known;
  const int32_t id = size();
  PYDL_CHECK(Value, id < std::numeric_limits<int32_t>::max(), "a vocabulary holds at most ", id, " words");
  reserve(id + 1);
  text_ += key.word;
  starts_.push_back(static_cast<int64_t>(text_.size()));
  counts.push_back(0);
  put(key, id);
  return id;
}

}  // namespace pydl::text
