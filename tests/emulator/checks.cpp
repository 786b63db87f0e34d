// The checks on a kernel's accesses. Kernels are compiled with -fsanitize=thread,alignment, which makes them call a
// hook before each one, and this file defines those hooks in place of the sanitisers' libraries.
#include "arena.h"

// The linker's names for the ends of the module that holds the kernels and their constants.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

namespace emulator {
namespace {

// One access to a word: from the top, 37 bits of time, 12 of the block, 10 of the thread, 1 for atomic, and
// 4 for the word's bytes.
using Stamp = uint64_t;
constexpr int kTimeShift = 27, kBlockShift = 15, kWarpShift = 10, kThreadShift = 5;
constexpr Stamp kAtomic = 16, kBytes = 15, kWho = (Stamp{1} << kTimeShift) - 1;
constexpr Stamp kInFlight = ~kWho | kBytes;

// Two reads that nothing orders are enough to catch a later write by any thread.
struct History {
  Stamp write, reads[2];
};

History* const histories = static_cast<History*>(reserve(kArenaBytes / 4 * sizeof(History)));

size_t code_offset(const void* code) { return code ? static_cast<const char*>(code) - __ehdr_start - 1 : 0; }

// Whether the access `old` is certain to happen before the current thread's, `now`.
bool precedes(Stamp old, Stamp now, Time published) {
  const Time time = old >> kTimeShift;
  if (time < published || time < current->acquired) return true;
  const Stamp difference = (old ^ now) & kWho;
  const Block& block = *current->block;
  if (difference >> kBlockShift || time < block.started || old == kInFlight) return false;
  return time < block.synced || !(difference >> kThreadShift) ||
         (!(difference >> kWarpShift) && time < current->warp_synced);
}

[[noreturn]] void reject_race(const char* verb, const char* other_verb, Stamp other, bool shared, const void* code) {
  if (other == kInFlight) reject("%s at code %#zx of memory that awaits a cp.async", verb, code_offset(code));
  reject("race in %s memory: %s at code %#zx with no barrier after the %s by thread %d of block %d",
         shared ? "shared" : "global", verb, code_offset(code), other_verb, int(other >> kThreadShift & 1023),
         int((other & kWho) >> kBlockShift));
}

inline __attribute__((always_inline)) void check(const void* address, size_t bytes, Access access, const void* code) {
  const Thread* thread = current;
  const char* start = static_cast<const char*>(address);
  if (!thread || size_t(start - thread->stack) < kStackBytes) return;

  const bool writes = access != Access::Read && access != Access::AtomicRead;
  const bool atomic = access == Access::AtomicRead || access == Access::AtomicWrite;
  const char* verb = writes ? "write" : "read";
  const size_t offset = arena.offset(address), end = offset + bytes;
  if (offset >= kArenaBytes) {
    if ((!writes && start >= __ehdr_start && start < _end) || is_pinned(address, bytes)) return;
    reject("%s of host memory at code %#zx", verb, code_offset(code));
  }
  const size_t within = offset % kGranuleBytes + bytes;
  if (within <= kGranuleBytes ? within > arena.bounds[offset / kGranuleBytes] : !in_bounds(address, bytes))
    reject("%s of %zu bytes out of bounds at code %#zx", verb, bytes, code_offset(code));

  const bool shared = offset < kSharedArenaBytes;
  if (!shared) {
    const Page page = arena.pages[offset / kPageBytes];
    if (page.owner != running->device + 1)
      reject("%s of another device's memory at code %#zx", verb, code_offset(code));
    if (!page.open || !arena.pages[(end - 1) / kPageBytes].open) open_device_memory(address, bytes);
  }

  const Time published = shared ? thread->block->synced : logical_clock.published;
  const Stamp who = logical_clock.now << kTimeShift | (thread->block->rank << kBlockShift & kWho) |
                    Stamp(thread->rank) << kThreadShift | (atomic ? kAtomic : 0);
  for (size_t word = offset / 4; word * 4 < end; ++word) {
    Stamp touched = kBytes;
    if (word * 4 < offset) touched &= kBytes << offset % 4;
    if (word * 4 + 4 > end) touched &= kBytes >> (4 - end % 4);
    const Stamp now = who | touched;
    const auto races = [&](Stamp old) {
      return (old & touched) && !(old & now & kAtomic) && !precedes(old, now, published);
    };

    History& history = histories[word];
    // Plain writes may collide in global memory: a scatter with repeated indices keeps any one value.
    const bool collides = writes && !shared && !((history.write | now) & kAtomic);
    if (!collides && races(history.write)) reject_race(verb, "write", history.write, shared, code);
    if (writes) {
      for (Stamp read : history.reads)
        if (races(read)) reject_race(verb, "read", read, shared, code);
      history.write = access == Access::BeginCopy ? kInFlight : now;
    } else {
      history.reads[!precedes(history.reads[0], now, published)] = now;
    }
  }
}

}  // namespace

void check_access(const void* address, size_t bytes, Access access, const void* code) {
  check(address, bytes, access, code);
}

void check_atomic(const void* address, size_t bytes, bool writes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes) reject("misaligned atomic access of %zu bytes", bytes);
  check_access(address, bytes, writes ? Access::AtomicWrite : Access::AtomicRead, __builtin_return_address(0));
}

void forget_accesses(const void* address, size_t bytes) {
  for (size_t word = 0; word < bytes / 4; ++word) histories[arena.offset(address) / 4 + word] = {};
}

#define PYDL_ACCESS_HOOKS(bytes)                                                                                 \
  void __tsan_read##bytes(void* address) { check(address, bytes, Access::Read, __builtin_return_address(0)); }   \
  void __tsan_write##bytes(void* address) { check(address, bytes, Access::Write, __builtin_return_address(0)); } \
  void __tsan_unaligned_read##bytes(void* address) { __tsan_read##bytes(address); }                              \
  void __tsan_unaligned_write##bytes(void* address) { __tsan_write##bytes(address); }

// Host code in a .cu file is instrumented too, and these stand for its atomics.
#define PYDL_ATOMIC_HOOKS(bits, T)                                                                                   \
  T __tsan_atomic##bits##_load(T* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }                         \
  void __tsan_atomic##bits##_store(T* at, T value, int) { __atomic_store_n(at, value, __ATOMIC_SEQ_CST); }           \
  T __tsan_atomic##bits##_fetch_add(T* at, T value, int) { return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST); } \
  T __tsan_atomic##bits##_fetch_sub(T* at, T value, int) { return __atomic_fetch_sub(at, value, __ATOMIC_SEQ_CST); }

extern "C" {

PYDL_ACCESS_HOOKS(1)
PYDL_ACCESS_HOOKS(2)
PYDL_ACCESS_HOOKS(4)
PYDL_ACCESS_HOOKS(8)
PYDL_ACCESS_HOOKS(16)
PYDL_ATOMIC_HOOKS(8, uint8_t)
PYDL_ATOMIC_HOOKS(32, uint32_t)
PYDL_ATOMIC_HOOKS(64, uint64_t)

void __tsan_read_range(void* address, size_t bytes) {
  check(address, bytes, Access::Read, __builtin_return_address(0));
}
void __tsan_write_range(void* address, size_t bytes) {
  check(address, bytes, Access::Write, __builtin_return_address(0));
}
void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}

void __ubsan_handle_type_mismatch_v1(void*, void* address) {
  if (current) reject("misaligned access to %p at code %#zx", address, code_offset(__builtin_return_address(0)));
}

}  // extern "C"

}  // namespace emulator
