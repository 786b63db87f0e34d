// Capture and replay of CUDA graphs.
#include <atomic>

#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

thread_local PoolId open_pool = 0;
std::atomic<int> open_captures{0};

// Ends the capture on `stream`, whether or not it is still valid.
cudaError_t close_capture(Stream stream, cudaGraph_t* graph) {
  open_pool = 0;
  --open_captures;
  return cudaStreamEndCapture(native(stream), graph);
}

}  // namespace

PoolId new_pool() {
  static std::atomic<PoolId> last{0};
  return ++last;
}

PoolId capture_pool() { return open_pool; }
bool capturing() { return open_pool != 0; }
bool any_capture() { return open_captures > 0; }

void refuse_in_capture(const char* action) {
  PYDL_CHECK(Runtime, !capturing(), action,
             " cannot be captured in a CUDA graph, because a replay runs no host code; do it before or after");
}

void Graph::begin(PoolId pool) {
  PYDL_CHECK(Runtime, !capturing(), "CUDAGraph: this thread is already capturing a graph");
  PYDL_CHECK(Runtime, !pool_, "CUDAGraph: this object already holds a graph; call reset() or make another");
  PYDL_CHECK(Value, pool > 0, "CUDAGraph: a pool must come from graph_pool_handle() or CUDAGraph.pool()");
  stream_ = current_stream(current_device());
  PYDL_CHECK(Runtime, stream_.handle,
             "CUDAGraph: the default stream cannot be captured; use `with pydl.cuda.graph(g):`");
  activate(stream_.device);
  // The relaxed mode lets the allocator take segments from the driver meanwhile.
  check(cudaStreamBeginCapture(native(stream_), cudaStreamCaptureModeRelaxed), "starting a capture");
  hold_pool(stream_.device, pool);
  pool_ = open_pool = pool;
  open_ = true;
  ++open_captures;
}

void Graph::end() {
  PYDL_CHECK(Runtime, open_ && open_pool == pool_, "CUDAGraph: this thread has not begun to capture this graph");
  activate(stream_.device);
  open_ = false;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaError_t status = close_capture(stream_, &graph);
  if (status == cudaSuccess) status = cudaGraphInstantiateWithFlags(&executable, graph, 0);
  if (graph) cudaGraphDestroy(graph);
  if (status != cudaSuccess) reset();
  check(status, "capturing a graph");
  executable_ = executable;
}

void Graph::replay() const {
  PYDL_CHECK(Runtime, executable_, "CUDAGraph.replay: nothing has been captured");
  refuse_in_capture("replaying a graph");
  const Context context = make_context("CUDAGraph.replay", stream_.device);
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable_), static_cast<cudaStream_t>(context.stream)),
        "replaying a graph");
}

void Graph::reset() noexcept {
  if (open_) {
    cudaGraph_t graph = nullptr;
    if (close_capture(stream_, &graph) != cudaSuccess) cudaGetLastError();
    if (graph) cudaGraphDestroy(graph);
  }
  if (executable_) cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(executable_));
  if (pool_) drop_pool(stream_.device, pool_);
  open_ = false;
  executable_ = nullptr;
  pool_ = 0;
}

}  // namespace pydl::cuda
