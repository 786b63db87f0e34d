// How the resident kernels share out a recurrent layer. One launch takes all steps, with the weights on the chip.
//
// A block holds the gates' rows of weight_hh for a few hidden units. The `members` blocks that cover all units form a
// group, which takes its own rows of the batch and waits for no other group. It takes them a chunk at a time, through
// all steps. A chunk is a few tiles of rows, so that a block has one to work on while another's results travel.
#pragma once

#include <optional>

#include "cuda/backend.h"
#include "kernels/recurrent.h"

namespace pydl::cuda::recurrent {

// Half of a block's warps multiply. The other half have a thread for each unit of each row of a tile.
inline constexpr int kRoleWarps = 8, kRoleThreads = 32 * kRoleWarps, kBlockThreads = 2 * kRoleThreads;
inline constexpr int kPanel = 32, kProductRows = 8;  // the side of a panel of weights, and the rows of one product
inline constexpr int kMostRows = 2 * kProductRows;   // of a tile in forward; in backward it is one product
inline constexpr int kMostOwn = 4;                   // panels along a block's rows of the weights
inline constexpr int kMostParts = 8;                 // for one of the `sharers`

struct Plan {
  bool split;           // float32-accurate products, and not TF32's digits
  int units;            // of a block; a multiple of 4
  int members, groups;  // in each direction
  int directions;       // in one launch
  int chunks;           // of a group
  int tiles, rows;      // of a chunk, and of a tile
  int own, columns;     // a block's panels along its own rows of weight_hh, and along their columns
  int sharers, parts;   // in backward, the threads that collect the members' parts of four units, and how many each
  int scratch_floats;   // of the shared memory through which the two halves of a block talk
  size_t shared_bytes;
  int box_words;  // of the mail for one tile and step
};

// Nothing if the weights do not fit the card, or if a launch for each step is quicker.
std::optional<Plan> make_plan(const Properties& card, const RecurrentShape& shape, bool forward);

void run_resident(const Context& context, const RecurrentForward& r, const Plan& plan);
void run_resident(const Context& context, const RecurrentBackward& r, const Plan& plan);

}  // namespace pydl::cuda::recurrent
