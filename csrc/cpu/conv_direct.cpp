// Correlation as a matrix product of patches and weights. The patches are never formed: a band of the image is padded
// in cache, and the microkernel walks it by offsets.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kBandPixels = 384;
constexpr int64_t kPieceInputs = 32;  // packed at a time

PYDL_INLINE void fill_zeros(real* to, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) PYDL_LAMBDA { Vec(0).store(to + i, lanes); });
}

// The input positions that `outputs` neighbouring windows cover.
PYDL_INLINE int64_t reach(const Window& w, int64_t outputs) {
  return w.kernel ? (outputs - 1) * w.stride + w.span() : 0;
}

// A band is up to `lines` rows of the output, which may run on from one image into the next. It holds the channels
// of `bundle` neighbouring groups, since those of one may be too few to be worth a copy.
class Bands {
 public:
  Bands(const Correlation& job, int64_t fewest_tasks) : job_(job), width_(reach(job.columns, job.columns.output)) {
    const auto inside = [](const Window& w) { return w.padding <= 0 && reach(w, w.output) - w.padding <= w.input; };
    bundles = ceil_div(job.groups, job.inputs < 2 * kLanes ? 8 * kLanes / job.inputs : 1);
    bundle = ceil_div(job.groups, bundles);
    bundles = ceil_div(job.groups, bundle);
    channels_ = bundle * job.inputs;
    staged_ = bundles > 1 || !inside(job.rows) || !inside(job.columns);
    pitch_ = (staged_ ? width_ : job.columns.input) * channels_;
    const int64_t line_size = greater(pitch_, 1) * greater(job.rows.stride, ceil_div(job.rows.span(), job.rows.output));
    lines = lesser(ceil_div(kBandPixels, job.columns.output), greater(cache_budget() / 2 / line_size, 1));
    lines = greater(lesser(lines, ceil_div(job.batch * job.rows.output * bundles, fewest_tasks)), 1);
    lines = lesser(lines, job.batch * job.rows.output);
    const int64_t images = (lines - 1) / job.rows.output + 2;
    stage_size = staged_ ? round_up((lines * job.rows.stride + images * reach(job.rows, 1)) * pitch_, kLanes) : 0;
    offset_count = (2 * job.columns.output + 1) * lines;
  }

  Span groups_of(int64_t index) const { return {index * bundle, lesser(bundle, job_.groups - index * bundle)}; }

  // Makes the patches of `count` lines from `first` on readable. Returns the base of the first group's, and fills in
  // where the first patch of each line starts.
  const real* prepare(Span groups, int64_t first, int64_t count, real* stage, int64_t* starts) const {
    const Window& rows = job_.rows;
    int64_t used = 0;
    for (int64_t line = 0; line < count;) {
      const int64_t n = (first + line) / rows.output, row = (first + line) % rows.output, top = rows.position(row, 0);
      const int64_t run = lesser(count - line, rows.output - row);
      const int64_t start = staged_ ? used : (n * rows.input + top) * pitch_ - job_.columns.padding * channels_;
      for (int64_t i = 0; i < run; ++i) starts[line++] = start + i * rows.stride * pitch_;
      for (int64_t i = 0; staged_ && i < reach(rows, run); ++i, used += pitch_)
        stage_row(groups, n, top + i, stage + used);
    }
    return staged_ ? stage : job_.image;
  }

  // From one patch to the next in a line, and from a patch's start to one of its taps.
  int64_t step() const { return job_.columns.stride * channels_; }
  int64_t tap_offset(int64_t r, int64_t c) const {
    return r * job_.rows.dilation * pitch_ + c * job_.columns.dilation * channels_;
  }

  int64_t bundle, bundles, lines, stage_size, offset_count;

 private:
  void stage_row(Span groups, int64_t n, int64_t row, real* to) const {
    const int64_t channels = channels_, padding = job_.columns.padding;
    const int64_t begin = greater(padding, 0), end = lesser(job_.columns.input + padding, width_);
    if (row < 0 || row >= job_.rows.input || begin >= end) return fill_zeros(to, pitch_);
    fill_zeros(to, begin * channels);
    const int64_t run = bundles == 1 ? end - begin : 1, length = run * groups.count * job_.inputs;
    for (int64_t column = begin; column < end; column += run)
      copy_run(to + column * channels, job_.pixel(n, row, column - padding) + groups.first * job_.inputs, length);
    fill_zeros(to + end * channels, (width_ - end) * channels);
  }

  const Correlation& job_;
  int64_t width_, channels_, pitch_;
  bool staged_;
};

// The matrix whose row (r, c, input) holds the weights of `outputs`, for the `depth` inputs from to[0] on. Writes the
// rows of `inputs`.
void pack_filters(const Correlation& job, const Filters& filters, int64_t group, Span inputs, Span outputs,
                  int64_t depth, real* to) {
  const Packing packing{job.taps() * depth, outputs.count};
  const int64_t pitch = packing.pitch();
  for (int64_t output = 0; output < outputs.count; output += kLanes)
    filters.copy(job, group, inputs, {outputs.first + output, lesser(kLanes, outputs.count - output)},
                 {to + packing.at(0, output), pitch, job.columns.kernel * depth * pitch, depth * pitch});
}

// The product of a band's patches, with all but its columns and inner axis. `offsets` has bands.offset_count values.
Product band_product(const Correlation& job, const Bands& bands, Span groups, Span lines, const Destination& out,
                     real* stage, int64_t* offsets) {
  const int64_t width = job.columns.output, pixels = lines.count * width;
  int64_t *from = offsets, *to = from + pixels, *starts = to + pixels;
  Product product{pixels, 0, 0, bands.prepare(groups, lines.first, lines.count, stage, starts), {0, from}, 1};
  product.c_rows = {0, to};
  for (int64_t line = 0; line < lines.count; ++line) {
    const int64_t start = starts[line], step = bands.step(), stride = out.column_stride;
    const int64_t target = out.at((lines.first + line) / job.rows.output, (lines.first + line) % job.rows.output, 0);
    for (int64_t i = 0, pixel = line * width; i < width; ++i)
      from[pixel + i] = start + i * step, to[pixel + i] = target + i * stride;
  }
  return product;
}

// The threads share the pixels out, and all read one packed copy of the weights.
void correlate_by_bands(const Context& context, const Correlation& job, const Filters& filters,
                        const Destination& out) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const Packing packing{job.taps() * job.inputs, job.outputs};
  const int64_t lines = job.batch * job.rows.output;
  const Bands bands(job, threads);
  const int64_t band_count = lesser(round_up(ceil_div(lines, bands.lines), threads), lines);

  // Without dilation, the taps of one row of the window are one run in memory.
  const int64_t joined = job.columns.dilation == 1 && bands.bundle == 1 ? greater(job.columns.kernel, 1) : 1,
                runs = job.taps() / joined;
  const int64_t depth = joined * job.inputs, runs_at_once = greater(1024 / depth, 1);
  const int64_t block = greater(cache_budget() / 2 / (runs_at_once * depth) / kTileColumns, 1) * kTileColumns;
  const Scratch values(context, (job.groups * packing.size() + threads * bands.stage_size) * sizeof(real));
  const Scratch offsets(context, (runs + threads * bands.offset_count) * sizeof(int64_t));
  int64_t* run_offsets = offsets.as<int64_t>() + threads * bands.offset_count;
  for (int64_t i = 0; i < runs; ++i)
    run_offsets[i] = bands.tap_offset(i * joined / job.columns.kernel, i * joined % job.columns.kernel);
  real* weights = values.as<real>() + threads * bands.stage_size;
  const int64_t pieces = runs ? ceil_div(job.inputs, kPieceInputs) : 0;
  parallel_for(job.groups * pieces, 0.3 * job.groups * packing.size(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t group = i / pieces, input = i % pieces * kPieceInputs;
      pack_filters(job, filters, group, {input, lesser(kPieceInputs, job.inputs - input)}, {0, job.outputs}, job.inputs,
                   weights + group * packing.size() + packing.at(input, 0));
    }
  });

  parallel_tasks(band_count * bands.bundles, cost, threads, [&](int64_t task, int worker) {
    const Span groups = bands.groups_of(task % bands.bundles);
    Product p = band_product(job, bands, groups, share_of(lines, task / bands.bundles, band_count), out,
                             values.as<real>() + worker * bands.stage_size,
                             offsets.as<int64_t>() + worker * bands.offset_count);
    for (int64_t group = groups.first; group < groups.first + groups.count; ++group, p.a += job.inputs)
      // The weights go by in blocks that stay in cache for the whole band.
      for (int64_t column = 0; column < job.outputs; column += block)
        for (int64_t run = 0; run < greater(runs, 1); run += runs_at_once) {
          const int64_t channel = group * job.outputs + column;
          p.columns = lesser(block, job.outputs - column), p.depth = depth;
          p.b = packing.over(weights + group * packing.size()).from(run * depth, column);
          p.c = out.data + channel, p.accumulate = run > 0;
          p.bias = out.bias && run == 0 ? out.bias + channel : nullptr;
          p.runs = lesser(runs_at_once, runs - run), p.run_offsets = {0, run_offsets + run};
          multiply(p);
        }
  });
}

// All pixels are one band, and the threads share the weights out: each piece is packed just before its one use.
void correlate_by_filters(const Context& context, const Correlation& job, const Bands& bands, const Filters& filters,
                          const Destination& out) {
  constexpr int64_t kPieceOutputs = 64;
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const int64_t taps = job.taps(), depth = round_up(ceil_div(256, taps), kPieceInputs);
  const int64_t piece_size = taps * depth * kPieceOutputs;
  const Scratch values(context, (bands.stage_size + threads * piece_size) * sizeof(real));
  const Scratch offsets(context, (taps + bands.offset_count) * sizeof(int64_t));
  int64_t* tap_offsets = offsets.as<int64_t>();
  for (int64_t i = 0; i < taps; ++i) tap_offsets[i] = bands.tap_offset(i / job.columns.kernel, i % job.columns.kernel);
  const Product band = band_product(job, bands, {0, 1}, {0, bands.lines}, out, values.as<real>(), tap_offsets + taps);

  const ColumnBlocks blocks(job.outputs, kPieceOutputs, threads);
  parallel_tasks(blocks.count, cost, threads, [&](int64_t task, int worker) {
    const Span outputs = blocks[task];
    real* weights = values.as<real>() + bands.stage_size + worker * piece_size;
    Product p = band;
    p.columns = outputs.count, p.runs = taps, p.run_offsets = {0, tap_offsets};
    p.c = out.data + outputs.first, p.bias = out.bias ? out.bias + outputs.first : nullptr;
    for (int64_t input = 0; input < job.inputs; input += depth, p.bias = nullptr, p.accumulate = true) {
      p.a = band.a + input, p.depth = lesser(depth, job.inputs - input);
      pack_filters(job, filters, 0, {input, p.depth}, outputs, p.depth, weights);
      p.b = Packing{taps * p.depth, outputs.count}.over(weights);
      multiply(p);
    }
  });
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const int64_t lines = job.batch * job.rows.output;
  const Bands all(job, 1);
  if (job.groups == 1 && all.lines == lines && job.outputs >= 4 * kLanes && job.taps() * job.inputs >= job.pixels())
    return correlate_by_filters(context, job, all, filters, out);
  correlate_by_bands(context, job, filters, out);
}

// Blocks of output channels are independent tasks; the pixels are cut up only as far as threads would be idle.
int64_t output_blocks(const Correlation& job) {
  return Bands(job, 1).bundles * ceil_div(job.outputs, 2 * kTileColumns);
}

int64_t partial_sums(const Correlation& job, int threads) {
  const int64_t blocks = output_blocks(job);
  return blocks % threads == 0 || blocks >= 6 * threads ? 1 : lesser(threads, job.batch * job.rows.output);
}

// The transpose of the patches times dy: each line of a band is one run of the inner axis.
void weight_gradient(const Context& context, const Correlation& job, const real* dy, const PartialSums& sums) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const int64_t lines = job.batch * job.rows.output, width = job.columns.output, channels = job.groups * job.outputs;
  const Bands bands(job, sums.count);
  const int64_t rows = job.taps() * job.inputs, blocks = output_blocks(job), per_group = blocks / bands.bundles;
  const int64_t value_count =
      bands.stage_size + Packing{bands.lines * width, lesser(job.outputs, 2 * kTileColumns)}.size();
  const Scratch values(context, threads * value_count * sizeof(real));
  const Scratch offsets(context, (rows + threads * bands.lines) * sizeof(int64_t));
  int64_t* row_offsets = offsets.as<int64_t>() + threads * bands.lines;
  for (int64_t tap = 0; tap < job.taps(); ++tap)
    for (int64_t i = 0, start = bands.tap_offset(tap / job.columns.kernel, tap % job.columns.kernel); i < job.inputs;
         ++i)
      row_offsets[tap * job.inputs + i] = start + i;

  parallel_tasks(sums.count * blocks, cost, threads, [&](int64_t task, int worker) {
    const int64_t part = task / blocks, column = task % per_group * 2 * kTileColumns;
    const Span groups = bands.groups_of(task % blocks / per_group);
    const int64_t begin = lines * part / sums.count, end = lines * (part + 1) / sums.count;
    real* stage = values.as<real>() + worker * value_count;
    int64_t* starts = offsets.as<int64_t>() + worker * bands.lines;
    Product p{rows, lesser(2 * kTileColumns, job.outputs - column), width, nullptr, {0, row_offsets}, bands.step()};
    p.c_rows = {channels}, p.run_offsets = {0, starts};
    for (int64_t first = begin; first < end; first += bands.lines, p.accumulate = true) {
      p.runs = lesser(bands.lines, end - first);
      p.a = bands.prepare(groups, first, p.runs, stage, starts);
      for (int64_t group = groups.first; group < groups.first + groups.count; ++group, p.a += job.inputs) {
        const int64_t channel = group * job.outputs + column;
        const real* gradient = dy + first * width * channels + channel;
        // Lanes past the last column may hold anything, as long as they can be read.
        const bool in_place =
            channels <= kTileColumns && (first + p.runs < lines - kLanes || channels % kLanes + channel == 0);
        p.b = in_place ? Panels{gradient, channels, 0}
                       : pack({p.runs * width, p.columns}, gradient, channels, 1, stage + bands.stage_size);
        p.c = sums[part] + channel;
        multiply(p);
      }
    }
  });
}

}  // namespace

constinit const Algorithm direct{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
