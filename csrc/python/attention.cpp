// The kernels under the attention functions of pydl.nn.functional.
#include "ops/attention.h"

#include "python/bind.h"

namespace pydl::python {

void bind_attention(py::module_& module) {
  function(
      module, "_attention",
      [](In query, In key, In value, const OptionalTensor& mask, double scale, double dropout, int64_t reach) {
        return attention(query, key, value, mask, {scale, dropout, reach});
      },
      "query"_a, "key"_a, "value"_a, "mask"_a, "scale"_a, "dropout"_a, "reach"_a);
  function(module, "_additive_scores", additive_scores, "query"_a, "key"_a, "weight"_a);
}

}  // namespace pydl::python
