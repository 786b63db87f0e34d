// One direction of a word alignment, for one pair of sentences. Each observed word comes from a word of the other
// sentence, its state, or from none. These models say which states are likely before any word is seen.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace pydl::text {

// Jumps from -kReach to kReach have a weight each. The last weight is that of a jump to anywhere.
inline constexpr int kReach = 7, kJumpKinds = 2 * kReach + 2;
using Jumps = std::array<float, kJumpKinds>;

class Trellis {
 public:
  // Afterwards the caller fills `row` and `unaligned` with the probability of each observed word, given each state
  // and given none. The first includes the chance that a word has a state, and the second that it has none.
  void reset(int observed, int states);
  float* row(int word) { return cells_.data() + static_cast<size_t>(word) * stride_; }
  float& unaligned(int word) { return unaligned_[word]; }

  // Both replace those numbers by posterior probabilities, and return the log likelihood.
  // IBM Model 1: all states are equally likely.
  double model1();
  // A hidden Markov model that jumps from before the first state to beyond the last; an unaligned word stays where it
  // is. `expected` gets the expected number of jumps of each kind.
  double hmm(const Jumps& jumps, Jumps& expected);

 private:
  int observed_ = 0, states_ = 0, stride_ = 0;
  std::vector<float> cells_, unaligned_, scales_, work_;
};

}  // namespace pydl::text
