// Operations of a whole warp, and asynchronous copies.
#include <cstring>

#include "grid.h"
#include "memory.h"

namespace emulator {
namespace {

template <class Data, class Visit>
void for_lanes(void* const* lanes, unsigned mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask), *static_cast<Data*>(lanes[__builtin_ctz(mask)]));
}

struct Exchange {
  uint64_t value;
  int source;
  uint64_t result;
};

uint64_t exchange(unsigned mask, Collective collective, uint64_t value, int source = 0) {
  Exchange data{value, source, 0};
  join_warp(mask, collective, &data);
  return data.result;
}

void need_sm80(const char* instruction) {
  if (architecture() < 80) reject("%s needs sm_80", instruction);
}

struct Fragments {
  float* c;
  const uint32_t *a, *b;
};

// Tensor cores add products exactly and then round towards zero.
float truncated(double sum) {
  constexpr uint64_t kBitsBeyondFloat = (uint64_t{1} << 29) - 1;
  return sum != sum ? sum : __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, sum) & ~kBitsBeyondFloat);
}

// c [16, 8] += a [16, 8 * kPacked] * b, for registers that hold kPacked numbers. Lane 4 * g + t has
//   of a, rows g, g + 8, g, g + 8 at register columns t, t, t + 4, t + 4;
//   of b, column g at register rows t and t + 4;
//   of c, columns 2 * t and 2 * t + 1 of row g, and then of row g + 8.
template <int kPacked>
void multiply(void* const* lanes, unsigned mask) {
  const auto number = [](uint32_t bits, int half) {
    return __uint_as_float(kPacked == 1 ? bits & 0xffffe000 : half ? bits & 0xffff0000 : bits << 16);
  };
  double a[16][8 * kPacked], b[8 * kPacked][8];
  if (mask != ~0u) std::memset(a, kFreshByte, sizeof a);
  if (mask != ~0u) std::memset(b, kFreshByte, sizeof b);
  for_lanes<Fragments>(lanes, mask, [&](int lane, Fragments& own) {
    const int g = lane / 4, t = lane % 4;
    for (int half = 0; half < kPacked; ++half) {
      for (int i = 0; i < 4; ++i) a[g + i % 2 * 8][(t + i / 2 * 4) * kPacked + half] = number(own.a[i], half);
      for (int i = 0; i < 2; ++i) b[(t + i * 4) * kPacked + half][g] = number(own.b[i], half);
    }
  });
  double product[16][8] = {};
  for (int row = 0; row < 16; ++row)
    for (int k = 0; k < 8 * kPacked; ++k)
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
  for_lanes<Fragments>(lanes, mask, [&](int lane, Fragments& own) {
    for (int i = 0; i < 4; ++i) own.c[i] = truncated(own.c[i] + product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2]);
  });
}

void mma(Collective collective, Fragments fragments) {
  need_sm80("mma");
  join_warp(~0u, collective, &fragments);
}

}  // namespace

void sync_warp(unsigned mask) {
  const Collective order = [](void* const* lanes, unsigned mask) {
    ++logical_clock.now;
    for_lanes<Thread>(lanes, mask, [](int, Thread& thread) { thread.warp_synced = logical_clock.now; });
  };
  join_warp(mask, order, current);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source) {
  const Collective gather = [](void* const* lanes, unsigned mask) {
    for_lanes<Exchange>(lanes, mask, [&](int, Exchange& own) {
      own.result = mask >> own.source & 1 ? static_cast<Exchange*>(lanes[own.source])->value : ~uint64_t{0};
    });
  };
  return exchange(mask, gather, value, source);
}

unsigned ballot(unsigned mask, bool vote) {
  const Collective count = [](void* const* lanes, unsigned mask) {
    uint64_t votes = 0;
    for_lanes<Exchange>(lanes, mask, [&](int lane, Exchange& own) { votes |= own.value << lane; });
    for_lanes<Exchange>(lanes, mask, [&](int, Exchange& own) { own.result = votes; });
  };
  return exchange(mask, count, vote);
}

unsigned match(unsigned mask, uint64_t value) {
  const Collective compare = [](void* const* lanes, unsigned mask) {
    for_lanes<Exchange>(lanes, mask, [&](int, Exchange& own) {
      for_lanes<Exchange>(lanes, mask,
                          [&](int lane, Exchange& other) { own.result |= uint64_t{own.value == other.value} << lane; });
    });
  };
  return exchange(mask, compare, value);
}

void mma_tf32(float* c, const uint32_t* a, const uint32_t* b) { mma(multiply<1>, {c, a, b}); }
void mma_bf16(float* c, const uint32_t* a, const uint32_t* b) { mma(multiply<2>, {c, a, b}); }

void copy_async(void* shared, const void* global, int bytes, int source_bytes) {
  need_sm80("cp.async");
  if (!is_shared(shared) || is_shared(global)) reject("cp.async must copy from global to shared memory");
  if ((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % bytes)
    reject("misaligned cp.async of %d bytes", bytes);
  AsyncCopy copy{static_cast<char*>(shared), {}, bytes, current->groups_committed};
  if (source_bytes) check_access(global, source_bytes, Access::Read, __builtin_return_address(0));
  std::memcpy(copy.data, global, source_bytes);
  check_access(shared, bytes, Access::BeginCopy, __builtin_return_address(0));
  current->copies.push_back(copy);
}

void commit_copies() { ++current->groups_committed; }

void wait_copies(int groups_left) { land_copies(current->groups_committed - groups_left); }

void land_copies(int group) {
  std::vector<AsyncCopy>& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < group; ++copy) {
    forget_accesses(copy->to, copy->bytes);
    check_access(copy->to, copy->bytes, Access::Write, nullptr);
    std::memcpy(copy->to, copy->data, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace emulator
