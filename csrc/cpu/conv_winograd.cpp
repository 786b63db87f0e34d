// Correlation by Winograd's method, for kernels of 2x2 to 5x5: 36 matrix products over tiles of the output, which for
// a 3x3 kernel do a quarter of the direct work. A task transforms its share, multiplies and transforms back, all within
// its cache. The other operand is transformed beforehand, once for all of a thread's tasks.
#include "cpu/winograd_tiles.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

// How many tiles share one pass over the filters, or over their gradient.
constexpr int64_t kTileBlock = 40, kSmallTileBlock = 24, kGradientTileBlock = 64;
constexpr int64_t kChannelBlock = 128;
// Where the filters are shared out: how many tiles there may be, and the channels that a task transforms at a time.
constexpr int64_t kFewTiles = 64, kPieceInputs = 32, kPieceOutputs = 64;

// Transformed filters are several times as large as the weights. With few tiles, writing them to memory and reading
// them back would take longer than the products.
bool shares_filters(const Correlation& job) {
  return Tiling(job).count <= kFewTiles && kPositions * job.inputs * job.outputs > 2 * cache_budget();
}

// The constants are what transforming one value of an image or of a filter costs.
double work(const Correlation& job) {
  const auto fits = [](const Window& w) {
    return w.kernel >= 2 && w.kernel < kPoints && w.stride == 1 && w.dilation == 1;
  };
  // float64 is for checking, so it keeps the more exact algorithm.
  if (!kSingle || job.groups > 1 || !fits(job.rows) || !fits(job.columns) || job.inputs < 8) return __builtin_inf();
  const double inputs = round_up(job.inputs, kLanes), outputs = round_up(job.outputs, kLanes);
  const double per_filter = shares_filters(job) ? 4 : 24;
  return kPositions *
         (Tiling(job).count * (job.inputs * outputs + 10 * (inputs + outputs)) + per_filter * job.inputs * outputs);
}

// Fetches the pixels of the tiles that follow `tiles`, which reach `extra` lines further.
void fetch_next(Lookahead& ahead, const Correlation& job, const Images& images, Span tiles, Span channels,
                int64_t extra) {
  const Tiling tiling(job);
  ahead.add(images, job.batch, {tiles.end(), tiles.count}, tiling.down * tiling.across, channels, extra);
}

void correlate_by_tiles(const Context& context, const Correlation& job, const Filters& filters,
                        const Destination& out) {
  const Tiling tiling(job);
  const Nanoseconds cost = cost_of_products(work(job));
  const int threads = threads_for(cost);
  const ColumnBlocks parts = best_cut(job.outputs, tiling.count, threads);
  const int64_t filter_stride = Matrices::stride_for(Packing{job.inputs, parts.widest()}.size());
  // Filters that stay in the cache need no fetching, and few tiles at a time leave them room.
  const bool resident = kPositions * filter_stride <= cache_budget() * 5 / 4;
  const Cuts blocks(tiling.count, tiling.across, resident ? kSmallTileBlock : kTileBlock, threads / parts.count);
  const int64_t inputs = round_up(job.inputs, kLanes), width = columns_at_once(job.inputs);
  const int64_t stride = Matrices::stride_for(blocks.largest() * greater(inputs, parts.widest()));

  const auto prepare = [&](int64_t part, Span own, real* to) {
    evaluate_filters(job, filters, own, parts[part], job.inputs,
                     {to + Packing{job.inputs, parts[part].count}.at(own.first, 0), filter_stride});
  };
  const auto correlate_block = [&](int64_t part, real* transformed, int64_t task, real* scratch) {
    const Span tiles = blocks[task], outputs = parts[part];
    const int64_t pitch = round_up(outputs.count, kLanes);
    const Matrices weights{transformed, filter_stride};
    // Each position's products take the place of the one before it, which is done with and still in the cache.
    const Matrices products{scratch, stride}, spread = products.from(stride);
    spread_tiles(job, tiles, {0, job.inputs}, spread);
    Lookahead ahead(kPositions * tiles.count * pitch * job.inputs);
    ahead.add(out.images, job.batch, tiles, tiling.down * tiling.across, outputs);
    fetch_next(ahead, job, job.image, tiles, {0, job.inputs}, tiling.taps / 2);
    for (int p = 0; p < kPositions; ++p)
      for (int64_t column = 0; column < pitch; column += width) {
        const int64_t columns = lesser(width, pitch - column);
        const Panels block = Packing{job.inputs, pitch}.over(weights[p]).from(0, column);
        Product product{tiles.count, columns, job.inputs, spread[p], {inputs}, 1, block, products[p] + column, {pitch}};
        // The blocks of filters follow one another.
        product.upcoming_size = resident ? 0 : Packing{job.inputs, columns}.size();
        product.upcoming = block.data + product.upcoming_size;
        ahead.multiply(product);
      }
    combine_tiles(job, products, tiles, outputs, out);
  };
  tasks_with_filters(context, {parts.count, kPositions * filter_stride, job.inputs}, prepare,
                     {blocks.count, cost, threads, (kPositions + 1) * stride}, correlate_block);
}

void correlate_by_filters(const Context& context, const Correlation& job, const Filters& filters,
                          const Destination& out) {
  const Span tiles{0, Tiling(job).count};
  const Nanoseconds cost = cost_of_products(work(job));
  const int threads = threads_for(cost);
  const int64_t pieces = ceil_div(job.inputs, kPieceInputs);
  const int64_t in_stride = Matrices::stride_for(tiles.count * kPieceInputs);
  const int64_t out_stride = Matrices::stride_for(tiles.count * kPieceOutputs);
  const int64_t filter_stride = Matrices::stride_for(kPieceInputs * kPieceOutputs);
  const Scratch shared(context, kPositions * pieces * in_stride * sizeof(real));
  const auto spread = [&](int64_t piece) {
    return Matrices{shared.as<real>() + piece * kPositions * in_stride, in_stride};
  };
  const auto inputs_of = [&](int64_t piece) {
    return Span{piece * kPieceInputs, lesser(kPieceInputs, job.inputs - piece * kPieceInputs)};
  };
  parallel_for(pieces, 5.0 * tiles.count * job.inputs, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) spread_tiles(job, tiles, inputs_of(piece), spread(piece));
  });

  const ColumnBlocks blocks(job.outputs, kPieceOutputs, threads);
  const Tasks tasks{blocks.count, cost, threads, kPositions * (filter_stride + out_stride)};
  tasks_with_scratch(context, tasks, [&](int64_t task, real* scratch, bool) {
    const Span outputs = blocks[task];
    const int64_t pitch = round_up(outputs.count, kLanes);
    const Matrices weights{scratch, filter_stride}, products{weights[kPositions], out_stride};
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

void weight_gradient(const Context& context, const Correlation& job, const Images& dy, const PartialSums& sums) {
  const Tiling tiling(job);
  const Blocks blocks(job);
  const Nanoseconds cost = cost_of_products(work(job));
  const Cuts rounds(tiling.count, tiling.across, kGradientTileBlock, sums.count);
  const int64_t in_stride = Matrices::stride_for(rounds.largest() * blocks.inputs);
  const int64_t out_stride = Matrices::stride_for(Packing{rounds.largest(), blocks.outputs}.size());
  const int64_t sum_stride = Matrices::stride_for(blocks.inputs * blocks.outputs);
  const Tasks tasks{sums.count * blocks.count, cost, sums.threads, kPositions * (in_stride + out_stride + sum_stride)};

  tasks_with_scratch(context, tasks, [&](int64_t task, real* scratch, bool) {
    const int64_t part = task / blocks.count;
    const int64_t input = task % blocks.count / blocks.across * blocks.inputs,
                  output = task % blocks.across * blocks.outputs;
    const Span inputs{input, lesser(blocks.inputs, job.inputs - input)},
        outputs{output, lesser(blocks.outputs, job.outputs - output)}, own = share_of(rounds.count, part, sums.count);
    const int64_t pitch = round_up(outputs.count, kLanes);
    const Matrices spread{scratch, in_stride}, values{spread[kPositions], out_stride},
        totals{values[kPositions], sum_stride};
    for (int64_t round = own.first; round < own.end(); ++round) {
      const Span tiles = rounds[round];
      spread_tiles(job, tiles, inputs, spread);
      evaluate_gradient(job, dy, tiles, outputs, values,
                        sums.with_bias && input == 0 ? sums.bias(part) + output : nullptr);
      Lookahead ahead(kPositions * inputs.count * pitch * tiles.count);
      fetch_next(ahead, job, dy, tiles, outputs, 0);
      fetch_next(ahead, job, job.image, tiles, inputs, tiling.taps / 2);
      for (int p = 0; p < kPositions; ++p) {
        Product product{inputs.count, pitch, tiles.count, spread[p], {1}, round_up(inputs.count, kLanes)};
        product.b = Packing{tiles.count, outputs.count}.over(values[p]);
        product.c = totals[p], product.c_rows = {pitch}, product.accumulate = round > own.first;
        ahead.multiply(product);
      }
    }
    combine_filters(job, totals, inputs, outputs, sums[part]);
  });
}

}  // namespace

constinit const Algorithm winograd{work, correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
