#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/thread_pool.h"
#include "text/arpa.h"

namespace pydl::text {
namespace {

constexpr int32_t kLinesInPiece = 1 << 15;
constexpr Nanoseconds kLineCost = 150;
constexpr size_t kLongestNumber = 16;

// The fewest digits that read back as the same float.
char* put_number(char* at, float value) {
  return std::to_chars(at, at + kLongestNumber, std::isinf(value) ? kArpaLogOfZero : value).ptr;
}

// The lines of the n-grams [begin, end) of `levels[k]`, written into `text`, which only grows.
std::string_view format_lines(const NGramModel& model, const WordTable& words, int k, int32_t begin, int32_t end,
                              std::string& text) {
  const NGramLevel& level = model.levels[k];
  // The n-grams that are the line's first 1, 2, ... words. They only ever move forward.
  int32_t path[NGramModel::kMaxOrder];
  path[k] = begin;
  for (int j = k - 1; j >= 0; --j) {
    const Table<int32_t>& first = model.levels[j].first;
    path[j] = static_cast<int32_t>(std::upper_bound(first.begin(), first.end(), path[j + 1]) - first.begin()) - 1;
  }
  size_t used = 0;
  std::string_view spelled[NGramModel::kMaxOrder];
  for (; path[k] < end; ++path[k]) {
    size_t room = 2 * (kLongestNumber + 1);
    for (int j = k; j >= 0; --j) {
      while (j < k && model.levels[j].first[path[j] + 1] <= path[j + 1]) ++path[j];
      spelled[j] = words.word(model.levels[j].words[path[j]]);
      room += spelled[j].size() + 1;
    }
    if (used + room > text.size()) text.resize(2 * (used + room));
    char* at = put_number(text.data() + used, level.probability[path[k]]);
    for (int j = 0; j <= k; ++j) {
      *at++ = j ? ' ' : '\t';
      at = std::copy(spelled[j].begin(), spelled[j].end(), at);
    }
    if (k + 1 < model.order()) {
      *at++ = '\t';
      at = put_number(at, level.backoff[path[k]]);
    }
    *at++ = '\n';
    used = at - text.data();
  }
  return {text.data(), used};
}

}  // namespace

void write_arpa(const NGramModel& model, const WordTable& words, const std::function<void(std::string_view)>& write) {
  write("\\data\\\n");
  for (int k = 0; k < model.order(); ++k)
    write("ngram " + std::to_string(k + 1) + "=" + std::to_string(model.levels[k].size()) + "\n");
  const int threads = num_threads();
  std::vector<std::string> buffers(4 * threads);
  std::vector<std::string_view> pieces(buffers.size());
  for (int k = 0; k < model.order(); ++k) {
    write("\n\\" + std::to_string(k + 1) + "-grams:\n");
    const int64_t lines = model.levels[k].size();
    for (int64_t done = 0; done < lines; done += std::ssize(pieces) * kLinesInPiece) {
      const int64_t count = std::min<int64_t>(std::ssize(pieces), ceil_div(lines - done, kLinesInPiece));
      parallel_tasks(count, kLineCost * kLinesInPiece * count, threads, [&](int64_t piece, int) {
        const int64_t begin = done + piece * kLinesInPiece;
        pieces[piece] = format_lines(model, words, k, begin, std::min(lines, begin + kLinesInPiece), buffers[piece]);
      });
      for (int64_t piece = 0; piece < count; ++piece) write(pieces[piece]);
    }
  }
  write("\n\\end\\\n");
}

}  // namespace pydl::text
