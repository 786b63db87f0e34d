// Arrays whose element type is known only at run time. The branch is the same for every thread and costs nothing
// beside the memory access, and it spares a kernel for each type.
#pragma once

#include "cuda/device.cuh"
#include "kernels/elementwise_formulas.h"

namespace pydl::cuda {

// values[i] = the element at + i * step, for each i below `count`. With one look at the type for all, the loads are in
// flight together.
template <class T, int kCount>
__device__ __forceinline__ void load_as(DType type, const void* data, int64_t at, int64_t step, int count,
                                        T (&values)[kCount]) {
  const auto load = [&](auto zero) {
    decltype(zero) raw[kCount] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if (i < count) raw[i] = static_cast<const decltype(zero)*>(data)[at + i * step];
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<T>(raw[i]);
  };
  switch (type) {
    case DType::Bool:
    case DType::UInt8: return load(uint8_t{});
    case DType::Int32: return load(int32_t{});
    case DType::Int64: return load(int64_t{});
    case DType::Float32: return load(float{});
    default: return load(double{});
  }
}

template <class T>
__device__ __forceinline__ void store_as(DType type, void* data, int64_t at, T value) {
  if (type == DType::Float32) return void(static_cast<float*>(data)[at] = static_cast<float>(value));
  switch (type) {
    case DType::Bool: static_cast<bool*>(data)[at] = value != T(0); break;
    case DType::UInt8: static_cast<uint8_t*>(data)[at] = formula::convert<uint8_t>(value); break;
    case DType::Int32: static_cast<int32_t*>(data)[at] = static_cast<int32_t>(value); break;
    case DType::Int64: static_cast<int64_t*>(data)[at] = static_cast<int64_t>(value); break;
    default: static_cast<double*>(data)[at] = static_cast<double>(value);
  }
}

// Calls `f` with a zero of the type, of float, double and int64, that holds every value of `type` exactly.
template <class F>
void with_carrier(DType type, F f) {
  if (type == DType::Float32)
    f(float{});
  else if (type == DType::Float64)
    f(double{});
  else
    f(int64_t{});
}

// An element of an array whose type has the carrier T. Only integers need a look at the type.
template <class T>
__device__ __forceinline__ T load_carried(DType type, const void* data, int64_t at) {
  if (std::is_floating_point_v<T> || type == DType::Int64) return static_cast<const T*>(data)[at];
  return type == DType::Int32 ? static_cast<const int32_t*>(data)[at] : static_cast<const uint8_t*>(data)[at];
}

// Calls `f` with a zero of the unsigned type of the same size, for kernels that only move values.
template <class F>
void with_word(DType type, F f) {
  if (item_size(type) == 1)
    f(uint8_t{});
  else if (item_size(type) == 4)
    f(uint32_t{});
  else
    f(uint64_t{});
}

}  // namespace pydl::cuda
