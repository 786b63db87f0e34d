#include "cpu/dispatch.h"

#include <cstdlib>

#include "core/error.h"
#include "cpu/generic/backend.h"
#include "cpu/tables.h"

namespace pydl::cpu {
namespace {

struct Isa {
  const char* name;
  int vector_bytes;
  bool (*supported)();
  const RealKernels* kernels;
  void (*transpose)(const Tile&);
};

// Slowest first. The compiler's checks include the operating system's support for the registers.
constexpr Isa kIsas[] = {
#if defined(__x86_64__)
    {"baseline", 16, [] { return true; }, &baseline::kernels, baseline::transpose_tile},
    {"avx2", 32, [] { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }, &avx2::kernels,
     avx2::transpose_tile},
    {"avx512", 64,
     [] {
       return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
              __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
     },
     &avx512::kernels, avx512::transpose_tile},
#else
    {"neon", 16, [] { return true; }, &baseline::kernels, baseline::transpose_tile},
#endif
};

constexpr GenericKernels kGenericKernels = GenericKernels::of<generic::Backend>();
const Isa* active = kIsas;

const Isa& isa_named(const std::string& name) {
  if (name == "baseline") return kIsas[0];
  std::string choices;
  for (const std::string& supported : supported_isas()) choices += (choices.empty() ? "" : ", ") + supported;
  for (const Isa& isa : kIsas) {
    if (name != isa.name) continue;
    PYDL_CHECK(Runtime, isa.supported(), "PYDL_CPU_ISA=", name,
               ": this CPU lacks that instruction set; unset it or use ", "one of ", choices);
    return isa;
  }
  fail(ErrorKind::Value, "PYDL_CPU_ISA=", name, ": unknown instruction set; unset it or use one of ", choices);
}

}  // namespace

void install() {
  const char* forced = std::getenv("PYDL_CPU_ISA");
  active = &isa_named(forced && *forced ? forced : supported_isas().back());
  generic::vector_bytes = active->vector_bytes;
  set_kernels(DeviceType::Cpu, {&kGenericKernels, active->kernels, &float64::kernels});
}

std::string active_isa() { return active->name; }

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : kIsas)
    if (isa.supported()) names.emplace_back(isa.name);
  return names;
}

int generic::vector_bytes = 16;

void generic::transpose_words(const Tile& tile) { active->transpose(tile); }

}  // namespace pydl::cpu
