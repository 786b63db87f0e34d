// Streams and events.
#include <mutex>

#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

// New streams take turns among this many, so a cached block never outlives the stream that orders it.
constexpr int kStreams = 32;

struct StreamRing {
  cudaStream_t streams[kStreams];
  int next;
};

std::mutex mutex;
StreamRing rings[kMaxDevices];
thread_local void* current_handles[kMaxDevices];

bool finished(cudaError_t status) {
  if (status != cudaErrorNotReady) check_queue(status);
  return status == cudaSuccess;
}

cudaEvent_t native(void* event) { return static_cast<cudaEvent_t>(event); }

}  // namespace

Stream new_stream(int device) {
  const std::lock_guard lock(mutex);
  StreamRing& ring = rings[device];
  cudaStream_t& stream = ring.streams[ring.next];
  if (!stream) {
    activate(device);
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  }
  ring.next = (ring.next + 1) % kStreams;
  return {device, stream};
}

Stream current_stream(int device) { return {device, current_handles[device]}; }
void set_stream(Stream stream) { current_handles[stream.device] = stream.handle; }

bool is_idle(Stream stream) {
  refuse_in_capture("asking whether a stream is idle");
  activate(stream.device);
  return finished(cudaStreamQuery(native(stream)));
}

void wait_stream(Stream waiter, Stream other) {
  if (waiter.device == other.device && waiter.handle == other.handle) return;
  Event event(false);
  event.record(other);
  event.block(waiter);
}

void synchronize(int device) {
  refuse_in_capture("waiting for the GPU");
  activate(device);
  check_queue(cudaDeviceSynchronize());
  raise_recorded_fault(device);
}

void synchronize(Stream stream) {
  refuse_in_capture("waiting for a stream");
  activate(stream.device);
  check_queue(cudaStreamSynchronize(native(stream)));
  raise_recorded_fault(stream.device);
}

Event::~Event() {
  if (handle_) cudaEventDestroy(native(handle_));
}

void Event::record(Stream stream) {
  PYDL_CHECK(Value, !handle_ || device_ == stream.device, "Event.record: the event belongs to cuda:", device_,
             ", but the stream to cuda:", stream.device);
  activate(stream.device);
  if (!handle_) {
    cudaEvent_t event;
    check(cudaEventCreateWithFlags(&event, timing_ ? cudaEventDefault : cudaEventDisableTiming), "creating an event");
    handle_ = event;
    device_ = stream.device;
  }
  check(cudaEventRecord(native(handle_), native(stream)), "recording an event");
}

void Event::block(Stream stream) const {
  if (!handle_) return;
  activate(stream.device);
  check(cudaStreamWaitEvent(native(stream), native(handle_), 0), "making a stream wait");
}

bool Event::passed() const {
  refuse_in_capture("asking whether an event has passed");
  return !handle_ || finished(cudaEventQuery(native(handle_)));
}

void Event::wait() const {
  refuse_in_capture("waiting for an event");
  if (handle_) check_queue(cudaEventSynchronize(native(handle_)));
}

void Event::synchronize() const {
  wait();
  if (handle_) raise_recorded_fault(device_);
}

float Event::milliseconds_until(const Event& end) const {
  PYDL_CHECK(Value, timing_ && end.timing_, "Event.elapsed_time: both events need enable_timing=True");
  PYDL_CHECK(Value, handle_ && end.handle_, "Event.elapsed_time: both events must have been recorded");
  PYDL_CHECK(Runtime, passed() && end.passed(), "Event.elapsed_time: the GPU has not reached both events yet; call ",
             "synchronize() on the later one first");
  float milliseconds;
  check(cudaEventElapsedTime(&milliseconds, native(handle_), native(end.handle_)), "timing events");
  return milliseconds;
}

}  // namespace pydl::cuda
