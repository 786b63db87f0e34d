#include "text/align_links.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace pydl::text {
namespace {

using Links = std::vector<Link>;

// Each observed word's likeliest state, unless it more likely has none.
Links likeliest(Trellis& trellis, int observed, int states, bool target_observed) {
  Links links;
  for (int word = 0; word < observed; ++word) {
    const float* cells = trellis.row(word);
    const int best = static_cast<int>(std::max_element(cells, cells + states) - cells);
    if (cells[best] > trellis.unaligned(word)) links.push_back(target_observed ? Link{best, word} : Link{word, best});
  }
  std::ranges::sort(links);
  return links;
}

// Koehn's heuristic. From the links of both directions it grows into neighbouring links of either that align a new
// word, and at last takes those that align two new words.
Links grow(Links links, const Links& either, int sources, int targets) {
  std::vector<bool> source_done(sources), target_done(targets), taken((sources + 2) * (targets + 2));
  const auto cell = [&](int source, int target) { return taken[(source + 1) * (targets + 2) + target + 1]; };
  const auto mark = [&](Link link) {
    source_done[link.source] = true, target_done[link.target] = true, cell(link.source, link.target) = true;
  };
  const auto touches = [&](Link link) {
    for (int k = 0; k < 9; ++k)
      if (cell(link.source + k / 3 - 1, link.target + k % 3 - 1)) return true;
    return false;
  };
  std::ranges::for_each(links, mark);
  for (size_t known = 0; std::exchange(known, links.size()) < links.size();)
    for (const Link link : either)
      if (!(source_done[link.source] && target_done[link.target]) && touches(link)) mark(link), links.push_back(link);
  for (const Link link : either)
    if (!source_done[link.source] && !target_done[link.target]) mark(link), links.push_back(link);
  std::ranges::sort(links);
  return links;
}

}  // namespace

Links choose_links(Trellis& forward, Trellis& reverse, int sources, int targets, Symmetrize how) {
  Links both, either;
  if (how == Symmetrize::Posterior) {
    // Their geometric mean is above a half.
    for (int i = 0; i < sources; ++i)
      for (int j = 0; j < targets; ++j)
        if (forward.row(j)[i] * reverse.row(i)[j] > 0.25f) both.push_back({i, j});
    return both;
  }
  Links of_targets = likeliest(forward, targets, sources, true);
  Links of_sources = likeliest(reverse, sources, targets, false);
  if (how == Symmetrize::Forward) return of_targets;
  if (how == Symmetrize::Reverse) return of_sources;
  std::ranges::set_intersection(of_targets, of_sources, std::back_inserter(both));
  std::ranges::set_union(of_targets, of_sources, std::back_inserter(either));
  if (how == Symmetrize::GrowDiagFinalAnd) return grow(both, either, sources, targets);
  return how == Symmetrize::Union ? either : both;
}

}  // namespace pydl::text
