// Reads filters from the user's tensor, where the taps are innermost, into vectors over the output channels.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kFewTaps = 3;  // for which transposing a whole square takes longer than moving single values

PYDL_INLINE void gather(const real* from, int64_t stride, int64_t lanes, real* to) {
#pragma GCC unroll 16
  for (int l = 0; l < kLanes; ++l) to[l] = l < lanes ? from[l * stride] : 0;
}

// Each output channel has all its weights in one run and in the correlation's order, so whole squares are transposed.
PYDL_INLINE void copy_runs(const Correlation& job, const real* from, int64_t stride, int64_t inputs, int64_t lanes,
                           FilterLayout to) {
  const int64_t length = inputs * job.taps(), height = job.rows.kernel, width = job.columns.kernel;
  const int64_t next_row = to.row_step - width * to.column_step, next_input = to.input_step - height * to.row_step;
  int64_t r = 0, c = 0;
  for_vectors(length, [&](int64_t at, int64_t count) PYDL_LAMBDA {
    // Callers come back for the following inputs, and the processor does not follow so many short runs.
    for (int64_t l = 0; at % kLine == 0 && l < lanes; ++l) __builtin_prefetch(from + l * stride + length + at, 0, 2);
    Vec square[kLanes];
    load_transposed(from + at, stride, lanes, count, square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i >= count) break;
      square[i].store(to.data);
      to.data += to.column_step;
      if (++c < width) continue;
      c = 0, to.data += next_row;
      if (++r == height) r = 0, to.data += next_input;
    }
  });
}

}  // namespace

void Filters::copy(const Correlation& job, int64_t group, Span inputs, Span outputs, FilterLayout to) const {
  const int64_t lanes = outputs.count;
  const real* from = data + group * job.inputs * job.outputs * stored_taps + inputs.first * input_stride +
                     outputs.first * output_stride;
  if (input_stride == stored_taps && job.taps() == stored_taps && first == 0)
    return lanes == kLanes ? copy_runs(job, from, output_stride, inputs.count, kLanes, to)
                           : copy_runs(job, from, output_stride, inputs.count, lanes, to);
  for (int64_t input = 0; input < inputs.count; ++input, from += input_stride, to.data += to.input_step) {
    if (output_stride == 1) {  // and so there is one tap
      Vec::load(from, lanes).store(to.data);
      continue;
    }
    Vec square[kLanes];
    int64_t loaded = -1;
    for (int64_t r = 0; r < job.rows.kernel; ++r)
      for (int64_t c = 0; c < job.columns.kernel; ++c) {
        const int64_t tap = first + r * row_step + c * column_step, start = tap / kLanes * kLanes;
        real* out = to.data + r * to.row_step + c * to.column_step;
        if (job.taps() <= kFewTaps) {
          lanes == kLanes ? gather(from + tap, output_stride, kLanes, out)
                          : gather(from + tap, output_stride, lanes, out);
          continue;
        }
        if (start != loaded)
          load_transposed(from + start, output_stride, lanes, lesser(kLanes, stored_taps - start), square);
        loaded = start;
        square[tap - start].store(out);
      }
  }
}

void Filters::pack(const Correlation& job, int64_t group, Span inputs, Span outputs, int64_t depth, real* to) const {
  const Packing packing{job.taps() * depth, outputs.count};
  const int64_t pitch = packing.pitch();
  for (int64_t output = 0; output < outputs.count; output += kLanes)
    copy(job, group, inputs, {outputs.first + output, lesser(kLanes, outputs.count - output)},
         {to + packing.at(0, output), pitch, job.columns.kernel * depth * pitch, depth * pitch});
}

}  // namespace pydl::cpu::PYDL_COPY
