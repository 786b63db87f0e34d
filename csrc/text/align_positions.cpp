#include "text/align_positions.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/compiler.h"

namespace pydl::text {
namespace {

constexpr int kLanes = 4, kNear = 2 * kReach + 1;
// Zeros on both sides of a row of positions, so that a jump needs no test of its bounds.
constexpr int kMargin = round_up(kReach + kLanes, kLanes);
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

Lanes load(const float* at) {
  Lanes lanes;
  std::memcpy(&lanes, at, sizeof lanes);
  return lanes;
}
void store(float* at, Lanes lanes) { std::memcpy(at, &lanes, sizeof lanes); }
float sum(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

// What near jumps bring to a position from those around it: forwards in time with kSign -1, backwards with 1.
template <int kSign>
PYDL_INLINE Lanes spread(const float* at, const Lanes* weights) {
  Lanes parts[3] = {};
#pragma GCC unroll 16
  for (int k = 0; k < kNear; ++k) parts[k % 3] += weights[k] * load(at + kSign * (k - kReach));
  return parts[0] + parts[1] + parts[2];
}

}  // namespace

// A row has room for the position beyond the last state.
void Trellis::reset(int observed, int states) {
  observed_ = observed, states_ = states, stride_ = round_up(states + 1, kLanes);
  cells_.assign(static_cast<size_t>(observed + 1) * stride_, 0);
  unaligned_.assign(observed + 1, 0);
}

double Trellis::model1() {
  double likelihood = 0;
  for (int word = 0; word < observed_; ++word) {
    float* cells = row(word);
    Lanes aligned = {};
    for (int i = 0; i < stride_; i += kLanes) aligned += load(cells + i);
    const float total = sum(aligned) / states_ + unaligned_[word], scale = 1 / (total * states_);
    for (int i = 0; i < stride_; i += kLanes) store(cells + i, load(cells + i) * scale);
    unaligned_[word] /= total;
    likelihood += std::log(total);
  }
  return likelihood;
}

// Far jumps are equally likely, so a step costs kNear products a state and not one for each pair of states.
// The end is one more observed word, which only the position beyond the last state gives. Position -1 is the start.
double Trellis::hmm(const Jumps& jumps, Jumps& expected) {
  const int steps = observed_ + 1, width = stride_ + 2 * kMargin;
  work_.assign(static_cast<size_t>(2 * steps + 5) * width, 0);
  scales_.resize(steps);
  const auto line = [&](int index) { return work_.data() + static_cast<size_t>(index) * width + kMargin; };
  float *share = line(0), *leaving = line(1), *after = line(2), *wanted = line(3);
  const auto arrived = [&](int step) { return line(5 + 2 * step); };  // by a jump in this step
  const auto before = [&](int step) { return line(4 + 2 * step); };   // where the model is before this step

  Lanes near[kNear];
  for (int k = 0; k < kNear; ++k) near[k] = jumps[k] + Lanes{};
  const float far = jumps[kNear] / (states_ + 1);
  for (int i = -1; i < states_; ++i) {
    const auto first = jumps.begin() + std::max(0, kReach - i);
    share[i] = 1 / std::accumulate(first, jumps.begin() + std::min(kNear, kReach + states_ + 1 - i), jumps[kNear]);
  }
  row(observed_)[states_] = 1;
  const auto leave = [&](int step) {
    Lanes total = {};
    for (int i = -kLanes; i < stride_; i += kLanes) {
      const Lanes mass = load(before(step) + i) * load(share + i);
      store(leaving + i, mass), total += mass;
    }
    return sum(total) * far;
  };

  double likelihood = 0;
  before(0)[-1] = 1;
  for (int step = 0; step < steps; ++step) {
    const float anywhere = leave(step), stay = unaligned_[step], *cells = row(step);
    Lanes total = {};
    for (int i = 0; i < stride_; i += kLanes) {
      const Lanes mass = (spread<-1>(leaving + i, near) + anywhere) * load(cells + i);
      store(arrived(step) + i, mass), total += mass;
    }
    const float scale = scales_[step] = 1 / (sum(total) + stay);
    for (int i = -kLanes; i < stride_; i += kLanes)
      store(before(step + 1) + i, (load(arrived(step) + i) + load(before(step) + i) * stay) * scale);
    likelihood -= std::log(scale);
  }

  Lanes counts[kNear] = {};
  expected[kNear] = 0;
  after[states_] = 1;
  for (int step = steps - 1; step >= 0; --step) {
    const float scale = scales_[step], stay = unaligned_[step] * scale;
    float* cells = row(step);
    Lanes total = {}, stayed = {};
    for (int i = 0; i < stride_; i += kLanes) {
      const Lanes rest = load(after + i) * scale, worth = rest * load(cells + i);
      store(wanted + i, worth), total += worth;
      store(cells + i, rest * load(arrived(step) + i));
    }
    const float anywhere = sum(total) * far;
    expected[kNear] += leave(step) * sum(total);
    for (int i = -kLanes; i < stride_; i += kLanes) {
      const Lanes mass = load(leaving + i), kept = load(after + i) * stay;
#pragma GCC unroll 16
      for (int k = 0; k < kNear; ++k) counts[k] += mass * load(wanted + i + k - kReach);
      store(after + i, kept + (spread<1>(wanted + i, near) + anywhere) * load(share + i));
      stayed += kept * load(before(step) + i);
    }
    unaligned_[step] = sum(stayed);
  }
  for (int k = 0; k < kNear; ++k) expected[k] = sum(counts[k]) * jumps[k];
  return likelihood;
}

}  // namespace pydl::text
