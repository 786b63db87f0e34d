// The caching allocator of device memory. The driver's own calls are slow and wait for the device, so segments are
// taken from it once, cut into blocks by best fit, and joined again as the blocks come back.
//
// A segment belongs to one stream. Whatever that stream runs next comes after the kernels that used a freed block,
// so the block can be handed out again at once. A segment also belongs to one pool: 0, or that of a graph, whose
// replays write to the same addresses for as long as it lives.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kAlignment = 512;
// Small blocks have segments of their own, so that a long-lived scalar does not pin a large one.
constexpr size_t kSmallBlock = kMiB, kSmallSegment = 2 * kMiB, kLargeSegment = 16 * kMiB;

enum class Kind { Small, Large, Exact };

struct Block {
  PoolId pool;
  void* stream;
  Kind kind;
  size_t bytes;
  char* data;
  bool free = false;
  Block *before = nullptr, *after = nullptr;  // its neighbours in the segment
  std::vector<Stream> borrowers = {};

  auto home() const { return std::tuple(pool, stream, kind); }
  bool is_segment() const { return !before && !after; }
};

struct ByFit {
  bool operator()(const Block* a, const Block* b) const {
    return std::tuple(a->home(), a->bytes, a->data) < std::tuple(b->home(), b->bytes, b->data);
  }
};

struct Pool {
  int graphs = 0;
  std::vector<Block*> kept;  // other pools' blocks that were freed during a capture, which replays may still read
};

// Without caching, each block has exactly its size and comes fresh from the driver, so that compute-sanitizer sees
// overruns.
const bool caching = !std::getenv("PYDL_CUDA_NO_CACHE");

class Allocator {
 public:
  explicit Allocator(int device) : device_(device) {}

  void* allocate(size_t bytes) {
    const Kind kind = !caching ? Kind::Exact : bytes <= kSmallBlock ? Kind::Small : Kind::Large;
    bytes = round_up(bytes, 4);  // an atomic on a byte works on the word around it
    const size_t size = kind == Kind::Exact ? bytes : round_up(bytes, kAlignment);
    Block wanted{capture_pool(), current_stream(device_).handle, kind, size, nullptr};
    Block* block = take_cached(wanted);
    if (!block) block = take_segment(wanted);
    split(block, size);
    mark_fresh(block->data, bytes, block->bytes, static_cast<cudaStream_t>(block->stream));
    live_[block->data] = block;
    figures.allocated += block->bytes;
    figures.peak_allocated = std::max(figures.peak_allocated, figures.allocated);
    return block->data;
  }

  void release(void* data) {
    Block* block = live_.extract(data).mapped();
    figures.allocated -= block->bytes;
    const auto open = pools_.find(capture_pool());
    if (open != pools_.end() && block->pool != open->first)
      open->second.kept.push_back(block);
    else
      recycle(block);
  }

  void lend(void* data, Stream stream) {
    const auto found = live_.find(data);
    if (found == live_.end() || found->second->stream == stream.handle) return;
    std::vector<Stream>& borrowers = found->second->borrowers;
    const auto same = [&](Stream other) { return other.device == stream.device && other.handle == stream.handle; };
    if (std::none_of(borrowers.begin(), borrowers.end(), same)) borrowers.push_back(stream);
  }

  void hold(PoolId pool) { ++pools_[pool].graphs; }

  void drop(PoolId pool) {
    if (--pools_[pool].graphs) return;
    const Pool dropped = std::move(pools_.extract(pool).mapped());
    // The last replay may be running on any stream.
    if (!dropped.kept.empty() && !any_capture()) {
      activate(device_);
      check(cudaDeviceSynchronize(), "destroying a graph");
    }
    for (Block* block : dropped.kept) recycle(block);
    give_back([&](const Block& block) { return block.pool == pool; });
    if (!any_capture()) free_counters(device_, pool);
  }

  void empty() {
    give_back([](const Block&) { return true; });
  }

  MemoryFigures figures{};

 private:
  Block* take_cached(Block& wanted) {
    const auto found = cached_.lower_bound(&wanted);
    if (found == cached_.end() || (*found)->home() != wanted.home()) return nullptr;
    Block* block = *found;
    if (wanted.kind == Kind::Exact && block->bytes != wanted.bytes) return nullptr;
    cached_.erase(found);
    block->free = false;
    return block;
  }

  Block* take_segment(Block segment) {
    const size_t needed = segment.bytes;
    if (segment.kind == Kind::Small) segment.bytes = kSmallSegment;
    if (segment.kind == Kind::Large) segment.bytes = std::max<size_t>(kLargeSegment, round_up(needed, 2 * kMiB));
    activate(device_);
    void* data;
    cudaError_t status = cudaMalloc(&data, segment.bytes);
    if (status == cudaErrorMemoryAllocation) {
      empty();
      status = cudaMalloc(&data, segment.bytes);
      cudaGetLastError();
    }
    PYDL_CHECK(Memory, status != cudaErrorMemoryAllocation, "out of memory on cuda:", device_, ": cannot allocate ",
               ceil_div(needed, kMiB), " MiB while tensors take ", figures.allocated / kMiB, " MiB and ",
               free_memory(device_) / kMiB, " MiB are free; try a smaller batch");
    check(status, "allocating memory");
    segment.data = static_cast<char*>(data);
    figures.reserved += segment.bytes;
    figures.peak_reserved = std::max(figures.peak_reserved, figures.reserved);
    return new Block(std::move(segment));
  }

  // Leaves `bytes` in `block`, and caches the rest if anything could use it.
  void split(Block* block, size_t bytes) {
    const size_t spare = block->bytes - bytes;
    if (spare <= (block->kind == Kind::Large ? kSmallBlock : 0)) return;
    auto* rest =
        new Block{block->pool, block->stream, block->kind, spare, block->data + bytes, true, block, block->after};
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    cached_.insert(rest);
  }

  static Block* join(Block* first, Block* second) {
    first->bytes += second->bytes;
    first->after = second->after;
    if (first->after) first->after->before = first;
    delete second;
    return first;
  }

  void recycle(Block* block) {
    for (Stream borrower : block->borrowers) wait_stream({device_, block->stream}, borrower);
    block->borrowers.clear();
    if (block->before && block->before->free) {
      cached_.erase(block->before);
      block = join(block->before, block);
    }
    if (block->after && block->after->free) {
      cached_.erase(block->after);
      block = join(block, block->after);
    }
    block->free = true;
    // Nothing will ask again for memory of a pool whose graphs are gone.
    if ((block->pool || block->kind == Kind::Exact) && returnable(*block))
      free_segment(block);
    else
      cached_.insert(block);
  }

  bool returnable(const Block& block) const {
    return block.is_segment() && !pools_.count(block.pool) && !any_capture();
  }

  template <class Chosen>
  void give_back(Chosen chosen) {
    for (auto at = cached_.begin(); at != cached_.end();) {
      Block* block = *at++;
      if (!chosen(*block) || !returnable(*block)) continue;
      cached_.erase(block);
      free_segment(block);
    }
  }

  void free_segment(Block* block) {
    activate(device_);
    check(cudaFree(block->data), "freeing memory");
    figures.reserved -= block->bytes;
    delete block;
  }

  int device_;
  std::set<Block*, ByFit> cached_;
  std::unordered_map<void*, Block*> live_;
  std::map<PoolId, Pool> pools_;
};

std::mutex mutex;
Allocator* allocators[kMaxDevices];  // never destroyed: tensors may outlive static objects

// Calls `f` with the allocator of `device`, under the lock.
template <class F>
auto with_allocator(int device, F f) {
  const std::lock_guard lock(mutex);
  if (!allocators[device]) allocators[device] = new Allocator(device);
  return f(*allocators[device]);
}

// For destructors. The driver fails here only once the device is lost or the process is ending, and then the next
// call that can raise reports it.
template <class F>
void quietly(int device, F f) noexcept {
  try {
    with_allocator(device, f);
  } catch (const Error&) {
  }
}

}  // namespace

void* allocate_block(int device, size_t bytes) {
  return with_allocator(device, [&](Allocator& allocator) { return allocator.allocate(bytes); });
}

void release_block(int device, void* data) noexcept {
  quietly(device, [&](Allocator& allocator) { allocator.release(data); });
}

void record_stream(void* data, Stream stream) {
  with_allocator(stream.device, [&](Allocator& allocator) { allocator.lend(data, stream); });
}

void hold_pool(int device, PoolId pool) {
  with_allocator(device, [&](Allocator& allocator) { allocator.hold(pool); });
}

void drop_pool(int device, PoolId pool) noexcept {
  quietly(device, [&](Allocator& allocator) { allocator.drop(pool); });
}

MemoryFigures memory_figures(int device) {
  return with_allocator(device, [](Allocator& allocator) { return allocator.figures; });
}

void reset_peak_memory(int device) {
  with_allocator(device, [](Allocator& allocator) {
    allocator.figures.peak_allocated = allocator.figures.allocated;
    allocator.figures.peak_reserved = allocator.figures.reserved;
  });
}

size_t free_memory(int device) {
  activate(device);
  size_t free, total;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free;
}

void empty_cache() {
  const std::lock_guard lock(mutex);
  for (Allocator* allocator : allocators)
    if (allocator) allocator->empty();
}

}  // namespace pydl::cuda
