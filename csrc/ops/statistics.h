// The rarer reductions and scans, order statistics, counting and distances.
#pragma once

#include "ops/reduce.h"

namespace pydl {

// NaN counts as zero in the sum, and not at all in the mean.
Tensor nansum(const Tensor& x, const Axes& axes, bool keepdim);
Tensor nanmean(const Tensor& x, const Axes& axes, bool keepdim);
// Of the rows of `x`, or of a vector.
Tensor covariance(const Tensor& x, double correction);

// Whether `x` has neither a zero nor a NaN. False for a tensor on a GPU, since asking would wait for it.
bool is_known_nonzero(const Tensor& x);
// The gradient of `x` when those of its elements that equal `picked`, or are NaN, share `grad` along `axes`.
Tensor share_among_ties(const Tensor& x, const Tensor& picked, const Tensor& grad, const Axes& axes);

Tensor logcumsumexp(const Tensor& x, int64_t axis);
// Differences of neighbours, taken `n` times. `before` and `after` may be undefined.
Tensor diff(const Tensor& x, int64_t n, int64_t axis, const Tensor& before, const Tensor& after);

Tensor argsort(const Tensor& x, int64_t axis, bool descending);
// `k` counts from 1.
Indexed kthvalue(const Tensor& x, int64_t k, int64_t axis, bool keepdim);
// The lower of two middle elements. NaN spreads.
Indexed median(const Tensor& x, int64_t axis, bool keepdim);
Tensor median_of_all(const Tensor& x);
enum class Interpolation { Linear, Lower, Higher, Nearest, Midpoint };
// Of all elements without `axis`. A vector `q` adds a first axis. NaN spreads.
Tensor quantile(const Tensor& x, const Tensor& q, std::optional<int64_t> axis, bool keepdim, Interpolation how);
Indexed mode(const Tensor& x, int64_t axis, bool keepdim);

// The distinct elements or slices along `axis`; then, as asked, where each went and how often each came. With
// `consecutive`, only neighbours are compared and nothing is sorted.
std::vector<Tensor> unique(const Tensor& x, std::optional<int64_t> axis, bool consecutive, bool inverse, bool counts);
// `weights` may be undefined.
Tensor bincount(const Tensor& x, const Tensor& weights, int64_t least_length);
// Over the range of `x` if the bounds are equal.
Tensor histc(const Tensor& x, int64_t bins, double low, double high);

// Its gradient at zero is zero.
Tensor norm(const Tensor& x, double p, const Axes& axes, bool keepdim);
Tensor renorm(const Tensor& x, double p, int64_t axis, double most);
// Between the rows of a (..., m, d) and b (..., n, d). `by_product` is faster and less exact; it applies if p is 2.
Tensor cdist(const Tensor& a, const Tensor& b, double p, bool by_product);
// The norm of a - b + offset along the last axis.
Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p, double offset, bool keepdim);
// Between each row and each later one.
Tensor pdist(const Tensor& x, double p);

}  // namespace pydl
