// Correlation by Winograd's method along the columns only, for 2 to 7 taps: the lines of a strip of the image are
// transformed into eight, each of which is correlated directly with one line of transformed filters. The transforms
// treat a line as one long vector, so they stay cheap with few channels, and the rows may have any stride.
#include "cpu/correlation.h"
#include "cpu/winograd_transforms.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

using namespace transforms;

constexpr int kPoints = 8;
constexpr int64_t kFewestPixels = 48, kMostPixels = 192;  // of one product

// Transforms the first `length` values of some lines, and writes the first `count` results plus `offsets`, if any.
template <class Transform>
void transform_lines(Matrices from, Matrices to, int64_t length, int64_t count = Transform::kTo,
                     const real* offsets = nullptr) {
  for_vectors(length, [=](int64_t at, int64_t lanes) PYDL_LAMBDA {
    Vec in[Transform::kFrom], out[Transform::kTo];
#pragma GCC unroll 8
    for (int i = 0; i < Transform::kFrom; ++i) in[i] = Vec::load(from[i] + at, lanes);
    Transform::apply(in, out);
    const Vec offset = offsets ? Vec::load(offsets + at, lanes) : Vec(0);
#pragma GCC unroll 8
    for (int i = 0; i < Transform::kTo; ++i)
      if (i < count) (Transform::kTo < kPoints ? out[i] + offset : out[i]).store(to[i] + at, lanes);
  });
}

// An image of one column can have a longer kernel, in `count` chunks whose transformed lines lie side by side.
struct Chunks {
  explicit Chunks(const Correlation& job) : taps(job.rows.kernel), count(1) {
    if (taps < kPoints || job.columns.kernel * job.columns.output > 1) return;
    // The products for each output: chunks of four taps give five outputs at a time, and those of five give four.
    taps = ceil_div(job.rows.kernel, 4) / 5.0 < ceil_div(job.rows.kernel, 5) / 4.0 ? 4 : 5;
    count = ceil_div(job.rows.kernel, taps);
  }

  int64_t taps, count;
};

// A strip gives `side` lines of the output. A task takes several, which may run on from one image into the next, and
// one block of the output channels.
struct Strips {
  Strips(const Correlation& job, int threads)
      : chunks(job),
        side(kPoints + 1 - chunks.taps),
        per_image(ceil_div(job.rows.output, side)),
        count(job.batch * per_image),
        blocks(best_cut(job.outputs, count * job.columns.output, threads)),
        width(reach(job.columns, job.columns.output)),
        in_line(chunks.count * width * job.inputs),
        depth(chunks.count * job.columns.kernel * job.inputs) {
    const int64_t out_line = job.columns.output * lesser(blocks.widest(), job.outputs);
    const int64_t fitting = cache_budget() / 2 / (kPoints * (in_line + out_line));
    const int64_t wanted = lesser(ceil_div(kMostPixels, job.columns.output),
                                  greater(fitting, ceil_div(kFewestPixels, job.columns.output)));
    cuts = {count, per_image, wanted, threads / blocks.count};
    most = cuts.largest();
    in_stride = Matrices::stride_for(most * in_line);
    out_stride = Matrices::stride_for(most * out_line + kLanes);
    const int64_t height = lesser(most, per_image) * side + chunks.count * chunks.taps;
    stage_size = round_up(height * greater(width * job.inputs, out_line) + kLanes, kLine);
    with_sizes<kPoints>(chunks.taps, [&]<int kTaps, int kSide>() {
      evaluate_filters = transform_lines<Evaluate<kPoints, kTaps, true>>;
      evaluate_gradient = transform_lines<Evaluate<kPoints, kSide, false>>;
      combine_outputs = transform_lines<Combine<kPoints, kSide, false>>;
      combine_filters = transform_lines<Combine<kPoints, kTaps, true>>;
    });
  }

  // Scratch memory holds a stage, and the strips' transformed inputs and outputs.
  int64_t scratch_size() const { return stage_size + kPoints * (in_stride + out_stride); }
  Matrices inputs(real* scratch) const { return {scratch + stage_size, in_stride}; }
  Matrices outputs(real* scratch) const { return {inputs(scratch)[kPoints], out_stride}; }

  void spread(const Correlation& job, Span strips, real* scratch) const {
    const int64_t line = width * job.inputs;
    for_each_image(strips, per_image, [&](int64_t n, Span own, int64_t done) {
      const Span rows{own.first * side - job.rows.padding, own.count * side + chunks.count * chunks.taps - 1};
      job.image.read({n, rows, {-job.columns.padding, width}}, {0, job.inputs}, {scratch, job.inputs, line});
      for (int64_t i = 0; i < own.count; ++i)
        for (int64_t chunk = 0; chunk < chunks.count; ++chunk)
          transform_lines<Spread<kPoints>>({scratch + (i * side + chunk * chunks.taps) * line, line},
                                           inputs(scratch).from((done + i) * in_line + chunk * line), line);
    });
  }

  // Also adds the pixels to `sums` [channels.count], unless that is null.
  void evaluate(const Images& dy, Span strips, Span channels, real* scratch, real* sums) const {
    const int64_t line = dy.width * channels.count;
    for_each_image(strips, per_image, [&](int64_t n, Span own, int64_t done) {
      dy.read({n, {own.first * side, own.count * side}, {0, dy.width}}, channels, {scratch, channels.count, line});
      if (sums) add_pixels(scratch, own.count * side * dy.width, channels.count, channels.count, sums);
      for (int64_t i = 0; i < own.count; ++i)
        evaluate_gradient({scratch + i * side * line, line}, outputs(scratch).from((done + i) * line), line, kPoints,
                          nullptr);
    });
  }

  // `bias` is null, or a whole line.
  void combine(const Correlation& job, Span strips, Span channels, real* scratch, const real* bias,
               const Destination& out) const {
    const Images& images = out.images;
    const bool in_place = !images.planar() && blocks.count == 1 && images.column_stride == images.channels;
    const int64_t line = job.columns.output * channels.count, length = in_place ? images.width * images.channels : line;
    for_each_image(strips, per_image, [&](int64_t n, Span own, int64_t done) {
      const Span rows{own.first * side, lesser(own.count * side, images.height - own.first * side)};
      const Matrices to = in_place ? Matrices{images.at(n, rows.first, 0), images.row_stride} : Matrices{scratch, line};
      for (int64_t i = 0; i < own.count; ++i)
        combine_outputs(outputs(scratch).from((done + i) * line), {to[i * side], to.stride}, length,
                        rows.count - i * side, bias);
      if (!in_place) out.write(job, {n * images.height + rows.first, rows.count}, channels, scratch);
    });
  }

  void fetch_next(const Correlation& job, Span strips, Lookahead& ahead) const {
    ahead.add(job.image, job.batch, {strips.end(), strips.count}, per_image, {0, job.inputs}, job.rows.kernel / 2);
  }

  Chunks chunks;
  int64_t side, per_image, count;
  ColumnBlocks blocks;
  int64_t width, in_line;  // the pixels of a padded line, and the values of a transformed one
  int64_t depth;           // of the products
  Cuts cuts;
  int64_t most, in_stride, out_stride, stage_size;
  decltype(&transform_lines<Spread<kPoints>>) evaluate_filters, evaluate_gradient, combine_outputs, combine_filters;
};

// The constants are what a value costs besides the products, in multiply-adds.
double work(const Correlation& job) {
  const Window& w = job.rows;
  const Chunks chunks(job);
  // float64 is for checking, and pictures and masks are often filtered with whole numbers, so those stay exact.
  if (!kSingle || job.image.channels < 4 || job.groups > 1 || chunks.taps < 2 || chunks.taps >= kPoints ||
      w.stride > 1 || w.dilation > 1 || job.columns.kernel == 0 || job.columns.dilation > 1)
    return __builtin_inf();
  const double depth = chunks.count * job.columns.kernel * job.inputs, outputs = round_up(job.outputs, kLanes);
  const double line = job.columns.output * ((depth + 8) * outputs + 4 * job.outputs) +
                      6 * chunks.count * (reach(job.columns, job.columns.output) * job.inputs + 3 * kLanes);
  return kPoints * (job.batch * ceil_div(w.output, kPoints + 1 - chunks.taps) * line + 12 * depth * outputs + 4000);
}

// Packs the filters of one panel of `outputs`, and transforms them into eight matrices that follow one another. `to`
// has room for both.
void prepare_panel(const Correlation& job, const Strips& strips, const Filters& filters, Span outputs, real* to) {
  const auto [taps, chunks] = strips.chunks;
  const int64_t size = Packing{strips.depth, outputs.count}.size(), line = size / chunks;
  const Matrices packed{chunks > 1 ? to + kPoints * size : to, line};
  filters.pack(job, 0, {0, job.inputs}, outputs, job.inputs, packed.data);
  fill_zeros(packed[job.rows.kernel], (chunks * taps - job.rows.kernel) * line);
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    strips.evaluate_filters({packed[chunk * taps], line}, {to + chunk * line, size}, line, kPoints, nullptr);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const Nanoseconds cost = cost_of_products(work(job));
  const int threads = threads_for(cost);
  const Strips strips(job, threads);
  const int64_t width = job.columns.output, depth = strips.depth, widest = strips.blocks.widest();
  const Scratch offsets(context, strips.most * width * sizeof(int64_t));
  for (int64_t strip = 0; strip < strips.most; ++strip)
    for (int64_t i = 0; i < width; ++i)
      offsets.as<int64_t>()[strip * width + i] = strip * strips.in_line + i * job.columns.stride * job.inputs;

  // The panels are followed by a line of the bias.
  const int64_t lines = kPoints + (strips.chunks.count > 1 ? strips.chunks.taps : 0);
  const int64_t panels = ceil_div(widest, kTileColumns), panel_size = lines * depth * lesser(widest, kTileColumns);
  const auto prepare = [&](int64_t block, Span own, real* to) {
    const Span all = strips.blocks[block];
    for (int64_t i = own.first; i < own.end() && i * kTileColumns < all.count; ++i) {
      const Span outputs{all.first + i * kTileColumns, lesser(kTileColumns, all.count - i * kTileColumns)};
      prepare_panel(job, strips, filters, outputs, to + i * panel_size);
    }
    for (int64_t i = 0; out.bias && own.first == 0 && i < width; ++i)
      copy_run(to + panels * panel_size + i * all.count, out.bias + all.first, all.count);
  };
  const auto correlate_strips = [&](int64_t block, const real* weights, int64_t task, real* scratch) {
    const Span own = strips.cuts[task], outputs = strips.blocks[block];
    strips.spread(job, own, scratch);
    Lookahead ahead(kPoints * own.count * width * outputs.count * depth);
    ahead.add(out.images, job.batch, own, strips.per_image, out.stored(outputs));
    strips.fetch_next(job, own, ahead);
    for (int p = 0; p < kPoints; ++p)
      for (int64_t column = 0; column < outputs.count; column += kTileColumns) {
        const Packing line{depth, lesser(kTileColumns, outputs.count - column)};
        Product product{
            own.count * width, line.columns, depth, strips.inputs(scratch)[p], {0, offsets.as<int64_t>()}, 1};
        product.b = line.over(weights + column / kTileColumns * panel_size + p * line.size());
        product.c = strips.outputs(scratch)[p] + column, product.c_rows = {outputs.count};
        ahead.multiply(product);
      }
    strips.combine(job, own, outputs, scratch, out.bias ? weights + panels * panel_size : nullptr, out);
  };
  tasks_with_filters(context, {strips.blocks.count, panels * panel_size + width * widest, panels}, prepare,
                     {strips.cuts.count, cost, threads, strips.scratch_size()}, correlate_strips);
}

int64_t partial_sums(const Correlation& job, int threads) {
  const Strips strips(job, threads);
  return lesser(threads / strips.blocks.count, strips.count);
}

void weight_gradient(const Context& context, const Correlation& job, const Images& dy, const PartialSums& sums) {
  const Strips strips(job, sums.threads);
  const int64_t width = job.columns.output, rows = strips.depth;
  const int64_t sum_stride = Matrices::stride_for(rows * strips.blocks.widest());
  const int64_t at_once = columns_at_once(strips.most * width);
  const Tasks parts{sums.count * strips.blocks.count, cost_of_products(work(job)), sums.threads,
                    strips.scratch_size() + kPoints * sum_stride};

  tasks_with_scratch(context, parts, [&](int64_t index, real* scratch, bool) {
    const int64_t part = index % sums.count;
    const Span tasks = share_of(strips.cuts.count, part, sums.count), outputs = strips.blocks[index / sums.count];
    const Matrices totals{scratch + strips.scratch_size(), sum_stride};
    for (int64_t task = tasks.first; task < tasks.end(); ++task) {
      const Span own = strips.cuts[task];
      strips.spread(job, own, scratch);
      strips.evaluate(dy, own, outputs, scratch, sums.with_bias ? sums.bias(part) + outputs.first : nullptr);
      Lookahead ahead(kPoints * rows * own.count * width * outputs.count);
      ahead.add(dy, job.batch, {own.end(), own.count}, strips.per_image, outputs);
      strips.fetch_next(job, own, ahead);
      // Each strip is one run of the inner axis, unless it has only one pixel.
      Product product{rows, 0, width, nullptr, {1}, job.columns.stride * job.inputs};
      product.c_rows = {outputs.count}, product.accumulate = task > tasks.first;
      if (width == 1)
        product.depth = own.count, product.step = strips.in_line;
      else
        product.runs = own.count, product.run_offsets = {strips.in_line};
      for (int p = 0; p < kPoints; ++p)
        for (int64_t column = 0; column < outputs.count; column += at_once) {
          product.columns = lesser(at_once, outputs.count - column), product.a = strips.inputs(scratch)[p];
          product.b = {strips.outputs(scratch)[p] + column, outputs.count, kTileColumns};
          product.c = totals[p] + column;
          ahead.multiply(product);
        }
    }
    const auto [taps, chunks] = strips.chunks;
    const int64_t per_chunk = rows / chunks, joined = outputs.count == job.outputs ? per_chunk : 1;
    const Matrices lines{sums[part] + outputs.first, per_chunk * job.outputs};
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      for (int64_t row = 0; row < per_chunk; row += joined)
        strips.combine_filters(totals.from((chunk * per_chunk + row) * outputs.count),
                               {lines[chunk * taps] + row * job.outputs, lines.stride}, joined * outputs.count,
                               job.rows.kernel - chunk * taps, nullptr);
  });
}

}  // namespace

constinit const Algorithm winograd_by_columns{work, correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
