// The gradient of average pooling on planes. The windows' borders cut the input into boxes, in each of which it is
// constant.
#include "cpu/pool_planes.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// The positions [begin, end) of one axis, which all lie in just the windows [first, last).
struct Stretch {
  int64_t begin, end, first, last;
};

// Cuts an axis into at most 2 * output + 1 stretches, and returns their end.
Stretch* cut(const Window& window, const Span* spans, Stretch* to) {
  for (int64_t begin = 0, first = 0, last = 0; begin < window.input; begin = to++->end) {
    while (last < window.output && spans[last].begin <= begin) ++last;
    while (first < last && spans[first].begin + spans[first].count <= begin) ++first;
    const int64_t next = last < window.output ? spans[last].begin : window.input;
    *to = {begin, first < last ? lesser(next, spans[first].begin + spans[first].count) : next, first, last};
  }
  return to;
}

}  // namespace

void spread_means(const Context& context, const AvgPool& pool) {
  const PoolShape shape = pool.shape;
  const Spans spans(context, shape, false, pool.count_padding, pool.divisor);
  const Scratch scratch(context,
                        (2 * (shape.layers.output + shape.rows.output + shape.columns.output) + 3) * sizeof(Stretch));
  Stretch *layers = scratch.as<Stretch>(), *rows = cut(shape.layers, spans.layers, layers);
  Stretch *columns = cut(shape.rows, spans.rows, rows), *ends = cut(shape.columns, spans.columns, columns);
  const int64_t pitch = shape.columns.input, area = shape.rows.input * pitch, volume = shape.layers.input * area;
  const int64_t fronts = rows - layers, tops = columns - rows, bands = shape.batch * fronts * tops;
  const int64_t outputs = shape.columns.output, heights = shape.rows.output;
  const Nanoseconds cost =
      5 * static_cast<double>(bands * (ends - columns)) + 0.12 * static_cast<double>(shape.batch * volume);
  parallel_ranges(bands, 1, cost, [&](int64_t begin, int64_t end) {
    int64_t plane = begin / tops / fronts;
    const Stretch *layer = layers + begin / tops % fronts, *row = rows + begin % tops;
    for (; begin < end; ++begin) {
      const real* dy = static_cast<const real*>(pool.from) + plane * shape.layers.output * heights * outputs;
      real* dx = static_cast<real*>(pool.to) + plane * volume + layer->begin * area + row->begin * pitch;
      const auto first_row = [&](int64_t deep, int64_t high) PYDL_LAMBDA {
        const Span *front = spans.layers + layer->first, *top = spans.rows + row->first, *sides = spans.columns;
        const real* corner = dy + (layer->first * heights + row->first) * outputs;
        for (const Stretch* column = columns; column != ends; ++column) {
          real sum = 0;
#pragma GCC unroll 1
          for (int64_t c = column->first; c < column->last; ++c)
            for (int64_t l = 0; l < deep; ++l)
#pragma GCC unroll 1
              for (int64_t r = 0; r < high; ++r)
                sum += corner[(l * heights + r) * outputs + c] / (front[l].divisor * top[r].divisor * sides[c].divisor);
          for_vectors(column->end - column->begin,
                      [sum, to = dx + column->begin](int64_t i, int64_t n) PYDL_LAMBDA { Vec(sum).store(to + i, n); });
        }
      };
      const int64_t deep = layer->last - layer->first, high = row->last - row->first;
      deep == 1 && high == 1 ? first_row(1, 1) : first_row(deep, high);
      const Box band{layer->end - layer->begin, row->end - row->begin, pitch, area, pitch, 1};
      if (band.layers * band.height > 1)
        for_vectors(pitch, [&](int64_t i, int64_t n) PYDL_LAMBDA {
          const Vec values = Vec::load(dx + i, n);
          band.for_rows<true>([&](int64_t offset) PYDL_LAMBDA { values.store(dx + offset + i, n); });
        });
      if (++row != columns) continue;
      row = rows;
      if (++layer == rows) layer = layers, ++plane;
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
