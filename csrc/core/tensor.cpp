#include "core/tensor.h"

#include <unordered_set>

#include "core/flat_delete.h"
#include "core/stand_ins.h"

namespace pydl {
namespace {

// The GPU storages that were made with a stand-in or with rows. Never destroyed: tensors may outlive static objects.
auto& movable = *new std::unordered_set<Storage*>;

Tensor make(Ref<Storage> storage, const Dims& sizes, const Dims& strides, int64_t offset, DType dtype) {
  auto* impl = new TensorImpl;
  impl->storage = std::move(storage);
  impl->sizes = sizes;
  impl->strides = strides;
  impl->offset = offset;
  impl->dtype = dtype;
  int64_t count = 1;
  for (int d = sizes.size() - 1; d >= 0; --d) {
    if (sizes[d] != 1 && strides[d] != count) impl->contiguous = false;
    count *= sizes[d];
  }
  impl->numel = count;
  impl->contiguous |= count == 0;
  return Tensor(impl);
}

Ref<Storage> new_storage(Device device, size_t bytes) {
  Ref<Storage> storage(new Storage);
  storage->device = device;
  storage->bytes = bytes;
  return storage;
}

Tensor deferred(const Dims& sizes, const Tensor& like, void (*rearrange)(Storage&)) {
  Ref<Storage> storage = new_storage(like.device(), checked_numel(sizes) * item_size(like.dtype()));
  storage->rearrange = rearrange;
  if (!storage->device.is_cpu()) movable.insert(storage.get());
  return make(std::move(storage), sizes, contiguous_strides(sizes), 0, like.dtype());
}

}  // namespace

int64_t checked_numel(const Dims& sizes) {
  int64_t count = 1;
  bool empty = false;
  for (int64_t size : sizes) {
    PYDL_CHECK(Value, size >= 0, "a tensor cannot have the negative size in ", sizes);
    empty |= size == 0;
    const bool overflow = __builtin_mul_overflow(count, greater(size, 1), &count);
    PYDL_CHECK(Memory, !overflow && count < int64_t{1} << 59, "a tensor of shape ", sizes, " is too large");
  }
  return empty ? 0 : count;
}

int64_t extent(const Dims& sizes, const Dims& strides) {
  int64_t last = 0;
  for (int d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 0) return 0;
    last += (sizes[d] - 1) * strides[d];
  }
  return last + 1;
}

Dims axes_by_stride(const Dims& strides) {
  Dims axes;
  for (int d = 0; d < strides.size(); ++d) {
    int at = d;
    while (at > 0 && strides[axes[at - 1]] < strides[d]) --at;
    axes.insert(at, d);
  }
  return axes;
}

Tensor Tensor::empty(const Dims& sizes, DType dtype, Device device) {
  checked_numel(sizes);  // or the strides could overflow
  return empty(sizes, contiguous_strides(sizes), dtype, device);
}

Tensor Tensor::empty(const Dims& sizes, const Dims& strides, DType dtype, Device device) {
  Ref<Storage> storage = new_storage(device, checked_numel(sizes) * item_size(dtype));
  if (storage->bytes) storage->data = runtime(device.type).allocate(device.index, storage->bytes);
  return make(std::move(storage), sizes, strides, 0, dtype);
}

Tensor Tensor::borrow(void* data, const Dims& sizes, const Dims& strides, DType dtype, Device device,
                      std::function<void()> release) {
  Ref<Storage> storage = new_storage(device, extent(sizes, strides) * item_size(dtype));
  storage->data = data;
  storage->release = std::move(release);
  return make(std::move(storage), sizes, strides, 0, dtype);
}

Tensor Tensor::number(Scalar value) {
  Ref<Storage> storage = new_storage({}, item_size(value.type));
  storage->data = storage->number;
  with_type(value.type, [&]<class T>(T) { new (storage->number) T(value.as<T>()); });
  Tensor result = make(std::move(storage), {}, {}, 0, value.type);
  result.impl()->number = true;
  return result;
}

Tensor Tensor::alias() const {
  Tensor result(new TensorImpl);
  result.impl()->assign(*impl_);
  result.impl()->number = impl_->number;
  result.impl()->counts_writes = impl_->counts_writes;
  return result;
}

Tensor Tensor::alias(const Dims& sizes, const Dims& strides, int64_t offset) const {
  if (storage().is_deferred() && !(sizes == this->sizes() && strides == this->strides())) data();
  Tensor result = make(impl_->storage, sizes, strides, offset, dtype());
  result.impl()->counts_writes = impl_->counts_writes;
  return result;
}

bool Tensor::is_dense() const {
  if (is_contiguous()) return true;
  const Dims axes = axes_by_stride(strides());
  int64_t expected = 1;
  for (int i = dim() - 1; i >= 0; --i) {
    if (size(axes[i]) != 1 && stride(axes[i]) != expected) return false;
    expected *= size(axes[i]);
  }
  return true;
}

Tensor with_stand_in(const Tensor& stand_in, void (*rearrange)(Storage&)) {
  Tensor result = deferred(stand_in.sizes(), stand_in, rearrange);
  result.storage().stand_in = stand_in;
  return result;
}

Tensor with_rows(const Dims& sizes, const Tensor& ids, const Tensor& values, void (*rearrange)(Storage&)) {
  Tensor result = deferred(sizes, values, rearrange);
  result.storage().row_ids = ids;
  result.storage().row_values = values;
  return result;
}

void rearrange_all(Device device) {
  for (Storage* storage : movable)
    if (storage->is_deferred() && storage->device == device) storage->rearrange(*storage);
}

void Storage::destroy(Storage* storage) {
  if (storage->rearrange && !storage->device.is_cpu()) movable.erase(storage);
  if (storage->release)
    storage->release();
  else if (storage->data && storage->data != storage->number)
    runtime(storage->device.type).release(storage->device.index, storage->data, storage->bytes);
  delete storage;
}

void TensorImpl::destroy(TensorImpl* impl) {
  // A gradient, or the owner of borrowed memory, may lead to further tensors.
  impl->autograd || impl->storage->release ? flat_delete(impl) : delete impl;
}

void TensorImpl::assign(const TensorImpl& other) {
  storage = other.storage;
  sizes = other.sizes;
  strides = other.strides;
  offset = other.offset;
  numel = other.numel;
  dtype = other.dtype;
  contiguous = other.contiguous;
}

}  // namespace pydl
