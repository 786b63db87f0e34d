#include "core/dtype.h"

#include "core/error.h"

namespace pydl {
namespace {

DType default_type = DType::Float32;

}  // namespace

const char* name_of(DType type) {
  static constexpr const char* kNames[kDTypes] = {"bool", "uint8", "int32", "int64", "float32", "float64"};
  return kNames[static_cast<int>(type)];
}

std::ostream& operator<<(std::ostream& out, DType type) { return out << name_of(type); }

DType default_dtype() { return default_type; }

void set_default_dtype(DType type) {
  PYDL_CHECK(Type, is_floating(type), "set_default_dtype: expected float32 or float64, got ", type);
  default_type = type;
}

}  // namespace pydl
