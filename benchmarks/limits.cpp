// What the processor can do at best, for the floor beside each time. Compiled for this machine when the benchmarks run.
#include <chrono>
#include <cstddef>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64, kChains = 24;
#elif defined(__AVX__)
constexpr int kBytes = 32, kChains = 12;
#elif defined(__aarch64__)
constexpr int kBytes = 16, kChains = 24;
#else
constexpr int kBytes = 16, kChains = 12;
#endif

using Vector = float __attribute__((vector_size(kBytes)));

// Results go here, and operands come from here, so that the compiler can neither drop nor fold the loops.
thread_local volatile float opaque = 0.5f;

template <int count>
void consume(const Vector (&values)[count]) {
  Vector total = {};
#pragma GCC unroll 32
  for (int i = 0; i < count; ++i) total += values[i];
  for (size_t lane = 0; lane < kBytes / sizeof(float); ++lane) opaque = total[lane];
}

template <class Work>
double seconds_on_threads(int threads, Work work) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> pool;
  for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
  for (std::thread& thread : pool) thread.join();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

// Operations a second of independent chains of fused multiply-adds, all in registers.
extern "C" double fma_rate(int threads) {
  constexpr long kRepeats = 100'000'000 / kChains;
  const double seconds = seconds_on_threads(threads, [](int) {
    const Vector operand = Vector{} + opaque;
    Vector chains[kChains];
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + opaque;
    for (long repeat = 0; repeat < kRepeats; ++repeat) {
#pragma GCC unroll 32
      for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * operand + operand;
    }
    consume(chains);
  });
  return 2.0 * threads * kRepeats * kChains * (kBytes / sizeof(float)) / seconds;
}

// Bytes a second of reading a buffer of `bytes` over and over, each thread its own share, from whichever cache holds
// it.
extern "C" double read_rate(int threads, size_t bytes) {
  constexpr int kStreams = 8;
  const size_t length = bytes / (kBytes * kStreams * threads) + 1, share = length * kStreams;
  const size_t repeats = (size_t{1} << 29) / (share * kBytes) + 1;
  const std::vector<Vector> buffer(share * threads, Vector{} + 1.0f);
  const double seconds = seconds_on_threads(threads, [&](int thread) {
    const volatile Vector* data = buffer.data() + thread * share;
    Vector sums[kStreams] = {};
    for (size_t repeat = 0; repeat < repeats; ++repeat) {
      for (size_t i = 0; i < share; i += kStreams) {
#pragma GCC unroll 8
        for (int stream = 0; stream < kStreams; ++stream) sums[stream] += data[i + stream];
      }
    }
    consume(sums);
  });
  return static_cast<double>(threads) * repeats * share * kBytes / seconds;
}
