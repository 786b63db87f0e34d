// Devices, streams, events, memory and graphs, as the bindings use them. CUDA's own types stay out of this header,
// so that the rest of pydl compiles without the toolkit. A `device` here has been through pydl::resolve.
#pragma once

#include "core/device.h"

namespace pydl::cuda {

// Plugs the runtime and the kernels into the core. It does not touch the driver.
void install();

// 0 where there is no driver.
int device_count();
// Each thread has a current device, and a current stream on each device.
int current_device();
void set_device(int device);

// Streams are never destroyed. The default one has a null handle, and is shared with other libraries.
struct Stream {
  int device;
  void* handle;
};
Stream new_stream(int device);
Stream current_stream(int device);
void set_stream(Stream stream);
bool is_idle(Stream stream);
// Makes the work that `waiter` gets from now on wait for the work that `other` has now.
void wait_stream(Stream waiter, Stream other);

// These wait for the queued work, and then raise the first fault that a kernel has recorded.
void synchronize(int device);
void synchronize(Stream stream);

// A point in a stream. One that was never recorded counts as passed.
class Event {
 public:
  explicit Event(bool timing) : timing_(timing) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record(Stream stream);
  void block(Stream stream) const;
  bool passed() const;
  // Waits, but leaves faults for `synchronize` to raise.
  void wait() const;
  void synchronize() const;
  float milliseconds_until(const Event& end) const;

 private:
  bool timing_;
  int device_ = -1;
  void* handle_ = nullptr;
};

struct MemoryFigures {
  size_t allocated, reserved;  // in tensors; taken from the driver
  size_t peak_allocated, peak_reserved;
};
MemoryFigures memory_figures(int device);
void reset_peak_memory(int device);
size_t free_memory(int device);
void empty_cache();
// Page-locked host memory, to which a GPU copies directly.
void* allocate_pinned(size_t bytes);
void release_pinned(void* data) noexcept;
// Keeps the block that starts at `data` from being reused before `stream` is done with it.
void record_stream(void* data, Stream stream);

// Names the private memory of one graph, or of several that are never replayed at the same time.
using PoolId = int64_t;
PoolId new_pool();

// The kernels that this thread queued on its current stream between `begin` and `end`, ready to run again.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { reset(); }

  void begin(PoolId pool);
  void end();
  void replay() const;
  // Forgets the graph, abandons its capture if one is open, and gives up its memory.
  void reset() noexcept;
  PoolId pool() const { return pool_; }

 private:
  Stream stream_{};
  PoolId pool_ = 0;
  bool open_ = false;
  void* executable_ = nullptr;
};

// Whether this thread is capturing a graph.
bool capturing();

}  // namespace pydl::cuda
