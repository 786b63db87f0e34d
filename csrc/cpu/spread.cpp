// Sums of overlapping windows.
#include "cpu/simd/vec.h"
#include "cpu/walk.h"
#include "kernels/arrange.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// How many neighbouring points must stay with one thread, so that no two add to one element.
int64_t inseparable_points(const Loop& loop) {
  const int last = loop.ndim - 1;
  int64_t reach = 1;
  for (int d = 0; d < last; ++d) reach += (loop.sizes[d] - 1) * stride_of(loop, 0, d);
  return stride_of(loop, 0, last) >= reach ? loop.count / loop.sizes[last] : loop.count;
}

PYDL_INLINE void add_line(real* out, int64_t out_step, const real* in, int64_t in_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i * out_step] += in[i * in_step];
}

}  // namespace

template <>
void Backend::run(const Context&, const Spread& spread) {
  const Loop& loop = spread.loop;
  const int64_t out_step = stride_of(loop, 0, 0), out_pitch = stride_of(loop, 0, 1);
  const int64_t in_step = stride_of(loop, 1, 0), in_pitch = stride_of(loop, 1, 1);
  const bool vectors = out_step == 1 && in_step == 1 && loop.sizes[0] >= 4 && (out_pitch >= 8 || loop.sizes[0] >= 16);
  const auto add = [=, &loop](const int64_t* offsets, int64_t width, int64_t height) {
    real* out = static_cast<real*>(loop.operands[0].data) + offsets[0];
    const real* in = static_cast<const real*>(loop.operands[1].data) + offsets[1];
    if (vectors) {
      for (int64_t row = 0; row < height; ++row, out += out_pitch, in += in_pitch)
        for_vectors(width, [=](int64_t i, int64_t n)
                               PYDL_LAMBDA { (Vec::load(out + i, n) + Vec::load(in + i, n)).store(out + i, n); });
    } else if (width >= 16 || width >= height) {
      for (int64_t row = 0; row < height; ++row)
        add_line(out + row * out_pitch, out_step, in + row * in_pitch, in_step, width);
    } else {
      // Down the columns of short windows, no sum waits for the one before it.
      constexpr int64_t kStrip = 128;
      for (int64_t row = 0; row < height; row += kStrip)
        for (int64_t column = 0; column < width; ++column)
          add_line(out + row * out_pitch + column * out_step, out_pitch, in + row * in_pitch + column * in_step,
                   in_pitch, lesser(kStrip, height - row));
    }
  };
  parallel_ranges(loop.count, inseparable_points(loop), (vectors ? 0.15 : 0.4) * static_cast<double>(loop.count),
                  [&](int64_t begin, int64_t end) { for_rectangles(loop, begin, end, add); });
}

}  // namespace pydl::cpu::PYDL_COPY
