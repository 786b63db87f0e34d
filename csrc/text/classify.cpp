#include "text/classify.h"

#include "core/error.h"
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/sampling.h"

namespace pydl::text {

int64_t likeliest_class(std::span<const int32_t> ids, std::span<const int32_t> row_of, const Tensor& embedding,
                        const Tensor& output) {
  const Tensor rows = Tensor::empty({std::ssize(ids)}, DType::Int32), start = Tensor::empty({1}, DType::Int64);
  for (size_t i = 0; i < ids.size(); ++i) {
    PYDL_CHECK(Index, static_cast<size_t>(ids[i]) < row_of.size(), "the id ", ids[i], " has no row");
    rows.data<int32_t>()[i] = row_of[ids[i]];
  }
  *start.data<int64_t>() = 0;
  const GradMode no_grad(false);
  const auto placed = [&](const Tensor& x) { return to(x, x.dtype(), embedding.device()); };
  const Tensor mean = embedding_bag(placed(rows), embedding, placed(start), {}, {BagMode::Mean, false, -1, false});
  const Tensor best = arg_extremum(true, linear(mean, output, {}), 1, false).indices;
  return *to(best, DType::Int64, {}).data<int64_t>();
}

}  // namespace pydl::text
