// Images in either layout. The algorithms of convolution compute channels-last, so they move a row-major image through
// a small stage in cache, piece by piece, and fetch the next piece during the products.
#pragma once

#include "cpu/microkernel.h"

namespace pydl::cpu::PYDL_COPY {

// Some neighbouring channels, lines or tiles.
struct Span {
  int64_t first, count;

  PYDL_INLINE int64_t end() const { return first + count; }
};

// Part `part` of `parts` about equal ones.
PYDL_INLINE Span share_of(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts - count * part / parts};
}

// With `size` items to an image, calls visit(n, those of `items` in image n, how many came before them).
template <class Visit>
PYDL_INLINE void for_each_image(Span items, int64_t size, const Visit& visit) {
  for (int64_t n = items.first / size, first = items.first % size, done = 0; done < items.count; ++n, first = 0) {
    const int64_t count = lesser(items.count - done, size - first);
    visit(n, Span{first, count}, done);
    done += count;
  }
}

// A rectangle of image n.
struct Area {
  int64_t n;
  Span rows, columns;
};

// Channels-last pixels in scratch memory, `step` apart in lines that are `pitch` apart. What lies between and up to
// a vector after them may be read, or overwritten with anything.
struct Stage {
  real* data;
  int64_t step, pitch;
};

// Along one axis, `size` neighbouring pixels of the padded image are read as one with more channels.
struct Fold {
  int64_t size = 1, padding = 0;
};

struct Images {
  real* data;
  int64_t height, width, channels;
  int64_t image_stride, row_stride, column_stride, channel_stride;
  // The folded channels keep the order of memory: (channel, row, column) if planar, else (row, column, channel).
  Fold row_fold = {}, column_fold = {};

  static PYDL_INLINE Images dense(const void* data, int64_t height, int64_t width, int64_t channels, bool planar) {
    const int64_t plane = height * width, step = planar && plane > 1 ? 1 : channels;
    return {static_cast<real*>(const_cast<void*>(data)),
            height,
            width,
            channels,
            plane * channels,
            width * step,
            step,
            step == channels ? 1 : plane};
  }

  PYDL_INLINE bool planar() const { return channel_stride != 1; }
  PYDL_INLINE bool folded() const { return row_fold.size * column_fold.size > 1; }
  PYDL_INLINE bool needs_stage() const { return planar() || folded(); }

  PYDL_INLINE real* at(int64_t n, int64_t row, int64_t column, int64_t channel = 0) const {
    return data + n * image_stride + row * row_stride + column * column_stride + channel * channel_stride;
  }

  // A single row as a single column, or the reverse.
  PYDL_INLINE Images turned() const {
    const int64_t stride = height == 1 ? column_stride : row_stride;
    return {data, width, height, channels, image_stride, stride, stride, channel_stride, column_fold, row_fold};
  }

  // What lies outside the image reads as zero. `area` and `span` count folded pixels and channels; in a folded
  // image, `span` starts at a whole vector.
  void read(Area area, Span span, Stage to) const;
  // `area` lies inside the image.
  void write(Area area, Span span, Stage from) const;
};

// sums [channels] += the sum of `count` pixels.
void add_pixels(const real* pixels, int64_t count, int64_t step, int64_t channels, real* sums);

PYDL_INLINE void fill_zeros(real* to, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) PYDL_LAMBDA { Vec(0).store(to + i, lanes); });
}

// Brings parts of images into the cache, a few lines at a time, between the tiles of a task's products.
class Lookahead {
 public:
  // For products of so many multiply-adds in all.
  explicit Lookahead(int64_t work) : work_(work) {}

  // The lines under `items`, of which each of `batch` images has `per_image`, and `extra` more. At most two calls.
  void add(const Images& images, int64_t batch, Span items, int64_t per_image, Span channels, int64_t extra = 0);
  void multiply(const Product& product);

 private:
  struct Runs {
    const real* first;
    int64_t length, count, stride;
  };

  // Whether anything is left, which then starts at next_.
  bool has_next();

  Runs runs_[6];  // the last comes first
  int count_ = 0;
  const real *next_ = nullptr, *end_ = nullptr;
  int64_t work_, cache_lines_ = 0;
};

}  // namespace pydl::cpu::PYDL_COPY
