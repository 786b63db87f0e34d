// Correlation as a matrix product of patches and weights. The patches are never formed: a band of the image is padded
// in cache, and the microkernel walks it by offsets.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kBandPixels = 384;
constexpr int64_t kPieceInputs = 32;  // packed at a time

// A band is up to `lines` rows of the output, which may run on from one image into the next. It holds the channels
// of `bundle` neighbouring groups, since those of one may be too few to be worth a copy.
class Bands {
 public:
  // With `stages_outputs`, the band's outputs, or their gradients, need room in the cache too.
  Bands(const Correlation& job, int64_t threads, bool stages_outputs)
      : job_(job), width_(reach(job.columns, job.columns.output)) {
    const auto inside = [](const Window& w) { return w.padding <= 0 && reach(w, w.output) - w.padding <= w.input; };
    const Images& image = job.image;
    bundles = ceil_div(job.groups, job.inputs < 2 * kLanes ? 8 * kLanes / job.inputs : 1);
    bundle = ceil_div(job.groups, bundles);
    bundles = ceil_div(job.groups, bundle);
    // The microkernel reads single values, so with one tap even planes can stay where they are.
    staged_ =
        image.folded() || (image.planar() ? job.taps() != 1 : bundles > 1) || !inside(job.rows) || !inside(job.columns);
    pixel_step_ = staged_ ? bundle * job.inputs : image.column_stride;
    pitch_ = staged_ ? width_ * pixel_step_ : image.row_stride;
    channel_step = staged_ ? 1 : image.channel_stride;
    const int64_t output_line = stages_outputs ? job.columns.output * bundle * job.outputs : 0;
    const int64_t line_size = output_line + greater(width_, 1) * bundle * job.inputs *
                                                greater(job.rows.stride, ceil_div(job.rows.span(), job.rows.output));
    const int64_t fitting = greater(cache_budget() / 2 / line_size, 1);
    cuts = {job.lines(), job.rows.output, lesser(ceil_div(kBandPixels, job.columns.output), fitting), threads};
    lines = cuts.largest();
    const int64_t images = (lines - 1) / job.rows.output + 2;
    stage_size =
        staged_ ? round_up((lines * job.rows.stride + images * reach(job.rows, 1)) * pitch_ + kLanes, kLine) : 0;
    output_size = stages_outputs ? round_up(lines * output_line + kLanes, kLine) : 0;
    offsets_size = round_up((2 * job.columns.output + 1) * lines * sizeof(int64_t) / sizeof(real), kLine);
  }

  Span groups_of(int64_t index) const { return {index * bundle, lesser(bundle, job_.groups - index * bundle)}; }
  Span inputs_of(Span groups) const { return {groups.first * job_.inputs, groups.count * job_.inputs}; }
  Span outputs_of(Span groups) const { return {groups.first * job_.outputs, groups.count * job_.outputs}; }

  // Makes the patches of a band readable, and returns the base of the first group's. The offsets begin with where the
  // first patch of each line starts.
  const real* prepare(Span groups, Span band, real* scratch) const {
    real* stage = scratch + offsets_size;
    int64_t* starts = reinterpret_cast<int64_t*>(scratch);
    const Images& image = job_.image;
    const Span columns{-job_.columns.padding, width_};
    int64_t used = 0;
    for_each_image(band, job_.rows.output, [&](int64_t n, Span own, int64_t done) {
      const Span rows{job_.rows.position(own.first, 0), reach(job_.rows, own.count)};
      const int64_t start = staged_ ? used : image.at(n, rows.first, columns.first) - image.data;
      for (int64_t i = 0; i < own.count; ++i) starts[done + i] = start + i * line_step();
      if (!staged_ || !job_.taps()) return;
      image.read({n, rows, columns}, inputs_of(groups), {stage + used, pixel_step_, pitch_});
      used += rows.count * pitch_;
    });
    return staged_ ? stage : image.at(0, 0, 0, inputs_of(groups).first);
  }

  void fetch_next(Span groups, Span band, Lookahead& ahead) const {
    ahead.add(job_.image, job_.batch, {band.end(), band.count}, job_.rows.output, inputs_of(groups),
              job_.rows.span() / 2);
  }

  // From one patch to the next in a line, to the one below it, and from a patch's start to one of its taps.
  int64_t step() const { return job_.columns.stride * pixel_step_; }
  int64_t line_step() const { return job_.rows.stride * pitch_; }
  int64_t tap_offset(int64_t tap) const {
    return tap / job_.columns.kernel * job_.rows.dilation * pitch_ +
           tap % job_.columns.kernel * job_.columns.dilation * pixel_step_;
  }

  // How many taps at a time have their inputs in one run: all, those of a row of the window, or one.
  int64_t joined_taps() const {
    const int64_t width = job_.columns.kernel;
    if (job_.taps() == 0 || (width > 1 && tap_offset(1) != job_.inputs)) return 1;
    return tap_offset(width) == width * job_.inputs ? job_.taps() : width;
  }

  // A band's scratch memory holds its offsets, the stage of its inputs, and that of its outputs.
  int64_t scratch_size() const { return offsets_size + stage_size + output_size; }
  real* outputs_in(real* scratch) const { return scratch + offsets_size + stage_size; }

  Cuts cuts;
  int64_t bundle, bundles, lines, channel_step, offsets_size, stage_size, output_size;

 private:
  const Correlation& job_;
  int64_t width_, pixel_step_, pitch_;
  bool staged_;
};

// The product of a band's patches, with all but its columns and inner axis. Its rows are those of `out`, unless that
// needs a stage.
Product band_product(const Correlation& job, const Bands& bands, Span groups, Span lines, const Destination& out,
                     real* scratch) {
  const int64_t width = job.columns.output, pixels = lines.count * width;
  int64_t *starts = reinterpret_cast<int64_t*>(scratch), *from = starts + lines.count, *to = from + pixels;
  Product product{pixels, 0, 0, bands.prepare(groups, lines, scratch), {0, from}, bands.channel_step};
  product.c_rows = {0, to};
  for_each_image(lines, job.rows.output, [&](int64_t n, Span rows, int64_t done) {
    for (int64_t line = 0; line < rows.count; ++line) {
      const int64_t start = starts[done + line], step = bands.step(), stride = out.images.column_stride;
      const int64_t target = out.images.at(n, rows.first + line, 0) - out.images.data;
      for (int64_t i = 0, pixel = (done + line) * width; i < width; ++i)
        from[pixel + i] = start + i * step, to[pixel + i] = target + i * stride;
    }
  });
  return product;
}

// The threads share the pixels out.
void correlate_by_bands(const Context& context, const Correlation& job, const Filters& filters,
                        const Destination& out) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const Packing packing{job.taps() * job.inputs, job.outputs};
  const bool staged = out.needs_stage(job);
  const Bands bands(job, threads, staged);

  const int64_t joined = bands.joined_taps(), runs = job.taps() / joined;
  const int64_t depth = joined * job.inputs, runs_at_once = greater(1024 / depth, 1);
  const int64_t block = columns_at_once(greater(lesser(runs, runs_at_once), 1) * depth);
  const Scratch offsets(context, runs * sizeof(int64_t));
  int64_t* run_offsets = offsets.as<int64_t>();
  for (int64_t i = 0; i < runs; ++i) run_offsets[i] = bands.tap_offset(i * joined);

  const int64_t pieces = runs ? ceil_div(job.inputs, kPieceInputs) : 0;
  const auto pack_filters = [&](int64_t, Span own, real* weights) {
    for (int64_t i = own.first; i < own.end(); ++i) {
      const int64_t group = i / pieces, input = i % pieces * kPieceInputs;
      filters.pack(job, group, {input, lesser(kPieceInputs, job.inputs - input)}, {0, job.outputs}, job.inputs,
                   weights + group * packing.size() + packing.at(input, 0));
    }
  };
  const auto correlate_band = [&](int64_t, const real* weights, int64_t task, real* scratch) {
    const Span groups = bands.groups_of(task % bands.bundles), outputs = bands.outputs_of(groups);
    const Span lines = bands.cuts[task / bands.bundles];
    real* results = bands.outputs_in(scratch);
    Product p = band_product(job, bands, groups, lines, out, scratch);
    if (staged) p.c_rows = {outputs.count};
    Lookahead ahead(p.rows * outputs.count * greater(packing.depth, 1));
    bands.fetch_next(groups, lines, ahead);
    if (staged) ahead.add(out.images, job.batch, lines, job.rows.output, out.stored(outputs));
    for (int64_t group = groups.first; group < groups.end(); ++group, p.a += job.inputs * p.step)
      // The weights go by in blocks that stay in cache for the whole band.
      for (int64_t column = 0; column < job.outputs; column += block)
        for (int64_t run = 0; run < greater(runs, 1); run += runs_at_once) {
          const int64_t channel = group * job.outputs + column;
          p.columns = lesser(block, job.outputs - column), p.depth = depth;
          p.b = packing.over(weights + group * packing.size()).from(run * depth, column);
          p.c = staged ? results + channel - outputs.first : out.images.data + channel, p.accumulate = run > 0;
          p.bias = out.bias && run == 0 ? out.bias + channel : nullptr;
          p.runs = lesser(runs_at_once, runs - run), p.run_offsets = {0, run_offsets + run};
          ahead.multiply(p);
        }
    if (staged) out.write(job, lines, outputs, results);
  };
  tasks_with_filters(context, {1, job.groups * packing.size(), job.groups * pieces}, pack_filters,
                     {bands.cuts.count * bands.bundles, cost, threads, bands.scratch_size()}, correlate_band);
}

// All pixels are one band, and the threads share the weights out: each piece is packed just before its one use.
void correlate_by_filters(const Context& context, const Correlation& job, const Bands& bands, const Filters& filters,
                          const Destination& out) {
  constexpr int64_t kPieceOutputs = 64;
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const bool staged = out.needs_stage(job);
  const int64_t taps = job.taps(), depth = round_up(ceil_div(256, taps), kPieceInputs);
  const int64_t piece_size = taps * depth * kPieceOutputs;
  const int64_t own_size = piece_size + (staged ? (job.pixels() + 1) * kPieceOutputs : 0);
  const Scratch offsets(context, taps * sizeof(int64_t));
  int64_t* tap_offsets = offsets.as<int64_t>();
  for (int64_t i = 0; i < taps; ++i) tap_offsets[i] = bands.tap_offset(i);

  const ColumnBlocks blocks(job.outputs, kPieceOutputs, threads);
  const Scratch shared(context, bands.scratch_size() * sizeof(real));
  const Product band = band_product(job, bands, {0, 1}, {0, bands.lines}, out, shared.as<real>());
  tasks_with_scratch(context, {blocks.count, cost, threads, own_size}, [&](int64_t task, real* weights, bool) {
    const Span outputs = blocks[task];
    Product p = band;
    p.columns = outputs.count, p.runs = taps, p.run_offsets = {0, tap_offsets};
    p.c = out.images.data + outputs.first, p.bias = out.bias ? out.bias + outputs.first : nullptr;
    if (staged) p.c = weights + piece_size, p.c_rows = {outputs.count};
    for (int64_t input = 0; input < job.inputs; input += depth, p.bias = nullptr, p.accumulate = true) {
      p.a = band.a + input * p.step, p.depth = lesser(depth, job.inputs - input);
      filters.pack(job, 0, {input, p.depth}, outputs, p.depth, weights);
      p.b = Packing{taps * p.depth, outputs.count}.over(weights);
      multiply(p);
    }
    if (staged) out.write(job, {0, bands.lines}, outputs, p.c);
  });
}

// Sharing the weights out leaves threads idle if their vectors do not divide evenly, while sharing the pixels out has
// each thread pack them all.
bool shares_filters(const Correlation& job) {
  constexpr int64_t kPacking = 16;  // takes as long as the products of so many pixels
  if (job.groups > 1 || job.outputs < 4 * kLanes || job.taps() * job.inputs < job.pixels()) return false;
  const int64_t threads = threads_for(cost_of_products(job.multiply_adds())), vectors = ceil_div(job.outputs, kLanes);
  return round_up(vectors, threads) * (job.pixels() + kPacking) <= vectors * (job.pixels() + threads * kPacking);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  if (shares_filters(job))
    if (const Bands all(job, 1, false); all.cuts.count == 1)
      return correlate_by_filters(context, job, all, filters, out);
  correlate_by_bands(context, job, filters, out);
}

// Blocks of output channels are independent tasks; the pixels are cut up only as far as threads would be idle.
constexpr int64_t kGradientColumns = 2 * kTileColumns;

int64_t partial_sums(const Correlation& job, int threads) {
  const int64_t per_group = ceil_div(job.outputs, kGradientColumns), blocks = Bands(job, 1, false).bundles * per_group;
  return blocks % threads == 0 || blocks >= 6 * threads ? 1 : lesser(threads, job.lines());
}

// Some lines and channels of dy, as the right operand of a product. `room` is for a packed copy.
Panels gradient_panels(const Correlation& job, const Images& dy, Span lines, Span channels, real* room) {
  const int64_t width = dy.width;
  const Packing packing{lines.count * width, channels.count};
  if (dy.planar()) {
    for (int64_t column = 0; column < channels.count; column += kTileColumns)
      for_each_image(lines, dy.height, [&](int64_t n, Span rows, int64_t done) {
        dy.read({n, rows, {0, width}}, {channels.first + column, lesser(kTileColumns, channels.count - column)},
                {room + packing.at(done * width, column), packing.pitch(), width * packing.pitch()});
      });
    return packing.over(room);
  }
  const real* first = dy.data + lines.first * width * dy.channels + channels.first;
  // Lanes past the last column may hold anything, as long as they can be read.
  const bool in_place =
      dy.channels <= kTileColumns && (lines.end() < job.lines() - kLanes || dy.channels % kLanes + channels.first == 0);
  return in_place ? Panels{first, dy.channels, 0} : pack(packing, first, dy.channels, 1, room);
}

// The transpose of the patches times dy: each line of a band is one run of the inner axis.
void weight_gradient(const Context& context, const Correlation& job, const Images& dy, const PartialSums& sums) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const Bands bands(job, sums.count, false);
  const int64_t rows = job.taps() * job.inputs, width = job.columns.output;
  const ColumnBlocks columns(job.outputs, kGradientColumns, 1);
  const int64_t blocks = bands.bundles * columns.count;
  const int64_t scratch_size = bands.scratch_size() + Packing{bands.lines * width, columns.widest()}.size();
  const Scratch offsets(context, rows * sizeof(int64_t));
  int64_t* row_offsets = offsets.as<int64_t>();
  for (int64_t tap = 0; tap < job.taps(); ++tap)
    for (int64_t i = 0, start = bands.tap_offset(tap); i < job.inputs; ++i)
      row_offsets[tap * job.inputs + i] = start + i * bands.channel_step;

  tasks_with_scratch(
      context, {sums.count * blocks, cost, sums.threads, scratch_size}, [&](int64_t task, real* scratch, bool) {
        const int64_t part = task / blocks;
        const Span groups = bands.groups_of(task % blocks / columns.count), block = columns[task % columns.count];
        const Span own = share_of(bands.cuts.count, part, sums.count);
        Product p{rows, block.count, 0, nullptr, {0, row_offsets}, width == 1 ? bands.line_step() : bands.step()};
        p.c_rows = {dy.channels}, p.run_offsets = {0, reinterpret_cast<int64_t*>(scratch)};
        for (int64_t band = own.first; band < own.end(); ++band, p.accumulate = true) {
          const Span lines = bands.cuts[band];
          p.a = bands.prepare(groups, lines, scratch);
          const bool one_run =
              lines.first % job.rows.output + lines.count <= job.rows.output && bands.line_step() == width * p.step;
          p.runs = one_run ? 1 : lines.count, p.depth = one_run ? lines.count * width : width;
          Lookahead ahead(groups.count * rows * block.count * lines.count * width);
          bands.fetch_next(groups, lines, ahead);
          ahead.add(dy, job.batch, {lines.end(), lines.count}, dy.height,
                    job.groups > 1 ? bands.outputs_of(groups) : block);
          for (int64_t group = groups.first; group < groups.end(); ++group, p.a += job.inputs * bands.channel_step) {
            const int64_t channel = group * job.outputs + block.first;
            p.b = gradient_panels(job, dy, lines, {channel, block.count}, bands.outputs_in(scratch));
            for (int64_t column = 0; sums.with_bias && column < block.count; column += kTileColumns)
              add_pixels(p.b.from(0, column).data, lines.count * width, p.b.row_stride,
                         lesser(kTileColumns, block.count - column), sums.bias(part) + channel + column);
            p.c = sums[part] + channel;
            ahead.multiply(p);
          }
        }
      });
}

double work(const Correlation& job) { return job.multiply_adds(); }

}  // namespace

constinit const Algorithm direct{work, correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
