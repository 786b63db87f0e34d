#include "cpu/conv_folded.h"

#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

ConvShape folded(const ConvShape& s) {
  const auto fold = [](const Window& w) {
    const int64_t kernel = ceil_div(w.kernel, w.stride);
    return Window{w.output + kernel - 1, w.output, kernel, 1, 0, 1};
  };
  return {s.batch, s.in_channels * s.rows.stride * s.columns.stride, s.out_channels, 1, fold(s.rows), fold(s.columns)};
}

// The folded image and weights. Their channels are (row in the block, column in the block, original channel).
class Folding {
 public:
  Folding(const Context& context, const ConvShape& original)
      : shape(folded(original)),
        s_(original),
        image_size_(shape.batch * shape.rows.input * shape.columns.input * shape.in_channels),
        weight_size_(shape.out_channels * shape.in_channels * shape.rows.kernel * shape.columns.kernel),
        scratch_(context, (image_size_ + weight_size_) * sizeof(real)) {}

  real* image() const { return scratch_.as<real>(); }
  real* weight() const { return image() + image_size_; }

  const real* fold_image(const real* x) const {
    for_image_rows(shape.rows.input * s_.rows.stride, -s_.rows.padding, [&](int64_t n, int64_t row) {
      const bool inside = row >= 0 && row < s_.rows.input;
      const int64_t length = inside ? s_.columns.input * s_.in_channels : 0;
      const real* from = x + (n * s_.rows.input + row) * length;
      for_runs(n, row, [&](real* to, int64_t start, int64_t count) PYDL_LAMBDA {
        if (start >= 0 && start + count <= length) return copy_run(to, from + start, count);
        for (int64_t i = 0; i < count; ++i) to[i] = start + i >= 0 && start + i < length ? from[start + i] : 0;
      });
    });
    return image();
  }

  void unfold_image(real* x, const real* bias) const {
    for_image_rows(s_.rows.input, 0, [&](int64_t n, int64_t row) {
      const int64_t length = s_.columns.input * s_.in_channels;
      real* to = x + (n * s_.rows.input + row) * length;
      for (int64_t column = 0; column < length; column += s_.in_channels)
        for (int64_t i = 0; i < s_.in_channels; ++i) to[column + i] = bias ? bias[i] : 0;
      if (row + s_.rows.padding >= shape.rows.input * s_.rows.stride) return;
      for_runs(n, row, [&](const real* from, int64_t start, int64_t count) PYDL_LAMBDA {
        for (int64_t i = greater(-start, 0); i < lesser(count, length - start); ++i) to[start + i] += from[i];
      });
    });
  }

  const real* fold_weight(const real* original) const {
    real* to = weight();
    for (int64_t i = 0; i < weight_size_; ++i) to[i] = 0;
    for_weights([&](int64_t place) PYDL_LAMBDA { to[place] = *original++; });
    return to;
  }

  void unfold_weight(real* original) const {
    for_weights([&](int64_t place) PYDL_LAMBDA { *original++ = weight()[place]; });
  }

  const ConvShape shape;

 private:
  template <class Visit>
  void for_image_rows(int64_t count, int64_t first, const Visit& visit) const {
    parallel_for(s_.batch * count, 0.5 * image_size_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) visit(i / count, first + i % count);
    });
  }

  // Calls visit(folded, start, count) for each piece of an original row, which starts `start` values into that row.
  template <class Visit>
  PYDL_INLINE void for_runs(int64_t n, int64_t row, const Visit& visit) const {
    const int64_t padded = row + s_.rows.padding, count = s_.columns.stride * s_.in_channels;
    real* pixel = image() + (n * shape.rows.input + padded / s_.rows.stride) * shape.columns.input * shape.in_channels +
                  padded % s_.rows.stride * count;
    for (int64_t column = 0; column < shape.columns.input; ++column, pixel += shape.in_channels)
      visit(pixel, column * count - s_.columns.padding * s_.in_channels, count);
  }

  // Calls visit with the folded place of each original weight, in order.
  template <class Visit>
  PYDL_INLINE void for_weights(const Visit& visit) const {
    const int64_t width = shape.columns.kernel, taps = shape.rows.kernel * width, step = s_.in_channels * taps;
    for (int64_t output = 0; output < s_.out_channels; ++output)
      for (int64_t input = 0; input < s_.in_channels; ++input)
        for (int64_t r = 0; r < s_.rows.kernel; ++r) {
          const int64_t row = (output * shape.in_channels + input) * taps +
                              r % s_.rows.stride * s_.columns.stride * step + r / s_.rows.stride * width;
          for (int64_t c = 0, block = 0, within = 0; c < s_.columns.kernel; ++c) {
            visit(row + within * step + block);
            if (++within == s_.columns.stride) within = 0, ++block;
          }
        }
  }

  const ConvShape s_;
  const int64_t image_size_, weight_size_;
  const Scratch scratch_;
};

}  // namespace

bool folding_wins(const ConvShape& s) {
  if (s.groups > 1 || s.rows.stride * s.columns.stride == 1 || s.rows.dilation * s.columns.dilation > 1) return false;
  const Correlation job = forward_job(folded(s), nullptr);
  // Moving a value of the image costs about 16 multiply-adds, and one of the weights, which is not vectorised, 64.
  const double moving = 16.0 * job.inputs * (job.pixels() + 4 * job.taps() * job.outputs);
  return winograd_work(job) + moving < 0.8 * forward_job(s, nullptr).multiply_adds();
}

void run_folded(const Context& context, const ConvForward& conv) {
  const Folding folding(context, conv.shape);
  Backend::run(context, ConvForward{folding.shape, folding.fold_image(static_cast<const real*>(conv.x)),
                                    folding.fold_weight(static_cast<const real*>(conv.weight)), conv.bias, conv.y});
}

void run_folded(const Context& context, const ConvBackwardInput& conv) {
  const Folding folding(context, conv.shape);
  Backend::run(context,
               ConvBackwardInput{folding.shape, conv.dy, folding.fold_weight(static_cast<const real*>(conv.weight)),
                                 nullptr, folding.image()});
  folding.unfold_image(static_cast<real*>(conv.dx), static_cast<const real*>(conv.bias));
}

void run_folded(const Context& context, const ConvBackwardWeight& conv) {
  const Folding folding(context, conv.shape);
  Backend::run(context, ConvBackwardWeight{folding.shape, folding.fold_image(static_cast<const real*>(conv.x)), conv.dy,
                                           folding.weight()});
  folding.unfold_weight(static_cast<real*>(conv.dweight));
}

}  // namespace pydl::cpu::PYDL_COPY
