// Copies between the host and the devices. An upload passes through a ring of pinned memory, so that the caller
// does not wait for the kernels that are queued, and copying one piece into the ring overlaps sending the last.
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>

#include "cuda/runtime/internal.h"

namespace pydl::cuda {
namespace {

constexpr int64_t kRingBytes = 16 << 20, kPieceBytes = 2 << 20;
constexpr size_t kMostPieces = 256;

class StagingRing {
 public:
  void upload(char* to, const char* from, int64_t bytes, Stream stream) {
    const std::lock_guard lock(mutex_);
    if (!memory_) memory_ = allocate_pinned(kRingBytes);
    for (int64_t done = 0; done < bytes; done += kPieceBytes) {
      const int64_t size = lesser(kPieceBytes, bytes - done);
      Piece& piece = claim(size);
      char* staged = static_cast<char*>(memory_) + piece.begin % kRingBytes;
      std::memcpy(staged, from + done, size);
      check(cudaMemcpyAsync(to + done, staged, size, cudaMemcpyHostToDevice, native(stream)), "copying to the GPU");
      piece.sent->record(stream);
    }
  }

 private:
  struct Piece {
    int64_t begin;  // counts on past the end of the ring
    std::unique_ptr<Event> sent;
  };

  Piece& claim(int64_t size) {
    if (head_ % kRingBytes + size > kRingBytes) head_ = round_up(head_, kRingBytes);
    Piece piece{head_, nullptr};
    head_ += round_up(size, 64);
    while (!pieces_.empty() && (pieces_.front().begin + kRingBytes < head_ || pieces_.size() >= kMostPieces)) {
      pieces_.front().sent->wait();
      piece.sent = std::move(pieces_.front().sent);
      pieces_.pop_front();
    }
    if (!piece.sent) piece.sent = std::make_unique<Event>(false);
    return pieces_.emplace_back(std::move(piece));
  }

  std::mutex mutex_;
  void* memory_ = nullptr;
  int64_t head_ = 0;
  std::deque<Piece> pieces_;
};

StagingRing& ring_of(int device) {
  static auto* rings = new StagingRing[kMaxDevices];  // never destroyed: the driver may be gone by then
  return rings[device];
}

}  // namespace

void* allocate_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "allocating pinned memory");
  return data;
}

void release_pinned(void* data) noexcept { cudaFreeHost(data); }

void transfer_bytes(void* to, Device to_device, const void* from, Device from_device, size_t bytes) {
  if (!bytes) return;
  const Stream stream = current_stream(from_device.is_cpu() ? to_device.index : from_device.index);
  activate(stream.device);
  if (from_device.is_cpu()) {
    refuse_in_capture("copying from the CPU");
    ring_of(stream.device).upload(static_cast<char*>(to), static_cast<const char*>(from), bytes, stream);
  } else if (to_device.is_cpu()) {
    refuse_in_capture("reading a value back from the GPU");
    check_queue(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, native(stream)));
    synchronize(stream);
  } else if (to_device == from_device) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, native(stream)), "copying on the GPU");
  } else {
    refuse_in_capture("copying between GPUs");
    // The target's stream may still be using the memory, and will read it next.
    const Stream target = current_stream(to_device.index);
    wait_stream(stream, target);
    check(cudaMemcpyPeerAsync(to, target.device, from, stream.device, bytes, native(stream)), "copying between GPUs");
    wait_stream(target, stream);
  }
}

}  // namespace pydl::cuda
