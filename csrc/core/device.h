// Devices, and the interface through which the core uses a device's memory and streams.
#pragma once

#include <iosfwd>

#include "core/compiler.h"

namespace pydl {

enum class DeviceType : uint8_t { Cpu, Cuda };

// The index of a tensor's GPU is always set. In a user's request, -1 means the current one.
struct Device {
  DeviceType type = DeviceType::Cpu;
  int index = -1;

  PYDL_INLINE bool is_cpu() const { return type == DeviceType::Cpu; }
  PYDL_INLINE bool operator==(const Device& other) const { return type == other.type && index == other.index; }
};

std::ostream& operator<<(std::ostream& out, Device device);

// How matrix kernels may round their float32 operands: not at all, to TF32, to bf16. The CPU never does.
enum class Precision : uint8_t { Highest, High, Medium };
Precision matmul_precision();
void set_matmul_precision(Precision precision);

// What a kernel needs besides its arguments. Scratch memory comes from `Scratch`.
struct Context {
  const char* op;  // named in errors; a string literal
  Device device;
  void* stream = nullptr;
  void* fault = nullptr;  // GPU: where a kernel records a bad index for the next synchronisation to raise
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // Checks that the device exists, and replaces an index of -1.
  virtual int resolve(int index) = 0;
  // Makes `device` the one that kernels launch on, and returns their context.
  virtual Context context(const char* op, Device device) = 0;

  // Memory aligned to at least 64 bytes; `bytes` is positive. Work that is already queued may still use a
  // released block.
  virtual void* allocate(int index, size_t bytes) = 0;
  virtual void release(int index, void* data, size_t bytes) noexcept = 0;

  // Copies bytes to or from a device of this runtime, in stream order. Host memory may be read or reused as
  // soon as the call returns.
  virtual void transfer(void* to, Device to_device, const void* from, Device from_device, size_t bytes) = 0;
};

// Raises if pydl was built without support for `type`.
Runtime& runtime(DeviceType type);
void set_runtime(DeviceType type, Runtime* runtime);

// The device with its index checked and filled in.
Device resolve(Device device);

// Uninitialised memory that lasts for one kernel call.
class Scratch {
 public:
  Scratch(const Context& context, size_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  template <class T>
  PYDL_INLINE T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  Device device_;
  size_t bytes_;
  void* data_;
};

}  // namespace pydl
