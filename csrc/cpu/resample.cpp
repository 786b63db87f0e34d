// Resizing and its transpose, as one sparse matrix for each axis. A row of the result is first blended from whole rows
// of the source into a buffer, and then along itself: by vectors of channels if there are enough, and otherwise by
// permuting the stretch of the buffer that a vector of the result draws on.
#include "kernels/resample.h"

#include "cpu/simd/vec.h"
#include "cpu/walk.h"

namespace pydl::cpu::PYDL_COPY {
namespace {

struct Term {
  int64_t offset;
  real weight;
};

// For each place along an axis of the result, the terms that make it. `unit` is the source's stride.
class AxisTerms {
 public:
  AxisTerms(const Context& context, const ResampledAxis& axis, bool transposed, int64_t unit)
      : size(transposed ? axis.input : axis.output),
        source_size(transposed ? axis.output : axis.input),
        memory_(context, (size + 2) * sizeof(int64_t) + axis.output * FilterTaps<real>::most(axis) * sizeof(Term)),
        starts_(memory_.as<int64_t>()),
        terms_(reinterpret_cast<Term*>(starts_ + size + 2)) {
    starts_[0] = starts_[1] = 0;
    if (transposed) {
      // A counting sort by input, during which starts_[i + 1] is the next free place of input i.
      for (int64_t i = 0; i < size; ++i) starts_[i + 2] = 0;
      for (int64_t out = 0; out < axis.output; ++out) {
        const FilterTaps<real> taps(axis, out);
        for (int64_t tap = 0; tap < taps.count(); ++tap) ++starts_[taps.index(tap) + 2];
      }
      for (int64_t i = 0; i < size; ++i) starts_[i + 2] += starts_[i + 1];
    }
    for (int64_t out = 0; out < axis.output; ++out) {
      const FilterTaps<real> taps(axis, out);
      if (!transposed) starts_[out + 1] = starts_[out];
      for (int64_t tap = 0; tap < taps.count(); ++tap) {
        const int64_t in = taps.index(tap);
        terms_[starts_[(transposed ? in : out) + 1]++] = {(transposed ? out : in) * unit, taps.weight(tap)};
      }
    }
    for (int64_t i = 0; i < size; ++i) most = greater(most, count(i));
  }

  const Term* of(int64_t place) const { return terms_ + starts_[place]; }
  int64_t count(int64_t place) const { return starts_[place + 1] - starts_[place]; }
  double mean_count() const { return static_cast<double>(starts_[size]) / static_cast<double>(size); }

  const int64_t size, source_size;
  int64_t most = 0;

 private:
  Scratch memory_;
  int64_t* starts_;
  Term* terms_;
};

template <int kVectors>
PYDL_INLINE void blend_vectors(real* out, const real* in, const Term* terms, int64_t count, int64_t lanes) {
  Vec sums[kVectors];
  for (int v = 0; v < kVectors; ++v)
    sums[v] = count ? Vec::load(in + terms->offset + v * kLanes, lanes) * Vec(terms->weight) : Vec(0);
  for (int64_t t = 1; t < count; ++t)
    for (int v = 0; v < kVectors; ++v)
      sums[v] = fma(Vec::load(in + terms[t].offset + v * kLanes, lanes), Vec(terms[t].weight), sums[v]);
  for (int v = 0; v < kVectors; ++v) sums[v].store(out + v * kLanes, lanes);
}

// out[i] = the sum over the terms of weight * in[offset + i], for i < length.
PYDL_INLINE void blend(real* out, const real* in, const Term* terms, int64_t count, int64_t length) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= length; i += 4 * kLanes) blend_vectors<4>(out + i, in + i, terms, count, kLanes);
  for (; i + kLanes <= length; i += kLanes) blend_vectors<1>(out + i, in + i, terms, count, kLanes);
  if (i < length) blend_vectors<1>(out + i, in + i, terms, count, length - i);
}

// One term for each lane of a vector of the result.
struct LaneTerms {
  // How many elements from `first` on a permutation can reach. Narrow vectors are filled lane by lane as quickly.
  static constexpr int64_t kWindow = kVectorBytes > 16 ? 2 * kLanes : 0;

  NativeBits places;  // from `first` on
  Vec weights;
  Mask used;
  int64_t first;
  bool near, last;

  PYDL_INLINE Vec read(const real* row) const {
    row += first;
#if defined(__AVX512F__)
    if (near) return Native(_mm512_permutex2var_ps(Vec::load(row).raw, (__m512i)places, Vec::load(row + kLanes).raw));
#elif defined(__AVX2__)
    if (near)
      return Native(_mm256_blendv_ps(_mm256_permutevar8x32_ps(Vec::load(row).raw, (__m256i)places),
                                     _mm256_permutevar8x32_ps(Vec::load(row + kLanes).raw, (__m256i)places),
                                     (__m256)(places << 28)));
#endif
    return gather(row, std::make_integer_sequence<int, kLanes>{});
  }

  template <int... kLane>
  PYDL_INLINE Vec gather(const real* row, std::integer_sequence<int, kLane...>) const {
    return Native{row[places[kLane]]...};
  }
};

// The terms of a row that has few channels, by vectors of the result.
class RowTerms {
 public:
  RowTerms(const Context& context, const AxisTerms& columns, int64_t inner, bool wanted)
      : length_(wanted ? columns.size * inner : 0), memory_(context, bytes_for(columns, inner)) {
    LaneTerms* next = memory_.as<LaneTerms>();
    for (int64_t i = 0, column = 0, channel = 0; i < length_; i += kLanes) {
      const int64_t lanes = lesser(kLanes, length_ - i);
      const Term* terms[kLanes];
      int64_t counts[kLanes], channels[kLanes], most = 1;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        terms[lane] = columns.of(column), counts[lane] = columns.count(column), channels[lane] = channel;
        most = greater(most, counts[lane]);
        if (++channel == inner) channel = 0, ++column;
      }
      for (int64_t t = 0; t < most; ++t, ++next) {
        int64_t first = INT64_MAX, last = 0;
        for (int64_t lane = 0; lane < lanes; ++lane)
          if (t < counts[lane])
            first = lesser(first, terms[lane][t].offset), last = greater(last, terms[lane][t].offset + channels[lane]);
        first = lesser(first, last);
        NativeBits places{};
        Native weights{}, used{};
        for (int64_t lane = 0; lane < lanes; ++lane) {
          if (t >= counts[lane]) continue;
          places[lane] = terms[lane][t].offset + channels[lane] - first;
          weights[lane] = terms[lane][t].weight;
          used[lane] = 1;
        }
        *next = {places, weights, Vec(used) != Vec(0), first, last - first < LaneTerms::kWindow, t + 1 == most};
      }
    }
  }

  // May read kWindow elements past the end of `in`.
  PYDL_INLINE void apply(real* out, const real* in) const {
    const LaneTerms* terms = memory_.as<LaneTerms>();
    for_vectors(length_, [&](int64_t i, int64_t n) PYDL_LAMBDA {
      Vec sum = select(terms->used, terms->read(in) * terms->weights, Vec(0));
      while (!terms++->last) sum = select(terms->used, fma(terms->read(in), terms->weights, sum), sum);
      sum.store(out + i, n);
    });
  }

 private:
  size_t bytes_for(const AxisTerms& columns, int64_t inner) const {
    int64_t count = 1;
    for (int64_t i = 0; i < length_; i += kLanes) {
      int64_t most = 1;
      for (int64_t column = i / inner, last = (lesser(i + kLanes, length_) - 1) / inner; column <= last; ++column)
        most = greater(most, columns.count(column));
      count += most;
    }
    return count * sizeof(LaneTerms);
  }

  int64_t length_;
  Scratch memory_;
};

// Resamples a few rows along their one axis. Their terms would be used too seldom to be worth keeping.
template <Filter kFilter>
void resample_lines(const Resample& job) {
  constexpr int64_t kTaps = kFilter == Filter::Linear ? 2 : 1, kBlock = 128;
  const int64_t input = job.axes[2].input, output = job.axes[2].output;
  const real* const from = static_cast<const real*>(job.in);
  real* const to = static_cast<real*>(job.out);
  const auto run = [&](int64_t begin, int64_t end) {
    const ResampledAxis axis{kFilter, job.axes[2].corners, input, output, job.axes[2].step};
    Term terms[kBlock][kTaps];
    for (; begin < end; begin += kBlock) {
      const int64_t count = lesser(kBlock, end - begin);
      for (int64_t i = 0; i < count; ++i) {
        const FilterTaps<real> taps(axis, begin + i);
        for (int64_t t = 0; t < kTaps; ++t) terms[i][t] = {taps.index(t), taps.weight(t)};
      }
      for (int64_t row = 0; row < job.outer; ++row) {
        const int64_t line = row * input, place = row * output + begin;
        for (int64_t i = 0; job.transposed && i < count; ++i)
          for (const Term& term : terms[i]) to[line + term.offset] += term.weight * from[place + i];
        for (int64_t i = 0; !job.transposed && i < count; ++i) {
          real sum = -0.0;
          for (const Term& term : terms[i]) sum += term.weight * from[line + term.offset];
          to[place + i] = sum;
        }
      }
    }
  };
  if (job.transposed) __builtin_memset(to, 0, job.outer * input * sizeof(real));
  parallel_ranges(output, job.transposed ? output : kBlock, static_cast<double>(output * (1 + job.outer)), run);
}

}  // namespace

template <>
void Backend::run(const Context& context, const Resample& job) {
  const int64_t inner = job.inner;
  if (job.axes[0].filter == Filter::None && job.axes[1].filter == Filter::None &&
      job.axes[0].input * job.axes[1].input * inner == 1 && job.outer <= 16) {
    if (job.axes[2].filter == Filter::Nearest) return resample_lines<Filter::Nearest>(job);
    if (job.axes[2].filter == Filter::NearestExact) return resample_lines<Filter::NearestExact>(job);
    if (job.axes[2].filter == Filter::Linear) return resample_lines<Filter::Linear>(job);
  }
  const AxisTerms columns(context, job.axes[2], job.transposed, inner);
  const int64_t in_length = columns.source_size * inner, out_length = columns.size * inner;
  const AxisTerms rows(context, job.axes[1], job.transposed, in_length);
  const AxisTerms slices(context, job.axes[0], job.transposed, rows.source_size * in_length);
  const int64_t in_volume = slices.source_size * rows.source_size * in_length;
  // A lane's place has 32 bits.
  const bool by_channels = 2 * inner >= kLanes + (kLanes <= 4) || in_length > INT32_MAX;
  // Whether few columns are read, and only those are worth blending.
  const bool skips = by_channels && 2 * (columns.of(columns.size) - columns.of(0)) <= columns.source_size;
  const RowTerms row_terms(context, columns, inner, !by_channels);

  const int64_t count = job.outer * slices.size * rows.size;
  const double terms = static_cast<double>(in_length) * rows.mean_count() * slices.mean_count() +
                       2 * static_cast<double>(out_length) * columns.mean_count();
  const Nanoseconds cost =
      static_cast<double>(count) * (6 + terms * 0.6 / kLanes + 0.05 * static_cast<double>(out_length));
  const int threads = threads_for(cost);
  // Several short rows are blended before any is read, since a load that straddles fresh stores must wait for them.
  constexpr int64_t kMostRows = 8;
  const int64_t at_once = lesser(greater(1024 / in_length, 1), kMostRows), pitch = round_up(in_length, kLine);
  const int64_t buffer_bytes = round_up((at_once * pitch + LaneTerms::kWindow) * sizeof(real), 64);
  const int64_t own_bytes = round_up(buffer_bytes + slices.most * rows.most * sizeof(Term), 64);
  const Scratch scratch(context, threads * own_bytes);
  const real* const in = static_cast<const real*>(job.in);

  const int64_t parts = parts_for(count, cost);
  parallel_tasks(parts, cost, threads, [&](int64_t part, int worker) {
    real* const buffer = reinterpret_cast<real*>(scratch.as<char>() + worker * own_bytes);
    Term* const products = reinterpret_cast<Term*>(scratch.as<char>() + worker * own_bytes + buffer_bytes);
    const int64_t begin = count * part / parts, end = count * (part + 1) / parts;
    int64_t row = begin % rows.size, slice = begin / rows.size % slices.size;
    int64_t volume = begin / rows.size / slices.size * in_volume;
    real* out = static_cast<real*>(job.out) + begin * out_length;
    for (int64_t left = end - begin; left > 0; left -= at_once) {
      const real* blended[kMostRows];
      for (int64_t i = 0; i < lesser(left, at_once); ++i) {
        const Term* mix = rows.of(row);
        int64_t mixed = rows.count(row), start = volume;
        if (job.axes[0].filter == Filter::None) {
          start += slices.of(slice)->offset;
        } else {
          Term* next = products;
          for (const Term* z = slices.of(slice); mixed && z != slices.of(slice + 1); ++z)
            for (int64_t y = 0; y < mixed; ++y) *next++ = {z->offset + mix[y].offset, z->weight * mix[y].weight};
          mix = products, mixed = next - products;
        }
        if (mixed == 1 && mix->weight == 1 &&
            (by_channels || start + mix->offset + in_length + LaneTerms::kWindow <= job.outer * in_volume)) {
          blended[i] = in + start + mix->offset;
        } else {
          if (!skips) blend(buffer + i * pitch, in + start, mix, mixed, in_length);
          for (const Term* x = columns.of(0); skips && x != columns.of(columns.size); ++x)
            blend(buffer + i * pitch + x->offset, in + start + x->offset, mix, mixed, inner);
          blended[i] = buffer + i * pitch;
        }
        if (++row < rows.size) continue;
        row = 0;
        if (++slice == slices.size) slice = 0, volume += in_volume;
      }
      for (int64_t i = 0; i < lesser(left, at_once); ++i, out += out_length) {
        if (!by_channels) {
          row_terms.apply(out, blended[i]);
          continue;
        }
        for (int64_t column = 0; column < columns.size; ++column)
          blend(out + column * inner, blended[i], columns.of(column), columns.count(column), inner);
      }
    }
  });
}

}  // namespace pydl::cpu::PYDL_COPY
