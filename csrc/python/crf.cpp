// The ops behind nn.CRF.
#include "ops/crf.h"

#include "python/bind.h"

namespace pydl::python {

void bind_crf(py::module_& module) {
  using Maybe = const OptionalTensor&;
  function(
      module, "_crf_log_likelihood",
      [](In emissions, In tags, Maybe mask, In moves) { return crf_log_likelihood(emissions, tags, mask, moves); },
      "emissions"_a, "tags"_a, "mask"_a, "moves"_a);
  function(
      module, "_crf_marginals",
      [](In emissions, Maybe mask, In moves) { return crf_marginals(emissions, mask, moves); }, "emissions"_a, "mask"_a,
      "moves"_a);
  function(
      module, "_crf_decode", [](In emissions, Maybe mask, In moves) { return crf_decode(emissions, mask, moves); },
      "emissions"_a, "mask"_a, "moves"_a);
}

}  // namespace pydl::python
