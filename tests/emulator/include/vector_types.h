// Stand-in for CUDA's vector types, with their alignments.
#pragma once

namespace emulator {

template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};

template <class T>
struct alignas(4 * sizeof(T)) Vector4 {
  T x, y, z, w;
};

}  // namespace emulator

using float2 = emulator::Vector2<float>;
using int2 = emulator::Vector2<int>;
using uint2 = emulator::Vector2<unsigned>;
using double2 = emulator::Vector2<double>;
using longlong2 = emulator::Vector2<long long>;
using ulonglong2 = emulator::Vector2<unsigned long long>;
using float4 = emulator::Vector4<float>;
using int4 = emulator::Vector4<int>;
using uint4 = emulator::Vector4<unsigned>;
using uchar4 = emulator::Vector4<unsigned char>;

inline float2 make_float2(float x, float y) { return {x, y}; }
inline int2 make_int2(int x, int y) { return {x, y}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline double2 make_double2(double x, double y) { return {x, y}; }
inline longlong2 make_longlong2(long long x, long long y) { return {x, y}; }
inline ulonglong2 make_ulonglong2(unsigned long long x, unsigned long long y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline uchar4 make_uchar4(unsigned char x, unsigned char y, unsigned char z, unsigned char w) { return {x, y, z, w}; }

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
