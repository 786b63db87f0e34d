#include "cpu/conv_images.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// The pixels of a stage, line after line.
class Cursor {
 public:
  PYDL_INLINE Cursor(Stage stage, int64_t width)
      : at_(stage.data),
        step_(stage.step),
        wrap_(stage.pitch - (width - 1) * stage.step),
        width_(width),
        left_(width) {}

  PYDL_INLINE real* next() {
    real* pixel = at_;
    const bool last = --left_ == 0;
    at_ += last ? wrap_ : step_;
    left_ = last ? width_ : left_;
    return pixel;
  }

 private:
  real* at_;
  int64_t step_, wrap_, width_, left_;
};

// Moves `pixels` neighbouring values of each of `lanes` planes into a stage, or out of one.
template <bool kReads>
PYDL_INLINE void move_planes(real* planes, int64_t stride, int64_t lanes, int64_t pixels, Cursor cursor) {
  for_vectors(pixels, [&](int64_t first, int64_t count) PYDL_LAMBDA {
    // Callers go on to the following planes.
    if (first % kLine == 0) {
      const real* next = planes + kLine * stride + first;
#pragma GCC unroll 16
      for (int l = 0; l < kLanes; ++l, next += stride)
        if (l < lanes) __builtin_prefetch(next, 0, 2);
    }
    Vec square[kLanes];
    if constexpr (kReads) {
      load_transposed(planes + first, stride, lanes, count, square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        if (i < count) square[i].store(cursor.next());
    } else {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = i < count ? Vec::load(cursor.next()) : Vec(0);
      transpose(square);
      real* to = planes + first;
#pragma GCC unroll 16
      for (int l = 0; l < kLanes; ++l, to += stride)
        if (l < lanes) square[l].store(to, count);
    }
  });
}

// Moves an area that lies inside the image.
template <bool kReads>
void move(const Images& images, Area area, Span span, Stage stage) {
  real* corner = images.at(area.n, area.rows.first, area.columns.first, span.first);
  const int64_t height = area.rows.count, width = area.columns.count;
  if (!images.planar()) {
    const int64_t joined = span.count == images.column_stride && span.count == stage.step ? width : 1;
    for (int64_t row = 0; row < height; ++row)
      for (int64_t column = 0; column < width; column += joined) {
        real *stored = corner + row * images.row_stride + column * images.column_stride,
             *staged = stage.data + row * stage.pitch + column * stage.step;
        copy_run(kReads ? staged : stored, kReads ? stored : staged, joined * span.count);
      }
    return;
  }
  const int64_t joined = width == images.row_stride ? height : 1, stride = images.channel_stride;
  for (int64_t next = 0; next < span.count; next += kLanes) {
    // A last vector that is not full overlaps the one before it.
    const int64_t channel = greater(lesser(next, span.count - kLanes), 0);
    for (int64_t row = 0; row < height; row += joined) {
      real* planes = corner + channel * stride + row * images.row_stride;
      const Cursor cursor({stage.data + row * stage.pitch + channel, stage.step, stage.pitch}, width);
      if (span.count >= kLanes)
        move_planes<kReads>(planes, stride, kLanes, joined * width, cursor);
      else
        move_planes<kReads>(planes, stride, span.count, joined * width, cursor);
    }
  }
}

// The part of `span` in [0, size), counted from the start of `span`.
PYDL_INLINE Span within(Span span, int64_t size) {
  const int64_t first = lesser(greater(-span.first, 0), span.count);
  return {first, greater(lesser(size - span.first, span.count) - first, 0)};
}

void read_padded(const Images& images, Area area, Span span, Stage to) {
  const Span rows = within(area.rows, images.height), columns = within(area.columns, images.width);
  if (rows.count && columns.count)
    move<true>(
        images,
        {area.n, {area.rows.first + rows.first, rows.count}, {area.columns.first + columns.first, columns.count}}, span,
        {to.data + rows.first * to.pitch + columns.first * to.step, to.step, to.pitch});
  if (rows.count == area.rows.count && columns.count == area.columns.count) return;
  for (int64_t row = 0; row < area.rows.count; ++row, to.data += to.pitch) {
    const Span filled = row >= rows.first && row < rows.end() ? columns : Span{0, 0};
    fill_zeros(to.data, filled.first * to.step);
    fill_zeros(to.data + filled.end() * to.step, (area.columns.count - filled.end()) * to.step);
  }
}

// The vector from `at` on of a row of `length` values with zeros all around.
PYDL_INLINE Vec load_padded(const real* row, int64_t at, int64_t length) {
  if (at >= 0 && at + kLanes <= length) return Vec::load(row + at);
  const Span lanes = within({at, kLanes}, length);
  if (lanes.count == 0) return Vec(0);
  const Vec values = Vec::load(row + at + lanes.first, lanes.count);
  if (lanes.first == 0) return values;
  real shifted[2 * kLanes] = {};
  values.store(shifted + lanes.first);
  return Vec::load(shifted);
}

// Each row of the image consists of runs, one for each folded pixel, where they are runs of its channels.
class FoldedRows {
 public:
  FoldedRows(const Images& images, Area area)
      : run(images.column_fold.size * images.column_stride),
        start(area.columns.first * run - images.column_fold.padding * images.column_stride),
        images_(images),
        area_(area) {}

  struct Row {
    const real* data;
    int64_t length;  // 0 outside the image
  };

  // The row that gives run number `index` to the pixels of a line of the area.
  PYDL_INLINE Row at(int64_t line, int64_t index) const {
    const Fold fold = images_.row_fold;
    const int64_t row = (area_.rows.first + line) * fold.size - fold.padding + index % fold.size;
    if (row < 0 || row >= images_.height) return {images_.data, 0};
    return {images_.at(area_.n, row, 0, index / fold.size), images_.width * images_.column_stride};
  }

  const int64_t run, start;

 private:
  const Images& images_;
  const Area area_;
};

// Transposes a square whose elements are kRun neighbouring lanes.
template <int kRun, int kStep = 1, int kCount>
PYDL_INLINE void transpose_runs(Vec (&square)[kCount]) {
  if constexpr (kStep < kCount) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      if (i & kStep) continue;
      const Vec a = square[i], b = square[i | kStep];
      square[i] = shuffle<picks::Blocks<kStep * kRun, 0>>(a, b);
      square[i | kStep] = shuffle<picks::Blocks<kStep * kRun, 1>>(a, b);
    }
    transpose_runs<kRun, 2 * kStep>(square);
  }
}

// A vector of each of several rows makes a vector of each of as many pixels.
template <int kRun>
void fold_short_runs(const FoldedRows& source, Area area, Span span, Stage to) {
  constexpr int kCount = greater(kLanes / kRun, 1);
  for (int64_t channel = 0; channel < span.count; channel += kLanes)
    for (int64_t line = 0; line < area.rows.count; ++line) {
      const int64_t lanes = lesser(kLanes, span.count - channel);
      FoldedRows::Row rows[kCount];
      for (int i = 0; i < kCount; ++i)
        rows[i] = i * kRun < lanes ? source.at(line, (span.first + channel) / kRun + i) : FoldedRows::Row{};
      real* out = to.data + line * to.pitch + channel;
      for (int64_t left = area.columns.count, at = source.start; left > 0; left -= kCount, at += kLanes) {
        Vec square[kCount];
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) square[i] = load_padded(rows[i].data, at, rows[i].length);
        transpose_runs<kRun>(square);
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i, out += to.step)
          if (i < left) channel + kLanes <= to.step ? square[i].store(out) : square[i].store(out, lanes);
      }
    }
}

void read_folded(const Images& images, Area area, Span span, Stage to) {
  const FoldedRows source(images, area);
  if (source.run == 2) return fold_short_runs<2>(source, area, span, to);
  if (source.run == 4 && kLanes >= 4) return fold_short_runs<4>(source, area, span, to);
  for (int64_t channel = span.first, count; channel < span.end(); channel += count) {
    count = lesser(lesser(source.run - channel % source.run, span.end() - channel), kLanes);
    for (int64_t line = 0; line < area.rows.count; ++line) {
      const auto [row, length] = source.at(line, channel / source.run);
      real* out = to.data + line * to.pitch + channel - span.first;
      for (int64_t i = 0, at = source.start + channel % source.run; i < area.columns.count; ++i, at += source.run)
        load_padded(row, at, length).store(out + i * to.step, count);
    }
  }
}

// A column is moved as a row, since the loops along rows are the quick ones.
PYDL_INLINE bool is_column(const Images& images, Area area) {
  return images.width == 1 && images.column_fold.size == 1 && images.column_fold.padding == 0 &&
         area.columns.first == 0 && area.columns.count == 1;
}

}  // namespace

void Images::read(Area area, Span span, Stage to) const {
  const auto reader = folded() ? read_folded : read_padded;
  if (!is_column(*this, area)) return reader(*this, area, span, to);
  reader(turned(), {area.n, area.columns, area.rows}, span, {to.data, to.pitch, to.step});
}

void Images::write(Area area, Span span, Stage from) const {
  if (!is_column(*this, area)) return move<false>(*this, area, span, from);
  move<false>(turned(), {area.n, area.columns, area.rows}, span, {from.data, from.pitch, from.step});
}

void add_pixels(const real* pixels, int64_t count, int64_t step, int64_t channels, real* sums) {
  for_vectors(channels, [=](int64_t channel, int64_t lanes) PYDL_LAMBDA {
    const auto pixel = [=](int64_t i) PYDL_LAMBDA { return Vec::load(pixels + i * step + channel, lanes); };
    Vec even(0), odd(0);
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) even += pixel(i) + pixel(i + 2), odd += pixel(i + 1) + pixel(i + 3);
    for (; i < count; ++i) even += pixel(i);
    (Vec::load(sums + channel, lanes) + (even + odd)).store(sums + channel, lanes);
  });
}

void Lookahead::add(const Images& images, int64_t batch, Span items, int64_t per_image, Span channels, int64_t extra) {
  if (images.folded()) channels = {0, images.channels};
  const int64_t height = images.height;
  const bool in_runs = images.planar() || channels.count == images.column_stride;
  if (!in_runs || images.row_stride != images.width * images.column_stride ||
      batch * images.image_stride <= cache_budget())
    return;
  int64_t first = items.first * height / per_image, end = ceil_div(items.end() * height, per_image);
  if (end % height) end += extra * images.row_fold.size;
  end = lesser(end, batch * height);
  if (end <= first) return;
  const auto add_lines = [&](int64_t n, Span rows, int64_t count) {
    const int64_t length = images.planar() ? rows.count * images.width : rows.count * images.row_stride;
    const bool joined = !images.planar() || rows.count == height;
    const int64_t planes = images.planar() ? channels.count : 1;
    runs_[count_++] = {images.at(n, rows.first, 0, channels.first), joined ? length * planes * count : length,
                       joined ? 1 : planes, images.channel_stride};
    cache_lines_ += (length * count / kLine + !joined) * planes + 1;
  };
  // The end of one image, some whole ones, and the start of another.
  const int64_t head = lesser(round_up(first, height), end) - first, whole = (end - first - head) / height;
  if (const int64_t tail = end - first - head - whole * height) add_lines(end / height, {0, tail}, 1);
  if (whole) add_lines((first + head) / height, {0, height}, channels.count == images.channels ? whole : 1);
  if (head) add_lines(first / height, {first % height, head}, 1);
}

bool Lookahead::has_next() {
  if (next_ < end_) return true;
  if (count_ == 0) return false;
  Runs& runs = runs_[count_ - 1];
  next_ = runs.first - reinterpret_cast<uintptr_t>(runs.first) / sizeof(real) % kLine, end_ = runs.first + runs.length;
  runs.first += runs.stride;
  if (--runs.count == 0) --count_;
  return true;
}

void Lookahead::multiply(const Product& whole) {
  if (whole.runs == 0 || !has_next()) return PYDL_COPY::multiply(whole);
  // A longer burst of prefetches would wait for room in the processor's queue of misses.
  constexpr int64_t kBurst = 20;
  const double per_row = static_cast<double>(cache_lines_) * whole.columns * whole.depth * whole.runs / work_;
  const bool wide = whole.columns > kTileColumns - kLanes;
  const int64_t unit = wide ? kTileRows : 4 * kTileRows, upcoming_per_row = whole.upcoming_size / whole.rows;
  const double units_per_line = 1 / (per_row * unit);
  Product part = whole;
  for (int64_t row = 0; row < whole.rows; row += part.rows) {
    // The microkernel fetches a long run for nothing, if it has no other to fetch.
    const int64_t run = has_next() ? (end_ - next_) / kLine : 0;
    const bool inside = wide && whole.upcoming_size == 0 && run > 4 * kBurst;
    const int64_t height = unit * greater(static_cast<int64_t>((inside ? run : kBurst) * units_per_line), 1);
    part.rows = whole.rows - row <= height + unit / 2 ? whole.rows - row : height;
    part.upcoming = whole.upcoming + row * upcoming_per_row, part.upcoming_size = part.rows * upcoming_per_row;
    int64_t due = static_cast<int64_t>(per_row * part.rows) + 1;
    if (inside) {
      part.upcoming = next_, part.upcoming_size = lesser(due, run) * kLine;
      next_ += part.upcoming_size, due -= run;
    }
    while (due > 0 && has_next()) {
      const int64_t count = lesser(due, ceil_div(end_ - next_, kLine));
      for (int64_t i = 0; i < count; ++i) __builtin_prefetch(next_ + i * kLine, 0, 2);
      next_ += count * kLine, due -= count;
    }
    if (whole.a_rows.offsets)
      part.a_rows.offsets = whole.a_rows.offsets + row;
    else
      part.a = whole.a + row * whole.a_rows.stride;
    if (whole.c_rows.offsets)
      part.c_rows.offsets = whole.c_rows.offsets + row;
    else
      part.c = whole.c + row * whole.c_rows.stride;
    PYDL_COPY::multiply(part);
  }
}

}  // namespace pydl::cpu::PYDL_COPY
