// Records which edges of the C++ parsers an input takes, for the fuzzer. GCC has only this hook, which libFuzzer lacks.
#include <cstdint>

extern "C" {

__attribute__((visibility("default"))) uint8_t pydl_edges[1 << 14];

__attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc() {
  static uint32_t previous;
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(pydl_edges);
  const uint32_t here = static_cast<uint32_t>(offset) * 0x9E3779B1u >> 18;
  pydl_edges[here ^ previous] = 1;
  previous = here >> 1;
}
}
