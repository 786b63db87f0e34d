// Correlation as a matrix product of patches and weights. The patches are never formed: a band of the image is padded
// in cache, and the microkernel walks it by offsets.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr int64_t kBandPixels = 384;

PYDL_INLINE void fill_zeros(real* to, int64_t count) {
  for_vectors(count, [&](int64_t i, int64_t lanes) PYDL_LAMBDA { Vec(0).store(to + i, lanes); });
}

// The input positions that `outputs` neighbouring windows cover.
PYDL_INLINE int64_t reach(const Window& w, int64_t outputs) {
  return w.kernel ? (outputs - 1) * w.stride + w.span() : 0;
}

// A band is up to `lines` rows of the output, which may run on from one image into the next.
class Bands {
 public:
  Bands(const Correlation& job, int64_t most_lines) : job_(job), width_(reach(job.columns, job.columns.output)) {
    const auto inside = [](const Window& w) { return w.padding <= 0 && reach(w, w.output) - w.padding <= w.input; };
    staged_ = job.groups > 1 || !inside(job.rows) || !inside(job.columns);
    pitch_ = (staged_ ? width_ : job.columns.input) * job.inputs;
    const int64_t line_size = greater(pitch_, 1) * greater(job.rows.stride, ceil_div(job.rows.span(), job.rows.output));
    lines = lesser(ceil_div(kBandPixels, job.columns.output), greater(cache_budget() / 2 / line_size, 1));
    lines = greater(lesser(lines, most_lines), 1);
    const int64_t images = (lines - 1) / job.rows.output + 2;
    stage_size = staged_ ? round_up((lines * job.rows.stride + images * reach(job.rows, 1)) * pitch_, kLanes) : 0;
  }

  // Makes the patches of `count` lines from `first` on readable. Returns their base, and fills in where the first
  // patch of each line starts.
  const real* prepare(int64_t group, int64_t first, int64_t count, real* stage, int64_t* starts) const {
    const Window& rows = job_.rows;
    int64_t used = 0;
    for (int64_t line = 0; line < count;) {
      const int64_t n = (first + line) / rows.output, row = (first + line) % rows.output, top = rows.position(row, 0);
      const int64_t run = lesser(count - line, rows.output - row);
      const int64_t start = staged_ ? used : (n * rows.input + top) * pitch_ - job_.columns.padding * job_.inputs;
      for (int64_t i = 0; i < run; ++i) starts[line++] = start + i * rows.stride * pitch_;
      for (int64_t i = 0; staged_ && i < reach(rows, run); ++i, used += pitch_)
        stage_row(group, n, top + i, stage + used);
    }
    return staged_ ? stage : job_.image;
  }

  // From one patch to the next in a line, and from a patch's start to one of its taps.
  int64_t step() const { return job_.columns.stride * job_.inputs; }
  int64_t tap_offset(int64_t r, int64_t c) const {
    return r * job_.rows.dilation * pitch_ + c * job_.columns.dilation * job_.inputs;
  }

  int64_t lines, stage_size;

 private:
  void stage_row(int64_t group, int64_t n, int64_t row, real* to) const {
    const int64_t channels = job_.inputs, padding = job_.columns.padding;
    const int64_t begin = greater(padding, 0), end = lesser(job_.columns.input + padding, width_);
    if (row < 0 || row >= job_.rows.input || begin >= end) return fill_zeros(to, pitch_);
    fill_zeros(to, begin * channels);
    const int64_t run = job_.groups == 1 ? end - begin : 1;
    for (int64_t column = begin; column < end; column += run)
      copy_run(to + column * channels, job_.pixel(n, row, column - padding) + group * channels, run * channels);
    fill_zeros(to + end * channels, (width_ - end) * channels);
  }

  const Correlation& job_;
  int64_t width_, pitch_;
  bool staged_;
};

// One matrix for each group, whose row (r, c, input) holds the weights of all outputs.
void pack_filters(const Correlation& job, const Filters& filters, const Packing& packing, real* to) {
  const int64_t vectors = ceil_div(job.outputs, kLanes), count = job.groups * vectors * job.inputs;
  parallel_for(count, 3.0 * count * round_up(filters.stored_taps, kLanes), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t input = i % job.inputs, output = i / job.inputs % vectors * kLanes,
                    group = i / job.inputs / vectors;
      real* out = to + group * packing.size() + packing.at(input, output);
      const int64_t tap_stride = job.inputs * packing.pitch();
      filters.for_taps(job, group, input, output, lesser(kLanes, job.outputs - output),
                       [&](int64_t r, int64_t c, Vec w)
                           PYDL_LAMBDA { w.store(out + (r * job.columns.kernel + c) * tap_stride); });
    }
  });
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const Packing packing{job.taps() * job.inputs, job.outputs};
  const int64_t lines = job.batch * job.rows.output, width = job.columns.output;
  const Bands bands(job, ceil_div(lines * job.groups, threads));
  const int64_t band_count = lesser(round_up(ceil_div(lines, bands.lines), threads), lines);

  // Without dilation, the taps of one row of the window are one run in memory.
  const int64_t joined = job.columns.dilation == 1 ? greater(job.columns.kernel, 1) : 1, runs = job.taps() / joined;
  const int64_t depth = joined * job.inputs, runs_at_once = greater(1024 / depth, 1);
  const int64_t block = greater(cache_budget() / 2 / (runs_at_once * depth) / kTileColumns, 1) * kTileColumns;
  const int64_t band_pixels = bands.lines * width, offset_count = 2 * band_pixels + bands.lines;
  const Scratch values(context, (job.groups * packing.size() + threads * bands.stage_size) * sizeof(real));
  const Scratch offsets(context, (runs + threads * offset_count) * sizeof(int64_t));
  int64_t* run_offsets = offsets.as<int64_t>() + threads * offset_count;
  for (int64_t i = 0; i < runs; ++i)
    run_offsets[i] = bands.tap_offset(i * joined / job.columns.kernel, i * joined % job.columns.kernel);
  real* weights = values.as<real>() + threads * bands.stage_size;
  if (runs) pack_filters(job, filters, packing, weights);

  parallel_tasks(band_count * job.groups, cost, threads, [&](int64_t task, int worker) {
    const int64_t group = task % job.groups, band = task / job.groups;
    const int64_t first = lines * band / band_count, count = lines * (band + 1) / band_count - first;
    int64_t *from = offsets.as<int64_t>() + worker * offset_count, *to = from + band_pixels, *starts = to + band_pixels;
    const real* patches = bands.prepare(group, first, count, values.as<real>() + worker * bands.stage_size, starts);
    for (int64_t line = 0; line < count; ++line) {
      const int64_t start = starts[line], step = bands.step(), stride = out.column_stride;
      const int64_t target = out.at((first + line) / job.rows.output, (first + line) % job.rows.output, 0);
      for (int64_t i = 0, pixel = line * width, end = width; i < end; ++i)
        from[pixel + i] = start + i * step, to[pixel + i] = target + i * stride;
    }
    // The weights go by in blocks that stay in cache for the whole band.
    for (int64_t column = 0; column < job.outputs; column += block)
      for (int64_t run = 0; run < greater(runs, 1); run += runs_at_once) {
        const int64_t channel = group * job.outputs + column;
        multiply({count * width,
                  lesser(block, job.outputs - column),
                  depth,
                  patches,
                  {0, from},
                  1,
                  packing.over(weights + group * packing.size()).from(run * depth, column),
                  out.data + channel,
                  {0, to},
                  out.bias && run == 0 ? out.bias + channel : nullptr,
                  run > 0,
                  lesser(runs_at_once, runs - run),
                  {0, run_offsets + run}});
      }
  });
}

// Blocks of output channels are independent tasks; the pixels are cut up only as far as threads would be idle.
int64_t output_blocks(const Correlation& job) { return job.groups * ceil_div(job.outputs, 2 * kTileColumns); }

int64_t partial_sums(const Correlation& job, int threads) {
  const int64_t blocks = output_blocks(job);
  return blocks % threads == 0 || blocks >= 6 * threads ? 1 : lesser(threads, job.batch * job.rows.output);
}

// The transpose of the patches times dy: each line of a band is one run of the inner axis.
void weight_gradient(const Context& context, const Correlation& job, const real* dy, const PartialSums& sums) {
  const Nanoseconds cost = cost_of_products(job.multiply_adds());
  const int threads = threads_for(cost);
  const int64_t lines = job.batch * job.rows.output, width = job.columns.output, channels = job.groups * job.outputs;
  const Bands bands(job, ceil_div(lines, sums.count));
  const int64_t rows = job.taps() * job.inputs, blocks = output_blocks(job), per_group = blocks / job.groups;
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
    const int64_t part = task / blocks, group = task % blocks / per_group, column = task % per_group * 2 * kTileColumns;
    const int64_t columns = lesser(2 * kTileColumns, job.outputs - column), channel = group * job.outputs + column;
    const int64_t begin = lines * part / sums.count, end = lines * (part + 1) / sums.count;
    real* stage = values.as<real>() + worker * value_count;
    int64_t* starts = offsets.as<int64_t>() + worker * bands.lines;
    for (int64_t first = begin; first < end; first += bands.lines) {
      const int64_t count = lesser(bands.lines, end - first);
      const real* gradient = dy + first * width * channels + channel;
      // Lanes past the last column may hold anything, as long as they can be read.
      const bool in_place =
          channels <= kTileColumns && (first + count < lines - kLanes || channels % kLanes + channel == 0);
      const Panels b = in_place ? Panels{gradient, channels, 0}
                                : pack({count * width, columns}, gradient, channels, 1, stage + bands.stage_size);
      multiply({rows,
                columns,
                width,
                bands.prepare(group, first, count, stage, starts),
                {0, row_offsets},
                bands.step(),
                b,
                sums[part] + channel,
                {channels},
                nullptr,
                first > begin,
                count,
                {0, starts}});
    }
  });
}

}  // namespace

constinit const Algorithm direct{correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
