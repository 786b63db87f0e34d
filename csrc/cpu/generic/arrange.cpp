// Triangles, their positions, and runs of numbers.
#include "kernels/arrange.h"

#include <utility>

#include "cpu/generic/movers.h"
#include "cpu/items.h"

namespace pydl::cpu::generic {
namespace {

// The columns that one row keeps.
struct Kept {
  int64_t begin, end;

  bool operator==(const Kept&) const = default;
};

// `room` is how far the rank of the row's first element lies below the highest, and `step` its growth along the row.
Kept kept_by(int64_t room, int64_t step, int64_t width) {
  if (step < 0) return {lesser(greater(-room, 0), width), width};
  return {0, room < 0 ? 0 : step ? lesser(room + 1, width) : width};
}

}  // namespace

template <>
void Backend::run(const Context&, const Triangle& triangle) {
  const Loop& loop = triangle.loop;
  const Elements out(loop, 0, triangle.dtype), in(loop, 1, triangle.dtype);
  const int64_t size = out.size(), step = stride_of(loop, 2, 0), pitch = stride_of(loop, 2, 1);
  parallel_rectangles(
      loop, 0.025 * static_cast<double>(size), [&](const int64_t* offsets, int64_t width, int64_t height) {
        const auto kept_in = [&](int64_t row) {
          return kept_by(triangle.highest - offsets[2] - row * pitch, step, width);
        };
        uint64_t zero = 0;
        // Rows that keep the same columns, as do those above and below the diagonal's ends, go together.
        for (int64_t row = 0, next = 1; row < height; row = next++) {
          const Kept kept = kept_in(row);
          for (int64_t leap = 1; leap;)
            if (next + leap <= height && kept_in(next + leap - 1) == kept)
              next += leap, leap *= 2;
            else
              leap /= 2;
          const auto at = [&](const Elements& elements, int operand, int64_t column) {
            return elements.at(offsets[operand] + row * elements.at(0).pitch + column * elements.at(0).step);
          };
          const auto move = [&](int64_t column, const Strided& from, int64_t count) {
            const Strided to = at(out, 0, column);
            int64_t rows = next - row;
            if (to.pitch == count * to.step && from.pitch == count * from.step) count *= std::exchange(rows, 1);
            if (count) mover_for(size, to, from, count, rows)(to, from, count, rows);
          };
          move(kept.begin, at(in, 1, kept.begin), kept.end - kept.begin);
          move(kept.begin ? 0 : kept.end, {reinterpret_cast<char*>(&zero), 0, 0}, width - (kept.end - kept.begin));
        }
      });
}

template <>
void Backend::run(const Context&, const TriangleIndices& indices) {
  // The bands differ in length, so the threads take them one by one.
  const Nanoseconds cost = 0.3 * static_cast<double>(indices.before(indices.bottom)) +
                           2.0 * static_cast<double>(indices.bottom - indices.top);
  parallel_tasks(indices.items(), cost, threads_for(cost),
                 [&](int64_t item, int) { vectorised([indices, item] { indices.work<void>(item, Team{}); }); });
}

template <>
void Backend::run(const Context&, const RunNumbers& runs) {
  run_items<void>(runs, static_cast<double>(3 * runs.count + runs.ends[runs.count - 1] / 4));
}

}  // namespace pydl::cpu::generic
