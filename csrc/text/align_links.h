// From the posterior probabilities of both directions to the links of one pair.
#pragma once

#include "text/align_positions.h"
#include "text/sentences.h"

namespace pydl::text {

enum class Symmetrize { Posterior, GrowDiagFinalAnd, Intersection, Union, Forward, Reverse };

// In `forward` the target is observed, and in `reverse` the source. The links are sorted.
std::vector<Link> choose_links(Trellis& forward, Trellis& reverse, int sources, int targets, Symmetrize how);

}  // namespace pydl::text
