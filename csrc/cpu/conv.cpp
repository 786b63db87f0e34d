// Convolution and its gradients, each stated as correlations and given to the best algorithm.
#include "cpu/conv_folded.h"
#include "cpu/correlation.h"
#include "kernels/gemm.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

constexpr double kTinyWork = 2e4;      // in multiply-adds: choosing would take longer than it could save
constexpr int64_t kLongestLine = 384;  // that is not cut into bands

// The algorithms cut an image, and transform it, between its rows, so a single row can do better as a column.
bool is_line(const Correlation& job) {
  return job.image.height == 1 && job.image.row_fold.size == 1 && job.image.row_fold.padding == 0 &&
         job.rows.kernel == 1 && job.rows.output == 1 && job.rows.padding == 0;
}

Correlation turned(const Correlation& job) {
  return {job.batch, job.groups, job.inputs, job.outputs, job.columns, job.rows, job.image.turned()};
}

// Whether the kernel lies along one axis, and is padded as a causal one is: not at all, or fully. Winograd's method
// would let later positions change the rounding of earlier results.
bool may_be_causal(const Correlation& job) {
  const Window& along = job.rows.kernel == 1 ? job.columns : job.rows;
  return lesser(job.rows.kernel, job.columns.kernel) == 1 && (along.padding <= 0 || along.padding >= along.span() - 1);
}

// The way of least work to solve a job.
struct Plan {
  Plan(const Correlation& job, bool for_weights) : work(job.multiply_adds()) {
    if (job.inputs == 1 && job.outputs == 1 && job.groups > 1) {
      algorithm = &depthwise;
      return;
    }
    if (work < kTinyWork) return;
    const bool line = is_line(job);
    turns = line && job.columns.output > kLongestLine;
    work *= 0.9;  // a tie goes to the most exact
    consider(winograd, job, 1, false);
    const bool by_columns = for_weights || !may_be_causal(job);
    if (by_columns) consider(winograd_by_columns, line ? turned(job) : job, 1, line);
    if (for_weights || job.groups > 1 || job.columns.dilation > 1 || job.taps() == 0) return;
    for (int64_t pixels = 2; pixels * job.outputs <= kLanes && pixels <= job.columns.output; ++pixels) {
      const Correlation wide = widened(job, pixels);
      consider(direct, wide, pixels, false);
      if (by_columns) consider(winograd_by_columns, wide, pixels, false);
    }
  }

  void consider(const Algorithm& other, const Correlation& job, int64_t pixels, bool is_turned) {
    if (const double needed = other.work(job); needed < work)
      algorithm = &other, work = needed, widening = pixels, turns = is_turned;
  }

  const Algorithm* algorithm = &direct;
  double work;
  int64_t widening = 1;
  bool turns = false;
};

void correlate(const Context& context, const Correlation& job, Filters filters, const Destination& out) {
  const Plan plan(job, false);
  if (plan.widening > 1) return correlate_widened(context, *plan.algorithm, job, filters, out, plan.widening);
  if (!plan.turns) return plan.algorithm->correlate(context, job, filters, out);
  filters.row_step = filters.column_step;
  plan.algorithm->correlate(context, turned(job), filters, {out.images.turned(), out.bias});
}

// `work_of` gives the work of one of the three kernels, from the job of the convolution itself.
bool folding_wins(const Correlation& job, double (*work_of)(const Correlation&)) {
  if (job.groups > 1 || job.rows.stride * job.columns.stride == 1 || job.rows.dilation * job.columns.dilation > 1 ||
      job.multiply_adds() < kTinyWork)
    return false;
  const Correlation small = folded(job);
  // Moving a value of the image costs about 16 multiply-adds, and one of the weights, which is not vectorised, 64.
  const double moving = 16.0 * small.inputs * (small.pixels() + 4 * small.taps() * small.outputs);
  return work_of(small) + moving < 0.9 * work_of(job);
}

double forward_work(const Correlation& job) { return Plan(job, false).work; }

PYDL_INLINE int64_t weight_count(const Correlation& job) { return job.groups * job.outputs * job.inputs * job.taps(); }

// The input positions phase, phase + stride, ... meet only some of the taps. For them, the input gradient is a
// correlation of stride 1 over dy, with those taps in reverse order.
struct Phase {
  Phase(const Window& w, int64_t phase) {
    int64_t taps = 0;
    for (int64_t tap = 0; tap < w.kernel; ++tap) {
      if ((phase + w.padding - tap * w.dilation) % w.stride != 0) continue;
      if (taps++) tap_step = first_tap - tap;
      first_tap = tap;
    }
    window = {w.output,
              ceil_div(w.input - phase, w.stride),
              taps,
              1,
              (first_tap * w.dilation - phase - w.padding) / w.stride,
              greater(-tap_step * w.dilation / w.stride, 1)};
  }

  Window window;
  int64_t first_tap = 0, tap_step = 0;
};

// Calls visit(job, filters, its part of the image) for each phase of the gradient of the convolution `forward`.
template <class Visit>
void for_phases(const Correlation& forward, const Images& dy, const real* weights, const Visit& visit) {
  const Window &down = forward.rows, &across = forward.columns;
  const int64_t taps = forward.taps();
  for (int64_t r = 0; r < lesser(down.stride, down.input); ++r)
    for (int64_t c = 0; c < lesser(across.stride, across.input); ++c) {
      const Phase rows(down, r), columns(across, c);
      Images dx = forward.image;
      dx.data = dx.at(0, r, c), dx.height = rows.window.output, dx.width = columns.window.output;
      dx.row_stride *= down.stride, dx.column_stride *= across.stride;
      visit({forward.batch, forward.groups, forward.outputs, forward.inputs, rows.window, columns.window, dy},
            {weights, forward.inputs * taps, taps, taps, rows.first_tap * across.kernel + columns.first_tap,
             rows.tap_step * across.kernel, columns.tap_step},
            dx);
    }
}

double input_gradient_work(const Correlation& forward) {
  const Images dy = Images::dense(nullptr, forward.rows.output, forward.columns.output, forward.outputs, false);
  double work = 0;
  for_phases(forward, dy, nullptr,
             [&](const Correlation& job, const Filters&, const Images&) { work += forward_work(job); });
  return work;
}

void input_gradient(const Context& context, const Correlation& forward, const Images& dy, const real* weights,
                    const real* bias) {
  for_phases(forward, dy, weights, [&](const Correlation& job, const Filters& filters, const Images& dx) {
    correlate(context, job, filters, {dx, bias});
  });
}

// Adds up the partial sums, and writes them in the order of the weight: [groups * outputs, inputs * taps].
void gather_weight_gradient(const Correlation& job, const PartialSums& sums, real* dweight) {
  const int64_t channels = job.groups * job.outputs, taps = job.taps(), length = job.inputs * taps;
  parallel_for(ceil_div(length, kLanes), 0.3 * sums.size * sums.count, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kLanes; first < lesser(end * kLanes, length); first += kLanes) {
      const int64_t count = lesser(kLanes, length - first);
      int64_t rows[kLanes];
      for (int64_t i = 0; i < count; ++i) rows[i] = ((first + i) % taps * job.inputs + (first + i) / taps) * channels;
      for_vectors(channels, [&](int64_t channel, int64_t lanes) PYDL_LAMBDA {
        Vec square[kLanes];
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = Vec(0);
          for (int64_t part = 0; i < count && part < sums.count; ++part)
            square[i] += Vec::load(sums[part] + rows[i] + channel, lanes);
        }
        transpose(square);
        for (int64_t l = 0; l < lanes; ++l) square[l].store(dweight + (channel + l) * length + first, count);
      });
    }
  });
}

void weight_gradient(const Context& context, const Correlation& given, const Images& dy, real* dweight, real* dbias) {
  const Plan plan(given, true);
  const Correlation job = plan.turns ? turned(given) : given;
  const int threads = threads_for(cost_of_products(plan.algorithm->work(job)));
  const int64_t count = plan.algorithm->partial_sums(job, threads);
  const int64_t size = weight_count(job), stride = round_up(size + dy.channels, kLine);
  const Scratch scratch(context, count * stride * sizeof(real));
  const PartialSums sums{scratch.as<real>(), count, size, stride, threads, dbias != nullptr};
  for (int64_t part = 0; dbias && part < count; ++part) fill_zeros(sums.bias(part), dy.channels);
  plan.algorithm->weight_gradient(context, job, plan.turns ? dy.turned() : dy, sums);
  gather_weight_gradient(job, sums, dweight);
  if (!dbias) return;
  fill_zeros(dbias, dy.channels);
  add_pixels(sums.bias(0), count, stride, dy.channels, dbias);
}

Correlation forward_job(const ConvShape& s, const void* x, bool planar) {
  return {s.batch,
          s.groups,
          s.in_channels / s.groups,
          s.out_channels / s.groups,
          s.rows,
          s.columns,
          Images::dense(x, s.rows.input, s.columns.input, s.in_channels, planar)};
}

Images outputs_of(const ConvShape& s, const void* y, bool planar) {
  return Images::dense(y, s.rows.output, s.columns.output, s.out_channels, planar);
}

template <class Contract>
bool is_matrix_product(const Contract& conv) {
  return conv.shape.is_pointwise() && !conv.planar.x && !conv.planar.y;
}

}  // namespace

template <>
void Backend::run(const Context& context, const ConvForward& conv) {
  const Correlation job = forward_job(conv.shape, conv.x, conv.planar.x);
  if (is_matrix_product(conv))
    return run(context, Gemm{1,
                             job.pixels(),
                             job.outputs,
                             job.inputs,
                             {conv.x, job.inputs, 1},
                             {conv.weight, 1, job.inputs},
                             conv.bias,
                             conv.y});
  const FlushDenormals flush;
  const Destination out{outputs_of(conv.shape, conv.y, conv.planar.y), static_cast<const real*>(conv.bias)};
  if (!folding_wins(job, forward_work)) return correlate(context, job, Filters::dense(job, conv.weight), out);
  const Correlation small = folded(job);
  const Scratch weights(context, weight_count(small) * sizeof(real));
  fold_weights(context, job, static_cast<const real*>(conv.weight), weights.as<real>());
  correlate(context, small, Filters::dense(small, weights.as<real>()), out);
}

template <>
void Backend::run(const Context& context, const ConvBackwardInput& conv) {
  const Correlation job = forward_job(conv.shape, conv.dx, conv.planar.x);
  if (is_matrix_product(conv))
    return run(context, Gemm{1,
                             job.pixels(),
                             job.inputs,
                             job.outputs,
                             {conv.dy, job.outputs, 1},
                             {conv.weight, job.inputs, 1},
                             conv.bias,
                             conv.dx});
  const FlushDenormals flush;
  const Images dy = outputs_of(conv.shape, conv.dy, conv.planar.y);
  const auto *weights = static_cast<const real*>(conv.weight), *bias = static_cast<const real*>(conv.bias);
  if (!folding_wins(job, input_gradient_work)) return input_gradient(context, job, dy, weights, bias);
  Correlation small = folded(job);
  const Scratch small_weights(context, weight_count(small) * sizeof(real));
  const Scratch small_dx(context, job.batch * small.rows.input * small.columns.input * small.inputs * sizeof(real));
  small.image = Images::dense(small_dx.as<real>(), small.rows.input, small.columns.input, small.inputs, false);
  fold_weights(context, job, weights, small_weights.as<real>());
  input_gradient(context, small, dy, small_weights.as<real>(), nullptr);
  unfold_image(job, small_dx.as<real>(), bias);
}

template <>
void Backend::run(const Context& context, const ConvBackwardWeight& conv) {
  const Correlation job = forward_job(conv.shape, conv.x, conv.planar.x);
  if (is_matrix_product(conv) && !conv.dbias)
    return run(context, Gemm{1,
                             job.outputs,
                             job.inputs,
                             job.pixels(),
                             {conv.dy, 1, job.outputs},
                             {conv.x, job.inputs, 1},
                             nullptr,
                             conv.dweight});
  const FlushDenormals flush;
  const Images dy = outputs_of(conv.shape, conv.dy, conv.planar.y);
  real *dweight = static_cast<real*>(conv.dweight), *dbias = static_cast<real*>(conv.dbias);
  if (!folding_wins(job, forward_work)) return weight_gradient(context, job, dy, dweight, dbias);
  const Correlation small = folded(job);
  const Scratch weights(context, weight_count(small) * sizeof(real));
  weight_gradient(context, small, dy, weights.as<real>(), dbias);
  unfold_weights(context, job, weights.as<real>(), dweight);
}

}  // namespace pydl::cpu::PYDL_COPY
