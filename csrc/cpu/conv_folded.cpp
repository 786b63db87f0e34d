#include "cpu/conv_folded.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// Calls visit with the folded place of each original weight, in order.
template <class Visit>
PYDL_INLINE void for_weights(const Correlation& job, const Visit& visit) {
  const Correlation small = folded(job);
  const int64_t down = job.rows.stride, across = job.columns.stride, taps = small.taps();
  const bool planar = job.image.planar();
  const int64_t column_step = planar ? taps : job.inputs * taps, input_step = planar ? down * across * taps : taps;
  for (int64_t output = 0; output < job.outputs; ++output)
    for (int64_t input = 0; input < job.inputs; ++input)
      for (int64_t r = 0; r < job.rows.kernel; ++r) {
        const int64_t row = output * small.inputs * taps + input * input_step + r % down * across * column_step +
                            r / down * small.columns.kernel;
        for (int64_t c = 0, block = 0, within = 0; c < job.columns.kernel; ++c) {
          visit(row + within * column_step + block);
          if (++within == across) within = 0, ++block;
        }
      }
}

}  // namespace

Correlation folded(const Correlation& job) {
  const auto fold = [](const Window& w) {
    const int64_t kernel = ceil_div(w.kernel, w.stride);
    return Window{w.output + kernel - 1, w.output, kernel, 1, 0, 1};
  };
  Images image = job.image;
  image.row_fold = {job.rows.stride, job.rows.padding}, image.column_fold = {job.columns.stride, job.columns.padding};
  const int64_t inputs = job.inputs * job.rows.stride * job.columns.stride;
  return {job.batch, 1, inputs, job.outputs, fold(job.rows), fold(job.columns), image};
}

void fold_weights(const Correlation& job, const real* weights, real* to) {
  const Correlation small = folded(job);
  fill_zeros(to, small.outputs * small.inputs * small.taps());
  for_weights(job, [&](int64_t place) PYDL_LAMBDA { to[place] = *weights++; });
}

void unfold_weights(const Correlation& job, const real* weights, real* to) {
  for_weights(job, [&](int64_t place) PYDL_LAMBDA { *to++ = weights[place]; });
}

void unfold_image(const Correlation& job, const real* from, const real* bias) {
  const Correlation small = folded(job);
  const int64_t height = job.rows.input, length = job.columns.input * job.inputs, run = job.columns.stride * job.inputs;
  parallel_for(job.batch * height, 0.5 * job.batch * height * length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      real* to = job.image.data + line * length;
      for (int64_t column = 0; column < length; column += job.inputs)
        for (int64_t i = 0; i < job.inputs; ++i) to[column + i] = bias ? bias[i] : 0;
      const int64_t padded = line % height + job.rows.padding, row = padded / job.rows.stride;
      if (row >= small.rows.input) continue;
      const real* pixel = from + (line / height * small.rows.input + row) * small.columns.input * small.inputs +
                          padded % job.rows.stride * run;
      for (int64_t column = 0; column < small.columns.input; ++column, pixel += small.inputs) {
        const int64_t start = column * run - job.columns.padding * job.inputs;
        for (int64_t i = greater(-start, 0); i < lesser(run, length - start); ++i) to[start + i] += pixel[i];
      }
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
