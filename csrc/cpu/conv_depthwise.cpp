// Correlation with one filter for each channel. There is no matrix product in it: the vectors run over the channels.
// Row-major images go through a stage, a cache line of channels at a time.
#include "cpu/correlation.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Range {
  int64_t begin, end;
};

// The outputs for which `tap` lies inside the input.
PYDL_INLINE Range inside(const Window& w, int64_t tap) {
  const int64_t first = w.position(0, tap);
  return {ceil_div(greater(-first, 0), w.stride), lesser(ceil_div(greater(w.input - first, 0), w.stride), w.output)};
}

// The taps of the window of `output` that lie inside the input.
PYDL_INLINE Range taps_inside(const Window& w, int64_t output) {
  const int64_t first = w.position(output, 0);
  if (w.dilation == 1) return {greater(-first, 0), lesser(w.input - first, w.kernel)};
  return {ceil_div(greater(-first, 0), w.dilation),
          lesser(ceil_div(greater(w.input - first, 0), w.dilation), w.kernel)};
}

// kPixels neighbouring outputs, for which the same taps lie inside the input.
template <int kPixels>
void sum_windows(const Correlation& job, const real* weights, const Destination& out, int64_t n, int64_t row,
                 int64_t column, Range rows, Range columns) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, stride = out.images.column_stride;
  const int64_t right = job.columns.dilation * channels, down = job.rows.dilation * job.columns.input * channels;
  const int64_t height = rows.end - rows.begin, width = columns.end - columns.begin,
                line = job.columns.kernel * channels;
  const real* corner = job.image.at(n, job.rows.position(row, rows.begin), job.columns.position(column, columns.begin));
  const real *first = weights + rows.begin * line + columns.begin * channels, *bias = out.bias;
  real* to = out.images.at(n, row, column);
  for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
    Vec sums[kPixels];
    for (Vec& sum : sums) sum = bias ? Vec::load(bias + i, lanes) : Vec(0);
    for (int64_t r = 0; r < height; ++r) {
      const real *x = corner + r * down + i, *w = first + r * line + i;
      for (int64_t c = 0; c < width; ++c, x += right, w += channels) {
        const Vec weight = Vec::load(w, lanes);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p) sums[p] = fma(Vec::load(x + p * step, lanes), weight, sums[p]);
      }
    }
#pragma GCC unroll 8
    for (int p = 0; p < kPixels; ++p) sums[p].store(to + p * stride + i, lanes);
  });
}

// totals [kRows, channels] += the sums over `count` pixels of dy times x, for kRows taps above one another.
template <int kRows>
void sum_taps(const Correlation& job, const real* input, const real* gradient, int64_t count, real* totals) {
  const int64_t channels = job.groups, step = job.columns.stride * channels, line = job.columns.kernel * channels;
  const int64_t down = job.rows.dilation * job.columns.input * channels;
  for_vectors(channels, [=](int64_t i, int64_t lanes) PYDL_LAMBDA {
    Vec sums[2][kRows] = {};
    const real *x = input + i, *g = gradient + i;
    const auto take = [&](Vec(&into)[kRows]) PYDL_LAMBDA {
      const Vec dy = Vec::load(g, lanes);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) into[r] = fma(Vec::load(x + r * down, lanes), dy, into[r]);
      x += step, g += channels;
    };
    for (int64_t pairs = count / 2; pairs > 0; --pairs) take(sums[0]), take(sums[1]);
    if (count % 2) take(sums[0]);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r)
      (Vec::load(totals + r * line + i, lanes) + sums[0][r] + sums[1][r]).store(totals + r * line + i, lanes);
  });
}

double work(const Correlation& job) { return 1.5 * job.pixels() * (job.taps() + 1) * round_up(job.groups, kLanes); }

void correlate_lines(const Correlation& job, const real* weights, const Destination& out, Span lines) {
  const Range whole{inside(job.columns, 0).begin, inside(job.columns, job.columns.kernel - 1).end};
  for (int64_t line = lines.first; line < lines.end(); ++line) {
    const int64_t n = line / job.rows.output, row = line % job.rows.output;
    const Range rows = taps_inside(job.rows, row);
    for (int64_t column = 0, pixels; column < job.columns.output; column += pixels) {
      const int64_t alike = column >= whole.begin ? whole.end - column : 1;
      pixels = alike >= 8 ? 8 : alike >= 4 ? 4 : 1;
      (pixels == 8   ? sum_windows<8>
       : pixels == 4 ? sum_windows<4>
                     : sum_windows<1>)(job, weights, out, n, row, column, rows, taps_inside(job.columns, column));
    }
  }
}

// totals [taps, channels] += the weight gradient of some lines.
void add_gradient(const Correlation& job, const real* dy, Span lines, real* totals) {
  const int64_t channels = job.groups;
  // A run of pixels stays in the first-level cache for all taps.
  const int64_t run = greater(2048 / channels, 16);
  for (int64_t line = lines.first; line < lines.end(); ++line) {
    const int64_t n = line / job.rows.output, row = line % job.rows.output;
    const Range rows = taps_inside(job.rows, row);
    for (int64_t start = 0; start < job.columns.output; start += run)
      for (int64_t c = 0; c < job.columns.kernel; ++c) {
        const Range range = inside(job.columns, c);
        const int64_t first = greater(range.begin, start), count = lesser(range.end, start + run) - first;
        for (int64_t r = rows.begin; r < rows.end && count > 0; r += 3)
          (rows.end - r >= 3 ? sum_taps<3>
           : rows.end - r == 2
               ? sum_taps<2>
               : sum_taps<1>)(job, job.image.at(n, job.rows.position(row, r), job.columns.position(first, c)),
                              dy + (line * job.columns.output + first) * channels, count,
                              totals + (r * job.columns.kernel + c) * channels);
      }
  }
}

// The output in rectangles of kLine channels. On the stage, each is a small job of its own, without padding.
class Pieces {
 public:
  explicit Pieces(const Correlation& job)
      : slices(ceil_div(job.groups, kLine)),
        job_(job),
        across_(cuts(job.columns, kPixels)),
        down_(cuts(job.rows, kPixels / greater(reach(job.columns, ceil_div(job.columns.output, across_)), 1))) {
    const int64_t height = ceil_div(job.rows.output, down_), width = ceil_div(job.columns.output, across_);
    count = job.batch * slices * down_ * across_;
    input_size = reach(job.rows, height) * reach(job.columns, width) * kLine;
    output_size = height * width * kLine;
  }

  int64_t slice_of(int64_t piece) const { return piece / (down_ * across_) % slices; }
  Span channels_of(int64_t slice) const { return {slice * kLine, lesser(kLine, job_.groups - slice * kLine)}; }
  Area area_of(int64_t piece) const {
    return {piece / (down_ * across_ * slices), share_of(job_.rows.output, piece / across_ % down_, down_),
            share_of(job_.columns.output, piece % across_, across_)};
  }

  // Reads the inputs of an area of the output.
  Correlation stage(Area area, Span channels, real* to) const {
    const auto part = [](const Window& w, Span outputs) {
      return Window{reach(w, outputs.count), outputs.count, w.kernel, w.stride, 0, w.dilation};
    };
    const Window rows = part(job_.rows, area.rows), columns = part(job_.columns, area.columns);
    job_.image.read({area.n,
                     {job_.rows.position(area.rows.first, 0), rows.input},
                     {job_.columns.position(area.columns.first, 0), columns.input}},
                    channels, {to, kLine, columns.input * kLine});
    return {1, kLine, 1, 1, rows, columns, Images::dense(to, rows.input, columns.input, kLine, false)};
  }

  int64_t slices, count, input_size, output_size;

 private:
  static constexpr int64_t kPixels =
      384;  // of the stage, unless the windows are so large that most would be read again

  static int64_t cuts(const Window& w, int64_t room) {
    return ceil_div(w.output, ceil_div(greater(room - w.span(), 2 * w.span()), w.stride));
  }

  const Correlation& job_;
  int64_t across_, down_;
};

// To [taps + 1, pitch], with the bias last.
void gather_filters(const Correlation& job, const Filters& filters, const real* bias, Span channels, int64_t pitch,
                    real* to) {
  const real* from = filters.data + channels.first * filters.stored_taps + filters.first;
  fill_zeros(to, (job.taps() + 1) * pitch);
  for (int64_t r = 0; r < job.rows.kernel; ++r)
    for (int64_t c = 0; c < job.columns.kernel; ++c, to += pitch)
      for (int64_t i = 0; i < channels.count; ++i)
        to[i] = from[i * filters.stored_taps + r * filters.row_step + c * filters.column_step];
  if (bias) copy_run(to, bias + channels.first, channels.count);
}

void correlate_staged(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  const Pieces pieces(job);
  const Nanoseconds cost = 2 * cost_of_products(work(job));
  const Tasks tasks{pieces.count, cost, threads_for(cost), pieces.input_size + pieces.output_size};
  const int64_t filter_size = (job.taps() + 1) * kLine;
  const auto prepare = [&](int64_t, Span slices, real* to) {
    for (int64_t slice = slices.first; slice < slices.end(); ++slice)
      gather_filters(job, filters, out.bias, pieces.channels_of(slice), kLine, to + slice * filter_size);
  };
  const auto correlate_piece = [&](int64_t, const real* prepared, int64_t piece, real* stage) {
    const Area area = pieces.area_of(piece);
    const Span channels = pieces.channels_of(pieces.slice_of(piece));
    const real* weights = prepared + pieces.slice_of(piece) * filter_size;
    const Images results = Images::dense(stage + pieces.input_size, area.rows.count, area.columns.count, kLine, false);
    correlate_lines(pieces.stage(area, channels, stage), weights, {results, weights + job.taps() * kLine},
                    {0, area.rows.count});
    out.images.write(area, channels, {results.data, kLine, results.row_stride});
  };
  tasks_with_filters(context, {1, pieces.slices * filter_size, pieces.slices}, prepare, tasks, correlate_piece);
}

void correlate(const Context& context, const Correlation& job, const Filters& filters, const Destination& out) {
  if (job.image.planar() || out.images.planar()) return correlate_staged(context, job, filters, out);
  const Scratch scratch(context, (job.taps() + 1) * job.groups * sizeof(real));
  gather_filters(job, filters, nullptr, {0, job.groups}, job.groups, scratch.as<real>());
  parallel_for(job.lines(), cost_of_products(work(job)), [&](int64_t begin, int64_t end) {
    correlate_lines(job, scratch.as<real>(), out, {begin, end - begin});
  });
}

int64_t partial_sums(const Correlation& job, int threads) { return lesser(threads, job.pixels()); }

void add_staged_gradient(const Correlation& job, const Images& dy, const Pieces& pieces, Span own, real* stage,
                         int64_t rows, real* sums) {
  real *gradient = stage + pieces.input_size, *totals = gradient + pieces.output_size;
  for (int64_t piece = own.first; piece < own.end(); ++piece) {
    const Area area = pieces.area_of(piece);
    const Span channels = pieces.channels_of(pieces.slice_of(piece));
    dy.read(area, channels, {gradient, kLine, area.columns.count * kLine});
    fill_zeros(totals, rows * kLine);
    add_gradient(pieces.stage(area, channels, stage), gradient, {0, area.rows.count}, totals);
    if (rows > job.taps())
      add_pixels(gradient, area.rows.count * area.columns.count, kLine, kLine, totals + job.taps() * kLine);
    for (int64_t row = 0; row < rows; ++row)
      add_pixels(totals + row * kLine, 1, 0, channels.count, sums + row * job.groups + channels.first);
  }
}

void weight_gradient(const Context& context, const Correlation& job, const Images& dy, const PartialSums& sums) {
  const Pieces pieces(job);
  const bool staged = job.image.planar() || dy.planar();
  const int64_t rows = job.taps() + sums.with_bias;
  const Tasks parts{sums.count, cost_of_products(work(job)), sums.threads,
                    staged ? pieces.input_size + pieces.output_size + rows * kLine : 0};
  tasks_with_scratch(context, parts, [&](int64_t part, real* stage, bool) {
    fill_zeros(sums[part], sums.size);
    if (staged)
      return add_staged_gradient(job, dy, pieces, share_of(pieces.count, part, sums.count), stage, rows, sums[part]);
    const Span lines = share_of(job.lines(), part, sums.count);
    for (int64_t line = lines.first; line < lines.end(); ++line) {
      add_gradient(job, dy.data, {line, 1}, sums[part]);
      if (sums.with_bias) add_pixels(dy.data + line * dy.row_stride, dy.width, job.groups, job.groups, sums.bias(part));
    }
  });
}

}  // namespace

constinit const Algorithm depthwise{work, correlate, partial_sums, weight_gradient};

}  // namespace pydl::cpu::PYDL_COPY
