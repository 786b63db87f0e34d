// Errors. A message gives the op, what came, what was expected and, where there is one, the remedy.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace pydl {

// Chooses the Python exception. Value, Type and Index errors are also RuntimeErrors, as in PyTorch.
enum class ErrorKind { Value, Type, Index, Runtime, Memory, NotImplemented };

struct Error : std::runtime_error {
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  ErrorKind kind;
};

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void fail(ErrorKind kind, Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(kind, message.str());
}

}  // namespace pydl

// PYDL_CHECK(Value, n > 0, "op: n must be positive, got ", n). The message is built only on failure.
#define PYDL_CHECK(kind, condition, ...)                                                       \
  do {                                                                                         \
    if (__builtin_expect(!(condition), 0)) ::pydl::fail(::pydl::ErrorKind::kind, __VA_ARGS__); \
  } while (false)
