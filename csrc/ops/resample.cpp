// Both ops are linear in the image, so the gradient of each is its transpose, and that of the transpose the op itself.
#include "ops/resample.h"

#include "ops/copy.h"
#include "ops/copy_batch.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace pydl {
namespace {

constexpr ResampledAxis unchanged(int64_t size) { return {Filter::None, false, size, size, 1}; }
constexpr ResampledAxis kNoAxis = unchanged(1);

// The CPU blends a whole row of the source for each row of the result. Whether that is far more than both of them hold,
// as it is when a few long rows become many short ones.
bool needs_columns_first(const Tensor& x, const Dims& sizes) {
  const auto result = static_cast<double>(checked_numel(sizes)), source = static_cast<double>(x.numel());
  return x.device().is_cpu() && result * x.size(-1) > 16 * (source + result) * sizes.back();
}

// `job` has its axes, of which the last belong to `x`, and its direction.
Tensor resample(const Tensor& x, Resample job) {
  Dims sizes = x.sizes();
  for (int d = 2; d < x.dim(); ++d) {
    const ResampledAxis& axis = job.axes[d + 3 - x.dim()];
    sizes[d] = job.transposed ? axis.input : axis.output;
  }
  if (needs_columns_first(x, sizes)) {
    Resample columns = job;
    for (int d = 2; d < x.dim() - 1; ++d) columns.axes[d + 3 - x.dim()] = unchanged(x.size(d));
    job.axes[2] = unchanged(sizes.back());
    return resample(resample(x, columns), job);
  }
  const bool image = is_image(x);
  const Tensor out = empty_as(sizes, x.dtype(), x), in = image ? physical(x) : as_contiguous(x);
  job.inner = image ? x.size(1) : 1, job.outer = x.size(0) * (image ? 1 : x.size(1));
  job.in = in.data(), job.out = physical(out).data();
  if (out.numel()) launch("interpolate", out, job);
  job.transposed = !job.transposed;
  return record("interpolate", out, {x}, {}, [job](Backward& b) { b.give(0, resample(b.grad, job)); });
}

// Integers are picked by their resized positions.
Tensor pick_nearest(Tensor x, const Resample& job) {
  for (int d = 2; d < x.dim(); ++d) {
    const ResampledAxis& axis = job.axes[d + 3 - x.dim()];
    const Tensor positions = view(arange(0, axis.input, 1, DType::Float32, x.device()), {1, 1, -1});
    x = index_select(x, d, to(view(resample(positions, {{kNoAxis, kNoAxis, axis}}), {-1}), DType::Int64));
  }
  return x;
}

Tensor sample(const Tensor& x, const Tensor& grid, const Dims& image_sizes, const GridOptions& options,
              bool transposed);

// The gradient by `grid` of the sum of `samples` times the sampled `image`.
Tensor grid_gradient(const Tensor& image, const Tensor& samples, const Tensor& grid, const GridOptions& options) {
  Tensor parts[2];
  for (int axis = 0; axis < 2; ++axis) {
    GridOptions slope = options;
    slope.slopes[axis] = true;
    if (options.nearest || options.slopes[axis]) {
      parts[axis] = zeros(grid.sizes().slice(0, 3), grid);
    } else {
      const Tensor terms = sample(image, grid, image.sizes(), slope, false) * samples;
      // Unless they have a history, the terms are summed where they lie.
      parts[axis] = sum(requires_grad(terms) ? terms : physical(terms), Dims{1});
    }
  }
  return stack(parts, -1);
}

// `x` is the image, or if `transposed` the samples.
Tensor sample(const Tensor& x, const Tensor& grid, const Dims& image_sizes, const GridOptions& options,
              bool transposed) {
  const Dims sample_sizes{image_sizes[0], image_sizes[1], grid.size(1), grid.size(2)};
  const int64_t channels = image_sizes[1], points = grid.size(1) * grid.size(2), area = image_sizes[2] * image_sizes[3];
  const Dims& sizes = transposed ? image_sizes : sample_sizes;
  Tensor out;
  if (x.numel() == 0 || sizes.product() == 0) {
    out = zeros(sizes, x);
  } else {
    // An image is not worth transposing for few channels or few points.
    const bool planar = area > 1 && (channels == 1 || (!is_image(x) && (channels <= 4 || 8 * points < area)));
    const Tensor positions = as_contiguous(grid), in = planar ? as_contiguous(x) : as_channels_last(x);
    out = planar ? Tensor::empty(sizes, x.dtype(), x.device()) : empty_image(sizes, x.dtype(), positions);
    void *from = in.data(), *to = physical(out).data();
    launch("grid_sample", out,
           GridSample{options, sizes[0], channels, image_sizes[2], image_sizes[3], points, planar, transposed,
                      positions.data(), transposed ? to : from, transposed ? from : to});
  }
  return record("grid_sample", out, {x, grid}, {requires_grad(grid) ? x : Tensor(), grid}, [=](Backward& b) {
    const Tensor positions = b.saved(1);
    if (b.needs(0)) b.give(0, sample(b.grad, positions, image_sizes, options, !transposed));
    if (b.needs(1))
      b.give(1, grid_gradient(transposed ? b.grad : b.saved(0), transposed ? b.saved(0) : b.grad, positions, options));
  });
}

}  // namespace

Tensor interpolate(const Tensor& x, const Dims& sizes, std::span<const double> steps, Filter filter, bool corners) {
  Resample job{{kNoAxis, kNoAxis, kNoAxis}};
  for (int i = 0; i < sizes.size(); ++i) {
    const int64_t input = x.size(i + 2), output = sizes[i];
    const double step = corners ? (output > 1 ? static_cast<double>(input - 1) / static_cast<double>(output - 1) : 0)
                        : steps.empty() ? static_cast<double>(input) / static_cast<double>(output)
                                        : steps[i];
    const bool follows_step = filter <= Filter::NearestExact || filter == Filter::Cubic;
    const bool stays = input == output && (step == 1 || !follows_step);
    job.axes[i + 3 - sizes.size()] = {stays ? Filter::None : filter, corners, input, output, step};
  }
  return is_floating(x.dtype()) ? resample(x, job) : pick_nearest(x, job);
}

Tensor affine_grid(const Tensor& theta, const Dims& size, bool corners) {
  PYDL_CHECK(Value, size.size() == 4 && theta.sizes() == (Dims{size[0], 2, 3}), "affine_grid: size ", size,
             " must be (N, C, H, W), and theta (N, 2, 3)");
  check_real_operands("affine_grid", theta);
  const int64_t batch = size[0], height = size[2], width = size[3];
  checked_numel(size);
  const auto centres = [&](int64_t n) {
    const Tensor doubled = arange(1 - n, greater(n, 1), 2, theta.dtype(), theta.device());
    return view(doubled / static_cast<double>(greater(n - corners, 1)), {n, 1});
  };
  const std::vector<Tensor> terms = unbind(unsqueeze(theta, 1), -1);
  // With both coordinates of a whole row on one axis, the loops are long.
  const Tensor middle = reshape(map3(MapOp::AddMul, terms[2], centres(width), terms[0], 1), {batch, 1, 2 * width});
  const Tensor slope = reshape(expand(terms[1], {batch, width, 2}), middle.sizes());
  return reshape(map3(MapOp::AddMul, middle, centres(height), slope, 1), {batch, height, width, 2});
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options) {
  const char* op = "grid_sample";
  PYDL_CHECK(Value, x.dim() == 4 && grid.dim() == 4 && grid.size(0) == x.size(0) && grid.size(3) == 2, op,
             ": needs (N, C, H, W) and (N, H', W', 2), not ", x.sizes(), " and ", grid.sizes());
  check_real_operands(op, x, {grid});
  // Positions are whole numbers in floating point.
  PYDL_CHECK(Value, greater(x.size(2), x.size(3)) <= 1 << 24 && x.size(2) * x.size(3) <= INT32_MAX, op,
             ": an image of shape ", x.sizes(), " is too large");
  return sample(x, grid, x.sizes(), options, false);
}

}  // namespace pydl
