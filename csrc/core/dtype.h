// Element types, and numbers that have not been given one yet.
#pragma once

#include <iosfwd>

#include "core/compiler.h"

namespace pydl {

// In order of promotion: of two types, the later one holds the result.
enum class DType : uint8_t { Bool, UInt8, Int32, Int64, Float32, Float64 };
inline constexpr int kDTypes = 6;

PYDL_INLINE constexpr bool is_floating(DType type) { return type >= DType::Float32; }
PYDL_INLINE constexpr DType promote(DType a, DType b) { return a > b ? a : b; }

// 0 for bool, 1 for integers, 2 for floating point.
PYDL_INLINE constexpr int category(DType type) { return is_floating(type) ? 2 : type != DType::Bool; }

PYDL_INLINE constexpr int64_t item_size(DType type) {
  return type <= DType::UInt8 ? 1 : type == DType::Int32 || type == DType::Float32 ? 4 : 8;
}

// Calls `f` with a zero of the C++ type of `type`.
template <class F>
decltype(auto) with_type(DType type, F&& f) {
  switch (type) {
    case DType::Bool: return f(bool{});
    case DType::UInt8: return f(uint8_t{});
    case DType::Int32: return f(int32_t{});
    case DType::Int64: return f(int64_t{});
    case DType::Float32: return f(float{});
    default: return f(double{});
  }
}

const char* name_of(DType type);
std::ostream& operator<<(std::ostream& out, DType type);

// The type of floating-point tensors that are made without naming one.
DType default_dtype();
void set_default_dtype(DType type);

// A Python number: a bool, an int64 or a double.
struct Scalar {
  DType type;
  union {
    double real;
    int64_t integer;
  };

  Scalar() = default;
  PYDL_INLINE Scalar(double value) : type(DType::Float64), real(value) {}
  PYDL_INLINE Scalar(int64_t value) : type(DType::Int64), integer(value) {}
  PYDL_INLINE Scalar(int value) : type(DType::Int64), integer(value) {}
  PYDL_INLINE Scalar(bool value) : type(DType::Bool), integer(value) {}

  template <class T>
  PYDL_INLINE T as() const {
    return type == DType::Float64 ? static_cast<T>(real) : static_cast<T>(integer);
  }
};

}  // namespace pydl
