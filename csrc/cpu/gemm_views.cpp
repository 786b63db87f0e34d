#include "cpu/gemm_views.h"

#include "cpu/exports.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {

RowMajorCopy::RowMajorCopy(const Context& context, const Matrix& from, int64_t batch, int64_t rows, int64_t columns)
    : scratch_(context, (from.batch_stride ? batch : 1) * rows * round_up(columns, kLanes) * sizeof(real)) {
  const int64_t copies = from.batch_stride ? batch : 1, pitch = round_up(columns, kLanes), size = rows * pitch;
  matrix = {scratch_.as<real>(), pitch, 1, from.batch_stride ? size : 0};
  const Nanoseconds cost =
      cost_of_products(static_cast<double>(kPackingRows * copies * round_up(rows, kLanes) * pitch));
  parallel_ranges(copies, 1, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      transpose_tile({view_of(from, i).data, scratch_.as<real>() + i * size, from.column_stride, pitch, columns, rows});
  });
}

}  // namespace pydl::cpu::PYDL_COPY
