// Tensor: a counted handle to sizes and strides over a shared storage.
#pragma once

#include <functional>
#include <memory>

#include "core/device.h"
#include "core/dims.h"
#include "core/dtype.h"
#include "core/ref.h"

namespace pydl {

struct Storage;
struct TensorImpl;

// The tape derives from this to keep a tensor's history.
struct AutogradSlot {
  virtual ~AutogradSlot() = default;
};

class Tensor {
 public:
  Tensor() = default;  // undefined, as for an absent bias
  explicit Tensor(TensorImpl* impl) : impl_(impl) {}

  // Uninitialised. The strides must be those of a dense tensor.
  static Tensor empty(const Dims& sizes, DType dtype, Device device = {});
  static Tensor empty(const Dims& sizes, const Dims& strides, DType dtype, Device device);
  // Over another library's memory, which `release` gives back. Strides are not negative.
  static Tensor borrow(void* data, const Dims& sizes, const Dims& strides, DType dtype, Device device,
                       std::function<void()> release);
  // A Python number as an operand: it has no axes, and yields to any tensor of its category in promotion.
  static Tensor number(Scalar value);

  // Other handles to the same memory, without history.
  Tensor alias() const;
  Tensor alias(const Dims& sizes, const Dims& strides, int64_t offset) const;

  explicit operator bool() const { return static_cast<bool>(impl_); }
  TensorImpl* impl() const { return impl_.get(); }
  bool is(const Tensor& other) const { return impl() == other.impl(); }

  const Dims& sizes() const;
  const Dims& strides() const;
  int dim() const { return sizes().size(); }
  int64_t size(int64_t axis) const { return sizes()[axis < 0 ? axis + dim() : axis]; }
  int64_t stride(int64_t axis) const { return strides()[axis < 0 ? axis + dim() : axis]; }
  int64_t offset() const;
  int64_t numel() const;
  DType dtype() const;
  Device device() const;
  Storage& storage() const;
  bool is_number() const;
  bool is_contiguous() const;
  // Whether the elements fill a block of memory, each once, in some order of the axes.
  bool is_dense() const;

  // The first element. A storage that holds its values in another layout is rearranged first.
  void* data() const;
  template <class T>
  T* data() const {
    return static_cast<T*>(data());
  }

 private:
  Ref<TensorImpl> impl_;
};

struct Storage : RefCounted {
  static void destroy(Storage* storage);

  void* data = nullptr;
  size_t bytes = 0;
  Device device;
  uint64_t version = 0;           // counts in-place writes, to catch changes to values saved for backward
  std::function<void()> release;  // set for borrowed memory
  bool read_only = false;

  // While `stand_in` is set, `data` is null and the values live in that tensor, which has the sizes of every
  // tensor on this storage but other strides. Image ops use it as it is. Anything else calls `rearrange`,
  // which moves the values to `data` for good.
  Tensor stand_in;
  // Likewise while `row_ids` is set, for a matrix that is zero but for some rows (ops/sparse.h).
  Tensor row_ids, row_values;
  void (*rearrange)(Storage&) = nullptr;

  bool is_deferred() const { return stand_in || row_ids; }

  alignas(8) char number[8];  // the memory of Tensor::number
};

struct TensorImpl : RefCounted {
  static void destroy(TensorImpl* impl);

  // Makes this tensor refer to the values of `other`.
  void assign(const TensorImpl& other);

  Ref<Storage> storage;
  Dims sizes, strides;
  int64_t offset = 0, numel = 0;
  DType dtype = DType::Float32;
  bool contiguous = true;
  bool number = false;
  bool counts_writes = true;  // false for `.data` and its views
  std::unique_ptr<AutogradSlot> autograd;
  void* python = nullptr;  // the Python object that wraps this tensor, while there is one
};

inline const Dims& Tensor::sizes() const { return impl_->sizes; }
inline const Dims& Tensor::strides() const { return impl_->strides; }
inline int64_t Tensor::offset() const { return impl_->offset; }
inline int64_t Tensor::numel() const { return impl_->numel; }
inline DType Tensor::dtype() const { return impl_->dtype; }
inline Device Tensor::device() const { return impl_->storage->device; }
inline Storage& Tensor::storage() const { return *impl_->storage; }
inline bool Tensor::is_number() const { return impl_->number; }
inline bool Tensor::is_contiguous() const { return impl_->contiguous; }

inline void* Tensor::data() const {
  Storage& memory = storage();
  if (memory.is_deferred()) memory.rearrange(memory);
  return static_cast<char*>(memory.data) + offset() * item_size(dtype());
}

// A contiguous tensor whose values stay in `stand_in` until something needs them in row-major order.
Tensor with_stand_in(const Tensor& stand_in, void (*rearrange)(Storage&));
// The same for a matrix whose values stay in `row_ids` and `row_values`.
Tensor with_rows(const Dims& sizes, const Tensor& ids, const Tensor& values, void (*rearrange)(Storage&));

// The number of elements; raises if a size is negative or the count is past any memory.
int64_t checked_numel(const Dims& sizes);

// The distance in elements from a tensor's first element to just past its last.
int64_t extent(const Dims& sizes, const Dims& strides);

// The axes from the largest stride to the smallest; ties keep their order.
Dims axes_by_stride(const Dims& strides);

}  // namespace pydl
