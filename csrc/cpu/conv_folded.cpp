#include "cpu/conv_folded.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// Calls visit(output, places) for each output channel, with the place of each of its weights among its folded ones.
template <class Visit>
PYDL_INLINE void for_outputs(const Context& context, const Correlation& job, const Visit& visit) {
  const Correlation small = folded(job);
  const int64_t down = job.rows.stride, across = job.columns.stride, taps = small.taps(),
                count = job.inputs * job.taps();
  const bool planar = job.image.planar();
  const int64_t column_step = planar ? taps : job.inputs * taps, input_step = planar ? down * across * taps : taps;
  const Scratch scratch(context, count * sizeof(int64_t));
  int64_t* places = scratch.as<int64_t>();
  for (int64_t r = 0; r < job.rows.kernel; ++r)
    for (int64_t c = 0; c < job.columns.kernel; ++c)
      places[r * job.columns.kernel + c] =
          (r % down * across + c % across) * column_step + r / down * small.columns.kernel + c / across;
  for (int64_t i = job.taps(); i < count; ++i) places[i] = places[i - job.taps()] + input_step;
  parallel_for(job.outputs, 0.5 * job.outputs * count, [&](int64_t begin, int64_t end) {
    for (int64_t output = begin; output < end; ++output) visit(output, places);
  });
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

void fold_weights(const Context& context, const Correlation& job, const real* weights, real* to) {
  const int64_t count = job.inputs * job.taps(), length = folded(job).inputs * folded(job).taps();
  for_outputs(context, job, [=](int64_t output, const int64_t* places) PYDL_LAMBDA {
    fill_zeros(to + output * length, length);
    for (int64_t i = 0; i < count; ++i) to[output * length + places[i]] = weights[output * count + i];
  });
}

void unfold_weights(const Context& context, const Correlation& job, const real* weights, real* to) {
  const int64_t count = job.inputs * job.taps(), length = folded(job).inputs * folded(job).taps();
  for_outputs(context, job, [=](int64_t output, const int64_t* places) PYDL_LAMBDA {
    for (int64_t i = 0; i < count; ++i) to[output * count + i] = weights[output * length + places[i]];
  });
}

void unfold_image(const Correlation& job, const real* from, const real* bias) {
  const Correlation small = folded(job);
  const int64_t height = job.rows.input, length = job.columns.input * job.inputs, run = job.columns.stride * job.inputs;
  parallel_for(job.batch * height, 0.5 * job.batch * height * length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      real* to = job.image.data + line * length;
      if (!bias) fill_zeros(to, length);
      for (int64_t column = 0; bias && column < length; column += job.inputs) copy_run(to + column, bias, job.inputs);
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
