// 3x3 correlation by Winograd's F(4x4, 3x3): 36 matrix products over 4x4 tiles of the output do a quarter of the
// direct work. A task transforms a block of tiles, multiplies and transforms back, all within its cache.
#include "cpu/correlation.h"
#include "cpu/winograd_transforms.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using namespace transforms;

constexpr int kPositions = kPoints * kPoints;
// How many tiles share one pass over the filters, or over their gradient.
constexpr int64_t kTileBlock = 48, kGradientTileBlock = 64;
constexpr int64_t kChannelBlock = 128;

// The size of one position's matrix: an odd number of cache lines, or all 36 would fall into the same few sets.
PYDL_INLINE int64_t skewed(int64_t size) { return (ceil_div(size, kLine) | 1) * kLine; }

struct Corner {
  int64_t n, row, column;
};

struct Tiling {
  explicit Tiling(const Correlation& job)
      : down(ceil_div(job.rows.output, kOutputs)),
        across(ceil_div(job.columns.output, kOutputs)),
        count(job.batch * down * across) {}

  Corner corner(int64_t tile) const {
    return {tile / (down * across), tile / across % down * kOutputs, tile % across * kOutputs};
  }

  int64_t down, across, count;
};

// Some channels of a channels-last image, seen with the given padding.
struct Source {
  const real* data;
  int64_t height, width, pixel_stride, channels, row_padding, column_padding;
};

// The values at one position of the transformed square are `position_stride` apart.
template <class Transform, bool kWhole>
__attribute__((noinline)) void transform_in(const Source& image, const Corner& corner, int64_t channel, real* to,
                                            int64_t position_stride) {
  const int64_t top = corner.row - image.row_padding, left = corner.column - image.column_padding;
  const int64_t step = image.pixel_stride, pitch = image.width * step, height = image.height, width = image.width;
  const int64_t lanes = kWhole ? kLanes : lesser(kLanes, image.channels - channel);
  const real* from = image.data + (corner.n * height + top) * pitch + left * step + channel;
  transform_square<Transform>(
      [=](int i, int j) PYDL_LAMBDA {
        const bool inside = static_cast<uint64_t>(top + i) < static_cast<uint64_t>(height) &&
                            static_cast<uint64_t>(left + j) < static_cast<uint64_t>(width);
        return kWhole || inside ? Vec::load(from + i * pitch + j * step, lanes) : Vec(0);
      },
      [=](int i, int j, Vec v) PYDL_LAMBDA { v.store(to + (i * kPoints + j) * position_stride); });
}

// Transforms `count` tiles into 36 matrices with a row for each tile, laid out by `packing` or else row-major.
template <class Transform>
void transform_tiles(const Source& image, const Tiling& tiling, int64_t first, int64_t count, const Packing* packing,
                     real* to, int64_t position_stride) {
  for (int64_t tile = 0; tile < count; ++tile) {
    const Corner corner = tiling.corner(first + tile);
    const int64_t top = corner.row - image.row_padding, left = corner.column - image.column_padding;
    const bool inside =
        top >= 0 && left >= 0 && top + Transform::kFrom <= image.height && left + Transform::kFrom <= image.width;
    for (int64_t channel = 0; channel < image.channels; channel += kLanes) {
      real* out = to + (packing ? packing->at(tile, channel) : tile * round_up(image.channels, kLanes) + channel);
      (inside && channel + kLanes <= image.channels
           ? transform_in<Transform, true>
           : transform_in<Transform, false>)(image, corner, channel, out, position_stride);
    }
  }
}

template <bool kWhole>
__attribute__((noinline)) void transform_out(const real* from, int64_t position_stride, const Destination& out,
                                             int64_t offset, int64_t channel, int64_t rows, int64_t columns,
                                             int64_t count) {
  const int64_t lanes = kWhole ? kLanes : count, pitch = out.row_stride, step = out.column_stride;
  const Vec bias = out.bias ? Vec::load(out.bias + channel, lanes) : Vec(0);
  real* to = out.data + offset + channel;
  transform_square<Combine<kOutputs>>([=](int i, int j)
                                          PYDL_LAMBDA { return Vec::load(from + (i * kPoints + j) * position_stride); },
                                      [=](int i, int j, Vec v) PYDL_LAMBDA {
                                        if (kWhole || (i < rows && j < columns))
                                          (v + bias).store(to + i * pitch + j * step, lanes);
                                      });
}

Source input_of(const Correlation& job, int64_t channel, int64_t channels) {
  return {job.image + channel, job.rows.input,     job.columns.input, job.inputs, channels,
          job.rows.padding,    job.columns.padding};
}

void transform_filters(const Correlation& job, const Filters& filters, const Packing& packing, real* to) {
  const int64_t vectors = ceil_div(job.outputs, kLanes), position_stride = skewed(packing.size());
  const int64_t panels = ceil_div(vectors, kTileVectors);
  parallel_for(panels * job.inputs, 80.0 * vectors * job.inputs, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t input = i % job.inputs, first = i / job.inputs * kTileColumns;
      for (int64_t output = first; output < lesser(first + kTileColumns, job.outputs); output += kLanes) {
        Vec taps[kTaps][kTaps];
        filters.for_taps(job, 0, input, output, lesser(kLanes, job.outputs - output),
                         [&](int64_t r, int64_t c, Vec w) PYDL_LAMBDA { taps[r][c] = w; });
        real* out = to + packing.at(input, output);
        transform_square<Evaluate<kTaps>>([&](int r, int c) PYDL_LAMBDA { return taps[r][c]; },
                                          [=](int r, int c, Vec v)
                                              PYDL_LAMBDA { v.store(out + (r * kPoints + c) * position_stride); });
      }
    }
  });
}

// In multiply-adds. The constants are what transforming one value of an image or of a filter costs.
double work_of(const Correlation& job) {
  const double inputs = round_up(job.inputs, kLanes), outputs = round_up(job.outputs, kLanes);
  return kPositions *
         (Tiling(job).count * (job.inputs * outputs + 10 * (inputs + outputs)) + 24 * job.inputs * outputs);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const Tiling tiling(job);
  const Nanoseconds cost = cost_of_products(work_of(job));
  const int threads = threads_for(cost);
  const Packing packing{job.inputs, job.outputs};
  const int64_t filter_stride = skewed(packing.size()), inputs = round_up(job.inputs, kLanes);
  const int64_t outputs = round_up(job.outputs, kLanes);

  const int64_t tasks =
      lesser(round_up(ceil_div(tiling.count, kTileBlock), threads), ceil_div(tiling.count, kTileRows));
  const int64_t most = ceil_div(tiling.count, tasks);
  const int64_t in_stride = skewed(most * inputs), out_stride = skewed(most * outputs);
  const Scratch scratch(context, kPositions * (filter_stride + threads * (in_stride + out_stride)) * sizeof(real));
  real* weights = scratch.as<real>();
  transform_filters(job, filters, packing, weights);

  parallel_tasks(tasks, cost, threads, [&](int64_t task, int worker) {
    const int64_t first = tiling.count * task / tasks, count = tiling.count * (task + 1) / tasks - first;
    real* spread = weights + kPositions * (filter_stride + worker * (in_stride + out_stride));
    real* products = spread + kPositions * in_stride;
    transform_tiles<Spread>(input_of(job, 0, job.inputs), tiling, first, count, nullptr, spread, in_stride);
    const int64_t width = greater(cache_budget() / 2 / job.inputs / kTileColumns, 1) * kTileColumns;
    for (int p = 0; p < kPositions; ++p)
      for (int64_t column = 0; column < outputs; column += width) {
        const int64_t columns = lesser(width, outputs - column);
        const Panels block = packing.over(weights + p * filter_stride).from(0, column);
        Product product{count,    columns, job.inputs, spread + p * in_stride,
                        {inputs}, 1,       block,      products + p * out_stride + column,
                        {outputs}};
        product.upcoming_size = Packing{job.inputs, columns}.size();  // the blocks follow one another
        product.upcoming = block.data + product.upcoming_size;
        multiply(product);
      }
    for (int64_t tile = 0; tile < count; ++tile) {
      const Corner corner = tiling.corner(first + tile);
      const int64_t rows = job.rows.output - corner.row, columns = job.columns.output - corner.column;
      for (int64_t channel = 0; channel < job.outputs; channel += kLanes) {
        const int64_t lanes = lesser(kLanes, job.outputs - channel);
        (rows >= kOutputs && columns >= kOutputs && lanes == kLanes
             ? transform_out<true>
             : transform_out<false>)(products + tile * outputs + channel, out_stride, out,
                                     out.at(corner.n, corner.row, corner.column), channel, rows, columns, lanes);
      }
    }
  });
}

// The weight gradient is cut into blocks of input by output channels. Each transforms the tiles for itself, which
// costs little beside its products.
struct Blocks {
  explicit Blocks(const Correlation& job)
      : inputs(width(job.inputs)),
        outputs(width(job.outputs)),
        across(ceil_div(job.outputs, outputs)),
        count(ceil_div(job.inputs, inputs) * across) {}

  static int64_t width(int64_t channels) {
    return round_up(ceil_div(channels, ceil_div(channels, kChannelBlock)), kLanes);
  }

  int64_t inputs, outputs, across, count;
};

int64_t partial_sums(const Correlation& job, int threads) {
  const int64_t blocks = Blocks(job).count;
  return blocks % threads == 0 || blocks >= 6 * threads ? 1 : lesser(threads, Tiling(job).count);
}

void weight_gradient(const Context& context, const Correlation& job, const real* dy, const PartialSums& sums) {
  const Tiling tiling(job);
  const Blocks blocks(job);
  const Nanoseconds cost = cost_of_products(work_of(job));
  const int threads = threads_for(cost);
  const int64_t share = ceil_div(tiling.count, sums.count);
  const int64_t depth = ceil_div(share, ceil_div(share, kGradientTileBlock));
  const int64_t in_stride = skewed(depth * blocks.inputs), out_stride = skewed(Packing{depth, blocks.outputs}.size());
  const int64_t sum_stride = skewed(blocks.inputs * blocks.outputs);
  const int64_t per_worker = kPositions * (in_stride + out_stride + sum_stride);
  const Scratch scratch(context, threads * per_worker * sizeof(real));

  parallel_tasks(sums.count * blocks.count, cost, threads, [&](int64_t task, int worker) {
    const int64_t part = task / blocks.count;
    const int64_t input = task % blocks.count / blocks.across * blocks.inputs,
                  output = task % blocks.across * blocks.outputs;
    const int64_t inputs = lesser(blocks.inputs, job.inputs - input),
                  outputs = lesser(blocks.outputs, job.outputs - output);
    const Source gradient{dy + output, job.rows.output, job.columns.output, job.outputs, outputs, 0, 0};
    real *spread = scratch.as<real>() + worker * per_worker, *values = spread + kPositions * in_stride;
    real* totals = values + kPositions * out_stride;
    const int64_t begin = tiling.count * part / sums.count, end = tiling.count * (part + 1) / sums.count;
    for (int64_t first = begin; first < end; first += depth) {
      const Packing packing{lesser(depth, end - first), outputs};
      transform_tiles<Spread>(input_of(job, input, inputs), tiling, first, packing.depth, nullptr, spread, in_stride);
      transform_tiles<Evaluate<kOutputs>>(gradient, tiling, first, packing.depth, &packing, values, out_stride);
      for (int p = 0; p < kPositions; ++p)
        multiply({inputs,
                  round_up(outputs, kLanes),
                  packing.depth,
                  spread + p * in_stride,
                  {1},
                  round_up(inputs, kLanes),
                  packing.over(values + p * out_stride),
                  totals + p * sum_stride,
                  {blocks.outputs},
                  nullptr,
                  first > begin});
    }
    const int64_t tap_stride = job.inputs * job.outputs;
    for (int64_t i = 0; i < inputs; ++i)
      for (int64_t o = 0; o < outputs; o += kLanes) {
        const real* from = totals + i * blocks.outputs + o;
        real* to = sums[part] + (input + i) * job.outputs + output + o;
        const int64_t lanes = lesser(kLanes, outputs - o);
        transform_square<Combine<kTaps>>(
            [=](int r, int c) PYDL_LAMBDA { return Vec::load(from + (r * kPoints + c) * sum_stride); },
            [=](int r, int c, Vec v) PYDL_LAMBDA { v.store(to + (r * kTaps + c) * tap_stride, lanes); });
      }
  });
}

}  // namespace

double winograd_work(const Correlation& job) {
  const auto fits = [](const Window& w) { return w.kernel == kTaps && w.stride == 1 && w.dilation == 1; };
  // float64 is for checking, so it keeps the more exact algorithm.
  const bool applies = kSingle && job.groups == 1 && fits(job.rows) && fits(job.columns) && job.inputs >= 8;
  return applies ? work_of(job) : __builtin_inf();
}

constinit const Algorithm winograd{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
