// A short list of integers without heap storage: sizes, strides or axes.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <ostream>

#include "core/compiler.h"
#include "core/error.h"

namespace pydl {

class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  Dims(const int64_t* first, const int64_t* last) {
    while (first != last) push_back(*first++);
  }
  static Dims filled(int64_t count, int64_t value) {
    Dims dims;
    while (count-- > 0) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t i) { return values_[i]; }
  int64_t operator[](int64_t i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }

  void push_back(int64_t value) {
    PYDL_CHECK(Value, size_ < kMaxDims, "a tensor can have at most ", kMaxDims, " axes");
    values_[size_++] = value;
  }
  void append(const Dims& more) {
    for (int64_t value : more) push_back(value);
  }
  void insert(int64_t at, int64_t value) {
    push_back(value);
    for (int64_t i = size_ - 1; i > at; --i) std::swap(values_[i], values_[i - 1]);
  }
  void erase(int64_t at) {
    for (int64_t i = at + 1; i < size_; ++i) values_[i - 1] = values_[i];
    --size_;
  }

  Dims slice(int64_t first, int64_t last) const { return {values_ + first, values_ + last}; }
  Dims with(int64_t at, int64_t value) const {
    Dims changed = *this;
    changed[at] = value;
    return changed;
  }
  int64_t product() const {
    int64_t result = 1;
    for (int64_t value : *this) result *= value;
    return result;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i)
      if (a[i] != b[i]) return false;
    return true;
  }
  friend std::ostream& operator<<(std::ostream& out, const Dims& dims) {
    out << '(';
    for (int i = 0; i < dims.size_; ++i) out << (i ? ", " : "") << dims[i];
    return out << (dims.size_ == 1 ? ",)" : ")");
  }

 private:
  int size_ = 0;
  int64_t values_[kMaxDims] = {};
};

// The strides of a row-major tensor.
inline Dims contiguous_strides(const Dims& sizes) {
  Dims strides = sizes;
  int64_t step = 1;
  for (int d = sizes.size() - 1; d >= 0; --d) {
    strides[d] = step;
    step *= greater(sizes[d], 1);
  }
  return strides;
}

// Turns a possibly negative axis into one in [0, ndim). A scalar counts as having one axis.
inline int wrap_axis(const char* op, int64_t axis, int ndim) {
  const int count = std::max(ndim, 1);
  PYDL_CHECK(Index, axis >= -count && axis < count, op, ": dim ", axis, " is out of range; expected ", -count, " to ",
             count - 1);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

}  // namespace pydl
