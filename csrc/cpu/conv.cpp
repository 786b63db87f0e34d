// Convolution and its gradients, each stated as correlations and given to the best algorithm.
#include "cpu/conv_folded.h"
#include "cpu/correlation.h"
#include "kernels/gemm.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

const Algorithm& algorithm_for(const Correlation& job) {
  if (job.inputs == 1 && job.outputs == 1 && job.groups > 1) return depthwise;
  return winograd_wins(job) ? winograd : direct;
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  if (const int64_t pixels = best_widening(job, out); pixels > 1)
    return correlate_widened(context, job, filters, out, pixels);
  algorithm_for(job).correlate(context, job, filters, out);
}

// The input positions phase, phase + stride, ... meet only some of the taps. For them, the input gradient is a
// correlation of stride 1 over dy, with those taps in reverse order.
struct Phase {
  Phase(const Window& w, int64_t phase) {
    int64_t taps = 0;
    for (int64_t tap = 0; tap < w.kernel; ++tap) {
      if ((phase + w.padding - tap * w.dilation) % w.stride != 0) continue;
      if (taps++) tap_step = first_tap - tap;
      first_tap = tap;
    }
    window = {w.output,
              ceil_div(w.input - phase, w.stride),
              taps,
              1,
              (first_tap * w.dilation - phase - w.padding) / w.stride,
              greater(-tap_step * w.dilation / w.stride, 1)};
  }

  Window window;
  int64_t first_tap = 0, tap_step = 0;
};

// Adds up the partial sums, and writes them in the order of the weight: [groups * outputs, inputs * taps].
void gather_weight_gradient(const Correlation& job, const PartialSums& sums, real* dweight) {
  const int64_t channels = job.groups * job.outputs, taps = job.taps(), length = job.inputs * taps;
  parallel_for(ceil_div(length, kLanes), 0.3 * sums.size * sums.count, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kLanes; first < lesser(end * kLanes, length); first += kLanes) {
      const int64_t count = lesser(kLanes, length - first);
      int64_t rows[kLanes];
      for (int64_t i = 0; i < count; ++i) rows[i] = ((first + i) % taps * job.inputs + (first + i) / taps) * channels;
      for_vectors(channels, [&](int64_t channel, int64_t lanes) PYDL_LAMBDA {
        Vec square[kLanes];
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = Vec(0);
          for (int64_t part = 0; i < count && part < sums.count; ++part)
            square[i] += Vec::load(sums[part] + rows[i] + channel, lanes);
        }
        transpose(square);
        for (int64_t l = 0; l < lanes; ++l) square[l].store(dweight + (channel + l) * length + first, count);
      });
    }
  });
}

}  // namespace

template <>
void Backend::run(const Context& context, const ConvForward& conv) {
  const ConvShape& s = conv.shape;
  const Correlation job = forward_job(s, conv.x);
  if (s.is_pointwise())
    return run(context, Gemm{1,
                             job.pixels(),
                             job.outputs,
                             job.inputs,
                             {conv.x, job.inputs, 1},
                             {conv.weight, 1, job.inputs},
                             conv.bias,
                             conv.y});
  if (folding_wins(conv.shape)) return run_folded(context, conv);
  const FlushDenormals flush;
  const int64_t taps = job.taps(), row = s.columns.output * s.out_channels;
  correlate(
      context, job, {static_cast<const real*>(conv.weight), taps, job.inputs * taps, taps, 0, s.columns.kernel, 1},
      {static_cast<real*>(conv.y), s.rows.output * row, row, s.out_channels, static_cast<const real*>(conv.bias)});
}

template <>
void Backend::run(const Context& context, const ConvBackwardInput& conv) {
  const ConvShape& s = conv.shape;
  const Correlation forward = forward_job(s, nullptr);
  if (s.is_pointwise())
    return run(context, Gemm{1,
                             forward.pixels(),
                             forward.inputs,
                             forward.outputs,
                             {conv.dy, forward.outputs, 1},
                             {conv.weight, forward.inputs, 1},
                             conv.bias,
                             conv.dx});
  if (folding_wins(conv.shape)) return run_folded(context, conv);
  const FlushDenormals flush;
  const int64_t taps = forward.taps(), row = s.columns.input * s.in_channels;
  for (int64_t r = 0; r < lesser(s.rows.stride, s.rows.input); ++r)
    for (int64_t c = 0; c < lesser(s.columns.stride, s.columns.input); ++c) {
      const Phase rows(s.rows, r), columns(s.columns, c);
      const Correlation job{s.batch,
                            s.groups,
                            forward.outputs,
                            forward.inputs,
                            rows.window,
                            columns.window,
                            static_cast<const real*>(conv.dy)};
      correlate(
          context, job,
          {static_cast<const real*>(conv.weight), forward.inputs * taps, taps, taps,
           rows.first_tap * s.columns.kernel + columns.first_tap, rows.tap_step * s.columns.kernel, columns.tap_step},
          {static_cast<real*>(conv.dx) + r * row + c * s.in_channels, s.rows.input * row, s.rows.stride * row,
           s.columns.stride * s.in_channels, static_cast<const real*>(conv.bias)});
    }
}

template <>
void Backend::run(const Context& context, const ConvBackwardWeight& conv) {
  const Correlation job = forward_job(conv.shape, conv.x);
  if (conv.shape.is_pointwise())
    return run(context, Gemm{1,
                             job.outputs,
                             job.inputs,
                             job.pixels(),
                             {conv.dy, 1, job.outputs},
                             {conv.x, job.inputs, 1},
                             nullptr,
                             conv.dweight});
  if (folding_wins(conv.shape)) return run_folded(context, conv);
  const FlushDenormals flush;
  const Algorithm& algorithm = algorithm_for(job);
  const int64_t count = algorithm.partial_sums(job, threads_for(cost_of_products(job.multiply_adds())));
  const int64_t size = job.taps() * job.inputs * job.groups * job.outputs;
  const Scratch scratch(context, count * size * sizeof(real));
  const PartialSums sums{scratch.as<real>(), count, size};
  algorithm.weight_gradient(context, job, static_cast<const real*>(conv.dy), sums);
  gather_weight_gradient(job, sums, static_cast<real*>(conv.dweight));
}

}  // namespace pydl::cpu::PYDL_COPY
