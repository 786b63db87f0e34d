#include "kernels/fault.h"

#include "core/error.h"

namespace pydl {

void raise_fault(const char* op, Fault fault, int64_t value, int64_t limit) {
  if (fault == Fault::Index) fail(ErrorKind::Index, op, ": index ", value, " is out of range for size ", limit);
  if (fault == Fault::Label)
    fail(ErrorKind::Index, op, ": target ", value, " is out of range for ", limit, " classes; expected 0 to ",
         limit - 1);
  fail(ErrorKind::Value, op, ": integer division by zero");
}

}  // namespace pydl
