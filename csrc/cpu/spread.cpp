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

// Without masks, since a load would wait for a masked store to the row before.
template <int kBytes = kVectorBytes>
PYDL_INLINE void add_row(real* out, const real* in, int64_t count) {
  typedef real Part __attribute__((vector_size(kBytes), aligned(sizeof(real)), may_alias));
  constexpr int64_t kCount = kBytes / sizeof(real);
  const int64_t done = kBytes == kVectorBytes ? count & -kCount : count & kCount;
  for (int64_t i = 0; i < done; i += kCount)
    *reinterpret_cast<Part*>(out + i) += *reinterpret_cast<const Part*>(in + i);
  out += done, in += done, count -= done;
  if constexpr (kCount > 2)
    add_row<kBytes / 2>(out, in, count);
  else if (count)
    *out += *in;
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
  const bool vectors =
      out_step == 1 && in_step == 1 && loop.sizes[0] >= 4 && (out_pitch >= loop.sizes[0] || loop.sizes[0] >= 16);
  const auto add = [=, &loop](const int64_t* offsets, int64_t width, int64_t height) {
    real* out = static_cast<real*>(loop.operands[0].data) + offsets[0];
    const real* in = static_cast<const real*>(loop.operands[1].data) + offsets[1];
    if (vectors) {
      for (int64_t row = 0; row < height; ++row) add_row(out + row * out_pitch, in + row * in_pitch, width);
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
