// The runtime API: streams, events and graphs. Work runs when it is issued, which is one of the orders that a card
// may choose.
#include "streams.h"

#include <chrono>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

struct CUgraph_st {
  std::vector<emulator::Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace emulator {

struct Capture {
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  CUgraph_st graph;
  bool ruined = false, ended = false;
};

}  // namespace emulator

struct CUstream_st {
  int device;
  bool blocking;  // waits for the default stream, and is waited for by it
  std::shared_ptr<emulator::Capture> capture;
  bool follows_others = false;  // has waited for an event
};

struct CUevent_st {
  int device;
  bool timed, recorded = false;
  uint64_t transfers = 0;  // issued before it
  std::chrono::steady_clock::time_point time;
  std::shared_ptr<emulator::Capture> capture;
};

namespace emulator {
namespace {

auto& streams = *new std::set<cudaStream_t>;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool is_default(cudaStream_t stream) { return !stream || stream == cudaStreamLegacy; }

cudaError_t ruin(Capture& capture, cudaError_t error, const std::string& what) {
  capture.ruined = true;
  return fail(error, what + " is not permitted while a stream is capturing");
}

cudaError_t check_stream(cudaStream_t stream) {
  if (!is_default(stream))
    return streams.count(stream) ? cudaSuccess : fail(cudaErrorInvalidResourceHandle, "invalid stream");
  for (cudaStream_t other : streams)
    if (other->capture && other->blocking && other->device == current_device)
      return ruin(*other->capture, cudaErrorStreamCaptureImplicit, "use of the default stream");
  return cudaSuccess;
}

bool any_stream(cudaStream_t) { return true; }

}  // namespace

int device_of_stream(cudaStream_t stream) { return streams.count(stream) ? stream->device : current_device; }

bool is_capturing(cudaStream_t stream) { return streams.count(stream) && stream->capture; }

cudaError_t submit(cudaStream_t stream, Work work) {
  if (const cudaError_t error = check_stream(stream)) return error;
  if (!is_capturing(stream)) return work();
  if (stream->capture->ruined) return fail(cudaErrorStreamCaptureInvalidated, "an earlier error ruined the capture");
  stream->capture->graph.nodes.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t check_not_capturing(const char* call) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (cudaStream_t stream : streams) {
    Capture* capture = stream->capture.get();
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal))
      return ruin(*capture, cudaErrorStreamCaptureUnsupported, call);
  }
  return cudaSuccess;
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaDeviceSynchronize() {
  const auto lock = lock_api();
  for (cudaStream_t stream : streams)
    if (stream->capture && stream->device == current_device)
      return ruin(*stream->capture, cudaErrorStreamCaptureUnsupported, "cudaDeviceSynchronize");
  return end_transfers(transfers_issued(), any_stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto lock = lock_api();
  streams.insert(*stream = new CUstream_st{current_device, !(flags & cudaStreamNonBlocking)});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = lock_api();
  if (!streams.erase(stream)) return fail(cudaErrorInvalidResourceHandle, "invalid stream");
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_stream(stream)) return error;
  if (is_capturing(stream)) return ruin(*stream->capture, cudaErrorStreamCaptureUnsupported, "cudaStreamSynchronize");
  if (const cudaError_t error = check_not_capturing("cudaStreamSynchronize")) return error;
  if (is_default(stream) || stream->follows_others) return end_transfers(transfers_issued(), any_stream);
  return end_transfers(transfers_issued(), [=](cudaStream_t other) { return other == stream; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_stream(stream)) return error;
  if (event->capture && !event->capture->ended) {
    if (is_default(stream)) return ruin(*event->capture, cudaErrorStreamCaptureImplicit, "use of the default stream");
    stream->capture = event->capture;
  } else if (is_capturing(stream) && event->recorded) {
    return ruin(*stream->capture, cudaErrorStreamCaptureIsolation, "waiting for work outside the capture");
  }
  if (!is_default(stream)) stream->follows_others = true;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{current_device, !(flags & cudaEventDisableTiming)};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = lock_api();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = lock_api();
  if (const cudaError_t error = check_stream(stream)) return error;
  if (event->device != device_of_stream(stream))
    return fail(cudaErrorInvalidResourceHandle, "an event recorded on a stream of another device");
  event->recorded = true;
  event->transfers = transfers_issued();
  event->time = std::chrono::steady_clock::now();
  event->capture = is_capturing(stream) ? stream->capture : nullptr;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto lock = lock_api();
  if (event->capture) return ruin(*event->capture, cudaErrorCapturedEvent, "waiting for a captured event");
  if (const cudaError_t error = check_not_capturing("waiting for an event")) return error;
  return end_transfers(event->transfers, any_stream);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto lock = lock_api();
  if (!start->timed || !end->timed || !start->recorded || !end->recorded)
    return fail(cudaErrorInvalidResourceHandle, "both events must have timing and be recorded");
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = lock_api();
  if (is_default(stream)) return fail(cudaErrorStreamCaptureUnsupported, "the default stream cannot capture");
  if (const cudaError_t error = check_stream(stream)) return error;
  if (stream->capture) return fail(cudaErrorIllegalState, "the stream is already capturing");
  stream->capture = std::make_shared<Capture>(Capture{stream, mode});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = lock_api();
  *graph = nullptr;
  if (!is_capturing(stream) || stream->capture->origin != stream)
    return fail(cudaErrorIllegalState, "the stream has not begun a capture");
  const std::shared_ptr<Capture> capture = stream->capture;
  capture->ended = true;
  for (cudaStream_t joined : streams)
    if (joined->capture == capture) joined->capture = nullptr;
  if (capture->ruined) return fail(cudaErrorStreamCaptureInvalidated, "an earlier error ruined the capture");
  *graph = new CUgraph_st(std::move(capture->graph));
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const auto lock = lock_api();
  *status = !is_capturing(stream)     ? cudaStreamCaptureStatusNone
            : stream->capture->ruined ? cudaStreamCaptureStatusInvalidated
                                      : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  if (!graph) return fail(cudaErrorInvalidValue, "no graph");
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = lock_api();
  if (is_capturing(stream)) return ruin(*stream->capture, cudaErrorStreamCaptureUnsupported, "cudaGraphLaunch");
  if (const cudaError_t error = check_stream(stream)) return error;
  if (!is_default(stream)) stream->follows_others = true;  // the graph's copies name the stream that captured them
  for (const Work& node : executable->nodes)
    if (const cudaError_t error = node()) return error;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
