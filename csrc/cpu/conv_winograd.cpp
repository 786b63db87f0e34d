// Correlation by Winograd's method, for kernels of 2x2 to 5x5: 36 matrix products over tiles of the output, which for
// a 3x3 kernel do a quarter of the direct work. A task transforms its share, multiplies and transforms back, all within
// its cache. The other operand is transformed beforehand, once for all tasks.
#include "cpu/winograd_tiles.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// How many tiles share one pass over the filters, or over their gradient.
constexpr int64_t kTileBlock = 48, kGradientTileBlock = 64;
constexpr int64_t kChannelBlock = 128;
// Where the filters are shared out: how many tiles there may be, and the channels that a task transforms at a time.
constexpr int64_t kFewTiles = 64, kPieceInputs = 32, kPieceOutputs = 64;

// Transformed filters are several times as large as the weights. With few tiles, writing them to memory and reading
// them back would take longer than the products.
bool shares_filters(const Correlation& job) {
  return Tiling(job).count <= kFewTiles && kPositions * job.inputs * job.outputs > 2 * cache_budget();
}

// In multiply-adds. The constants are what transforming one value of an image or of a filter costs.
double work_of(const Correlation& job) {
  const double inputs = round_up(job.inputs, kLanes), outputs = round_up(job.outputs, kLanes);
  const double per_filter = shares_filters(job) ? 4 : 24;
  return kPositions *
         (Tiling(job).count * (job.inputs * outputs + 10 * (inputs + outputs)) + per_filter * job.inputs * outputs);
}

// About where the pixels under a tile start.
const real* row_of(const Correlation& job, int64_t tile) {
  const Tiling tiling(job);
  const Tiling::Corner corner = tiling.corner(lesser(tile, tiling.count - 1));
  return job.pixel(corner.n, corner.row, 0);
}

void correlate_by_tiles(const Context& context, const Correlation& job, const Filters& filters,
                        const Destination& out) {
  const int64_t count = Tiling(job).count;
  const Nanoseconds cost = cost_of_products(work_of(job));
  const int threads = threads_for(cost);
  const Packing packing{job.inputs, job.outputs};
  const int64_t inputs = round_up(job.inputs, kLanes), outputs = round_up(job.outputs, kLanes);

  const int64_t tasks = lesser(round_up(ceil_div(count, kTileBlock), threads), ceil_div(count, kTileRows));
  const int64_t filter_stride = Matrices::stride_for(packing.size());
  const int64_t stride = Matrices::stride_for(ceil_div(count, tasks) * greater(inputs, outputs));
  const Scratch scratch(context, (kPositions * filter_stride + threads * (kPositions + 1) * stride) * sizeof(real));
  // Filters that stay in the cache need no fetching, which leaves the products free to fetch the next task's pixels.
  const bool resident = kPositions * filter_stride <= cache_budget() * 5 / 4;
  const Matrices weights{scratch.as<real>(), filter_stride};
  parallel_for(job.inputs, 80.0 * outputs / kLanes * job.inputs, [&](int64_t begin, int64_t end) {
    evaluate_filters(job, filters, {begin, end - begin}, {0, job.outputs}, job.inputs,
                     {weights.data + packing.at(begin, 0), filter_stride});
  });

  parallel_tasks(tasks, cost, threads, [&](int64_t task, int worker) {
    const Span tiles = share_of(count, task, tasks);
    // Each position's products take the place of the one before it, which is done with and still in the cache.
    const Matrices products{weights.end() + worker * (kPositions + 1) * stride, stride}, spread{products[1], stride};
    const real *next = row_of(job, tiles.first + tiles.count), *after = row_of(job, tiles.first + 2 * tiles.count);
    spread_tiles(job, tiles, {0, job.inputs}, spread);
    const int64_t width = greater(cache_budget() / 2 / job.inputs / kTileColumns, 1) * kTileColumns;
    for (int p = 0; p < kPositions; ++p)
      for (int64_t column = 0; column < outputs; column += width) {
        const int64_t columns = lesser(width, outputs - column);
        const Panels block = packing.over(weights[p]).from(0, column);
        Product product{tiles.count, columns, job.inputs,           spread[p], {inputs},
                        1,           block,   products[p] + column, {outputs}};
        // The blocks of filters follow one another.
        product.upcoming_size = resident ? (after - next) / kPositions : Packing{job.inputs, columns}.size();
        product.upcoming = resident ? next + p * product.upcoming_size : block.data + product.upcoming_size;
        multiply(product);
      }
    combine_tiles(job, products, tiles, {0, job.outputs}, out);
  });
}

void correlate_by_filters(const Context& context, const Correlation& job, const Filters& filters,
                          const Destination& out) {
  const Span tiles{0, Tiling(job).count};
  const Nanoseconds cost = cost_of_products(work_of(job));
  const int threads = threads_for(cost);
  const int64_t pieces = ceil_div(job.inputs, kPieceInputs);
  const int64_t in_stride = Matrices::stride_for(tiles.count * kPieceInputs);
  const int64_t out_stride = Matrices::stride_for(tiles.count * kPieceOutputs);
  const int64_t filter_stride = Matrices::stride_for(kPieceInputs * kPieceOutputs);
  const Scratch scratch(context,
                        kPositions * (pieces * in_stride + threads * (filter_stride + out_stride)) * sizeof(real));
  const auto spread = [&](int64_t piece) {
    return Matrices{scratch.as<real>() + piece * kPositions * in_stride, in_stride};
  };
  const auto inputs_of = [&](int64_t piece) {
    return Span{piece * kPieceInputs, lesser(kPieceInputs, job.inputs - piece * kPieceInputs)};
  };
  parallel_for(pieces, 5.0 * tiles.count * job.inputs, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) spread_tiles(job, tiles, inputs_of(piece), spread(piece));
  });

  const ColumnBlocks blocks(job.outputs, kPieceOutputs, threads);
  parallel_tasks(blocks.count, cost, threads, [&](int64_t task, int worker) {
    const Span outputs = blocks[task];
    const int64_t pitch = round_up(outputs.count, kLanes);
    const Matrices weights{spread(pieces).data + kPositions * worker * (filter_stride + out_stride), filter_stride};
    const Matrices products{weights.end(), out_stride};
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Span inputs = inputs_of(piece);
      evaluate_filters(job, filters, inputs, outputs, inputs.count, weights);
      for (int p = 0; p < kPositions; ++p) {
        Product product{tiles.count, pitch, inputs.count, spread(piece)[p], {round_up(inputs.count, kLanes)}, 1};
        product.b = Packing{inputs.count, outputs.count}.over(weights[p]);
        product.c = products[p], product.c_rows = {pitch}, product.accumulate = piece > 0;
        product.upcoming = product.a + in_stride, product.upcoming_size = in_stride;
        multiply(product);
      }
    }
    combine_tiles(job, products, tiles, outputs, out);
  });
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  (shares_filters(job) ? correlate_by_filters : correlate_by_tiles)(context, job, filters, out);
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
  const int64_t count = Tiling(job).count;
  const Blocks blocks(job);
  const Nanoseconds cost = cost_of_products(work_of(job));
  const int threads = threads_for(cost);
  const int64_t share = ceil_div(count, sums.count), depth = ceil_div(share, ceil_div(share, kGradientTileBlock));
  const int64_t in_stride = Matrices::stride_for(depth * blocks.inputs);
  const int64_t out_stride = Matrices::stride_for(Packing{depth, blocks.outputs}.size());
  const int64_t sum_stride = Matrices::stride_for(blocks.inputs * blocks.outputs);
  const int64_t per_worker = kPositions * (in_stride + out_stride + sum_stride);
  const Scratch scratch(context, threads * per_worker * sizeof(real));

  parallel_tasks(sums.count * blocks.count, cost, threads, [&](int64_t task, int worker) {
    const int64_t part = task / blocks.count;
    const int64_t input = task % blocks.count / blocks.across * blocks.inputs,
                  output = task % blocks.across * blocks.outputs;
    const Span inputs{input, lesser(blocks.inputs, job.inputs - input)},
        outputs{output, lesser(blocks.outputs, job.outputs - output)}, own = share_of(count, part, sums.count);
    const int64_t pitch = round_up(outputs.count, kLanes);
    const Matrices spread{scratch.as<real>() + worker * per_worker, in_stride}, values{spread.end(), out_stride},
        totals{values.end(), sum_stride};
    for (int64_t done = 0; done < own.count; done += depth) {
      const Span tiles{own.first + done, lesser(depth, own.count - done)};
      spread_tiles(job, tiles, inputs, spread);
      evaluate_gradient(job, dy, tiles, outputs, values);
      for (int p = 0; p < kPositions; ++p) {
        Product product{inputs.count, pitch, tiles.count, spread[p], {1}, round_up(inputs.count, kLanes)};
        product.b = Packing{tiles.count, outputs.count}.over(values[p]);
        product.c = totals[p], product.c_rows = {pitch}, product.accumulate = done > 0;
        multiply(product);
      }
    }
    combine_filters(job, totals, inputs, outputs, sums[part]);
  });
}

}  // namespace

double winograd_work(const Correlation& job) {
  const auto fits = [](const Window& w) {
    return w.kernel >= kFewestTaps && w.kernel <= kMostTaps && w.stride == 1 && w.dilation == 1;
  };
  // float64 is for checking, so it keeps the more exact algorithm.
  const bool applies = kSingle && job.groups == 1 && fits(job.rows) && fits(job.columns) && job.inputs >= 8;
  return applies ? work_of(job) : __builtin_inf();
}

constinit const Algorithm winograd{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
