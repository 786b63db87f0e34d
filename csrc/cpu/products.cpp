#include "kernels/products.h"

#include "cpu/backend.h"
#include "cpu/items.h"

namespace pydl::cpu::PYDL_COPY {

template <>
void Backend::run(const Context&, const Trace& trace) {
  trace.work<real>(0, Team{});
}

template <>
void Backend::run(const Context&, const Cross& cross) {
  run_items<real>(cross, 1.5 * static_cast<double>(cross.outer * cross.inner));
}

}  // namespace pydl::cpu::PYDL_COPY
