// Plain loops, which the compiler vectorises for the instruction set in use.
#pragma once

namespace pydl::cpu::generic {

// The width of the active copy's vectors.
extern int vector_bytes;

#if defined(__x86_64__)
// Only these two hold wide instructions: what they call is either inlined into them or the baseline's.
template <class Body, class... Arguments>
__attribute__((target("avx2"), flatten)) auto with_avx2(Body body, Arguments... arguments) {
  return body(arguments...);
}

template <class Body, class... Arguments>
__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl"), flatten)) auto with_avx512(Body body,
                                                                                        Arguments... arguments) {
  return body(arguments...);
}
#endif

// Calls body(arguments...). What the body captures by reference, any store of a byte could change, which keeps its
// loops scalar: it should capture by value.
template <class Body, class... Arguments>
auto vectorised(Body body, Arguments... arguments) {
#if defined(__x86_64__)
  if (vector_bytes == 64) return with_avx512(body, arguments...);
  if (vector_bytes == 32) return with_avx2(body, arguments...);
#endif
  return body(arguments...);
}

}  // namespace pydl::cpu::generic
