#include "cpu/winograd_tiles.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using namespace transforms;

// An image that needs a stage goes through one of so many pixels, with a cache line of channels.
constexpr int64_t kStagePixels = 400;

// A rectangle of tiles, of which the first is number `index` among those that are transformed.
struct Piece {
  int64_t index, n, row, column, down, across;

  // The pixels of its tiles, if each reaches over `extent` along both axes.
  Area area(const Tiling& tiling, int64_t extent) const {
    return {n, {row, (down - 1) * tiling.side + extent}, {column, (across - 1) * tiling.side + extent}};
  }
};

// Cuts tiles into pieces whose areas fit the stage.
template <class Visit>
PYDL_INLINE void for_pieces(const Tiling& tiling, Span tiles, int64_t extent, const Visit& visit) {
  const auto fitting = [&](int64_t other_side) { return (kStagePixels / other_side - extent) / tiling.side + 1; };
  const int64_t widest = fitting(extent);
  const int64_t highest = tiling.across <= widest ? fitting((tiling.across - 1) * tiling.side + extent) : 0;
  for_each_image(tiles, tiling.down * tiling.across, [&](int64_t n, Span own, int64_t before) PYDL_LAMBDA {
    for (int64_t tile = own.first; tile < own.end();) {
      const int64_t row = tile / tiling.across, column = tile % tiling.across, left = own.end() - tile;
      const int64_t across = lesser(lesser(tiling.across - column, left), widest);
      const int64_t down = across == tiling.across ? lesser(left / across, highest) : 1;
      visit(Piece{before + tile - own.first, n, row * tiling.side, column * tiling.side, down, across});
      tile += down * across;
    }
  });
}

// One vector of channels of a square of pixels. Bit i of `rows` and of `columns` tells whether that one exists.
struct Square {
  real* data;
  int64_t step, pitch, lanes;
  unsigned rows, columns;

  PYDL_INLINE bool has(int i, int j) const { return (rows >> i & 1) && (columns >> j & 1); }
  PYDL_INLINE bool is_whole(int64_t extent) const { return lanes == kLanes && (rows & columns) == (1u << extent) - 1; }
};

// The bits of those of the `extent` positions from `first` on that lie in [0, size).
PYDL_INLINE unsigned existing(int64_t first, int64_t extent, int64_t size) {
  const auto below = [=](int64_t end) { return (1u << lesser(greater(end - first, 0), extent)) - 1; };
  return below(size) & ~below(0);
}

// Calls visit(square, tile, channel) for the tiles and vectors of a piece, whose pixels are `area` of `images`.
template <class Visit>
PYDL_INLINE void for_squares(const Images& images, Area area, Span channels, const Piece& piece, int64_t side,
                             int64_t extent, const Visit& visit) {
  for (int64_t i = 0, tile = piece.index; i < piece.down; ++i)
    for (int64_t j = 0; j < piece.across; ++j, ++tile) {
      const int64_t row = area.rows.first + i * side, column = area.columns.first + j * side;
      Square square{images.at(area.n, row, column, channels.first),
                    images.column_stride,
                    images.row_stride,
                    0,
                    existing(row, extent, images.height),
                    existing(column, extent, images.width)};
      for (int64_t channel = 0; channel < channels.count; channel += kLanes, square.data += kLanes) {
        square.lanes = lesser(kLanes, channels.count - channel);
        visit(square, tile, channel);
      }
    }
}

// The stage of an area, as an image. Its vectors are all whole.
struct StagedArea {
  PYDL_INLINE StagedArea(real* stage, Area area)
      : images(Images::dense(stage, area.rows.count, area.columns.count, kLine, false)),
        all{0, {0, images.height}, {0, images.width}} {}

  PYDL_INLINE Stage stage() const { return {images.data, kLine, images.row_stride}; }

  Images images;
  Area all;
};

// The matrices may well lie beyond the second-level cache, and the processor does not follow 36 streams. So each
// transform fetches the lines that lie `ahead` of its own.
template <class Transform, bool kWhole>
void transform_in(const Square& square, Matrices to, int64_t ahead) {
  const Square from = square;
  transform_square<Transform>(
      [=](int i, int j) PYDL_LAMBDA {
        const real* pixel = from.data + i * from.pitch + j * from.step;
        return kWhole ? Vec::load(pixel) : from.has(i, j) ? Vec::load(pixel, from.lanes) : Vec(0);
      },
      [=](int i, int j, Vec v) PYDL_LAMBDA {
        prefetch_for_writing(to[i * kPoints + j] + ahead);
        v.store(to[i * kPoints + j]);
      });
}

PYDL_INLINE auto loader(Matrices from, int64_t ahead) {
  return [=](int i, int j) PYDL_LAMBDA {
    __builtin_prefetch(from[i * kPoints + j] + ahead);
    return Vec::load(from[i * kPoints + j]);
  };
}

template <int kSide, bool kWhole>
void transform_out(Matrices from, int64_t ahead, const Vec& offset, const Square& square) {
  const Square to = square;
  const Vec bias = offset;
  transform_square<Combine<kPoints, kSide, false>>(loader(from, ahead), [=](int i, int j, Vec v) PYDL_LAMBDA {
    if (kWhole || to.has(i, j)) (v + bias).store(to.data + i * to.pitch + j * to.step, kWhole ? kLanes : to.lanes);
  });
}

struct InputTransform {
  template <class Transform>
  static InputTransform of() {
    return {Transform::kFrom, transform_in<Transform, true>, transform_in<Transform, false>};
  }

  int64_t extent;
  void (*whole)(const Square&, Matrices, int64_t);
  void (*clipped)(const Square&, Matrices, int64_t);
};

struct Padding {
  int64_t rows, columns;
};

// Each matrix is a (tiles, channels) with the strides of `layout`.
void transform_tiles(InputTransform transform, const Images& images, Padding padding, const Tiling& tiling, Span tiles,
                     Span channels, Matrices to, Panels layout, real* sums) {
  const int64_t extent = transform.extent;
  Vec stage[kStagePixels * kLine / kLanes];
  for_pieces(tiling, tiles, extent, [&](const Piece& piece) {
    const auto transform_area = [&](const Images& from, Area area, Span span, int64_t first, int64_t ahead) {
      for_squares(from, area, span, piece, tiling.side, extent,
                  [&](const Square& square, int64_t tile, int64_t channel) {
                    const int64_t place =
                        layout.from(tile, first + channel).data - layout.data + (first + channel) % kTileColumns;
                    (square.is_whole(extent) ? transform.whole : transform.clipped)(square, to.from(place), ahead);
                  });
    };
    Area area = piece.area(tiling, extent);
    area.rows.first -= padding.rows, area.columns.first -= padding.columns;
    if (!images.needs_stage()) {
      transform_area(images, area, channels, 0, kLine);
      for (int64_t row = area.rows.first; sums && row < lesser(area.rows.end(), images.height); ++row)
        add_pixels(images.at(area.n, row, area.columns.first, channels.first),
                   lesser(area.columns.count, images.width - area.columns.first), images.column_stride, channels.count,
                   sums);
      return;
    }
    const StagedArea staged(reinterpret_cast<real*>(stage), area);
    for (int64_t first = 0; first < channels.count; first += kLine) {
      const int64_t count = lesser(kLine, channels.count - first);
      images.read(area, {channels.first + first, count}, staged.stage());
      transform_area(staged.images, staged.all, {0, round_up(count, kLanes)}, first, layout.row_stride);
      if (sums) add_pixels(staged.images.data, area.rows.count * area.columns.count, kLine, count, sums + first);
    }
  });
}

}  // namespace

void spread_tiles(const Correlation& job, Span tiles, Span inputs, Matrices to) {
  if constexpr (kSingle)
    transform_tiles(InputTransform::of<Spread<kPoints>>(), job.image, {job.rows.padding, job.columns.padding},
                    Tiling(job), tiles, inputs, to, {to.data, round_up(inputs.count, kLanes), kTileColumns}, nullptr);
}

void evaluate_gradient(const Correlation& job, const Images& dy, Span tiles, Span outputs, Matrices to, real* sums) {
  const Tiling tiling(job);
  with_sizes<kPoints>(tiling.taps, [&]<int kTaps, int kSide>() {
    transform_tiles(InputTransform::of<Evaluate<kPoints, kSide, false>>(), dy, {0, 0}, tiling, tiles, outputs, to,
                    Packing{tiles.count, outputs.count}.over(to.data), sums);
  });
}

void evaluate_filters(const Correlation& job, const Filters& filters, Span inputs, Span outputs, int64_t depth,
                      Matrices to) {
  const Packing packing{depth, outputs.count};
  with_sizes<kPoints>(Tiling(job).taps, [&]<int kTaps, int kSide>() {
    // A few inputs' taps at a time. Those that a kernel lacks stay zero.
    constexpr int64_t kAtOnce = 16;
    Vec staged[kAtOnce][kTaps][kTaps];
    if (job.taps() < kTaps * kTaps) __builtin_memset(staged, 0, sizeof staged);
    for (int64_t input = 0; input < inputs.count; input += kAtOnce)
      for (int64_t output = 0; output < outputs.count; output += kLanes) {
        const int64_t count = lesser(kAtOnce, inputs.count - input);
        filters.copy(job, 0, {inputs.first + input, count},
                     {outputs.first + output, lesser(kLanes, outputs.count - output)},
                     {reinterpret_cast<real*>(staged), kTaps * kTaps * kLanes, kTaps * kLanes, kLanes});
        for (int64_t i = 0; i < count; ++i) {
          const Matrices out = to.from(packing.at(input + i, output));
          transform_square<Evaluate<kPoints, kTaps, true>>([&](int r, int c) PYDL_LAMBDA { return staged[i][r][c]; },
                                                           [=](int r, int c, Vec v)
                                                               PYDL_LAMBDA { v.store(out[r * kPoints + c]); });
        }
      }
  });
}

void combine_tiles(const Correlation& job, Matrices from, Span tiles, Span outputs, const Destination& out) {
  const Tiling tiling(job);
  const int64_t pitch = round_up(outputs.count, kLanes), side = tiling.side;
  void (*whole)(Matrices, int64_t, const Vec&, const Square&) = nullptr;
  auto clipped = whole;
  with_sizes<kPoints>(tiling.taps, [&]<int kTaps, int kSide>() {
    whole = transform_out<kSide, true>, clipped = transform_out<kSide, false>;
  });
  Vec stage[kStagePixels * kLine / kLanes];
  for_pieces(tiling, tiles, side, [&](const Piece& piece) {
    const auto combine_area = [&](const Images& to, Area area, Span span, int64_t first, int64_t ahead) {
      for_squares(to, area, span, piece, side, side, [&](const Square& square, int64_t tile, int64_t channel) {
        const int64_t output = first + channel, lanes = lesser(kLanes, outputs.count - output);
        const Vec bias = out.bias ? Vec::load(out.bias + outputs.first + output, lanes) : Vec(0);
        (square.is_whole(side) ? whole : clipped)(from.from(tile * pitch + output), ahead, bias, square);
      });
    };
    Area area = piece.area(tiling, side);
    if (!out.images.planar()) return combine_area(out.images, area, outputs, 0, kLine);
    const StagedArea staged(reinterpret_cast<real*>(stage), area);
    area.rows.count = lesser(area.rows.count, out.images.height - piece.row);
    area.columns.count = lesser(area.columns.count, out.images.width - piece.column);
    for (int64_t first = 0; first < outputs.count; first += kLine) {
      const int64_t count = lesser(kLine, outputs.count - first);
      combine_area(staged.images, staged.all, {0, round_up(count, kLanes)}, first, pitch);
      out.images.write(area, {outputs.first + first, count}, staged.stage());
    }
  });
}

void combine_filters(const Correlation& job, Matrices from, Span inputs, Span outputs, real* sums) {
  const int64_t pitch = round_up(outputs.count, kLanes), tap_stride = job.inputs * job.outputs;
  const int64_t height = job.rows.kernel, width = job.columns.kernel;
  with_sizes<kPoints>(Tiling(job).taps, [&]<int kTaps, int kSide>() {
    for (int64_t i = 0; i < inputs.count; ++i)
      for (int64_t o = 0; o < outputs.count; o += kLanes) {
        real* to = sums + (inputs.first + i) * job.outputs + outputs.first + o;
        const int64_t lanes = lesser(kLanes, outputs.count - o);
        transform_square<Combine<kPoints, kTaps, true>>(loader(from.from(i * pitch + o), kLine),
                                                        [=](int r, int c, Vec v) PYDL_LAMBDA {
                                                          if (r < height && c < width)
                                                            v.store(to + (r * width + c) * tap_stride, lanes);
                                                        });
      }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
