// Classifying one text in one call. For so little work, calling each op from Python would be nearly all of the time.
#pragma once

#include <span>

#include "core/tensor.h"

namespace pydl::text {

// The row of `output` (classes, dim) with the largest product with the mean of the rows `row_of[ids]` of `embedding`.
int64_t likeliest_class(std::span<const int32_t> ids, std::span<const int32_t> row_of, const Tensor& embedding,
                        const Tensor& output);

}  // namespace pydl::text
