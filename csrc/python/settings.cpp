// Settings of the whole process, and facts about the machine.
#include "core/allocator.h"
#include "core/cpu_count.h"
#include "core/system_memory.h"
#include "core/thread_pool.h"
#include "cpu/dispatch.h"
#include "python/bind.h"

namespace pydl::python {

void bind_settings(py::module_& module) {
  static constexpr std::string_view kPrecisions[] = {"highest", "high", "medium"};
  function(module, "get_float32_matmul_precision", [] { return kPrecisions[static_cast<int>(matmul_precision())]; });
  function(
      module, "set_float32_matmul_precision",
      [](std::string_view name) {
        const auto* found = std::find(std::begin(kPrecisions), std::end(kPrecisions), name);
        PYDL_CHECK(Value, found != std::end(kPrecisions), "precision must be highest, high or medium, got ", name);
        set_matmul_precision(static_cast<Precision>(found - kPrecisions));
      },
      "precision"_a);
  function(module, "get_default_dtype", default_dtype);
  function(module, "set_default_dtype", set_default_dtype, "d"_a);
  function(module, "get_num_threads", num_threads);
  function(module, "set_num_threads", set_num_threads, "count"_a);

  function(module, "_cpu_isa", cpu::active_isa);
  function(module, "_cpu_isas", cpu::supported_isas);
  function(module, "_cgroup_cpu_quota", cgroup_cpu_quota, "root"_a);
  function(
      module, "_system_memory",
      [](const std::string& root) {
        const SystemMemory memory = system_memory(root);
        return std::pair(memory.total, memory.available);
      },
      "root"_a = "");
  function(module, "_empty_host_cache", empty_host_cache);
  function(module, "_host_memory", [] {
    const HostMemory memory = host_memory();
    return std::tuple(memory.live, memory.cached, memory.peak);
  });
}

}  // namespace pydl::python
