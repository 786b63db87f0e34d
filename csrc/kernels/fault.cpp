#include "kernels/fault.h"

#include "core/error.h"

namespace pydl {

void raise_fault(const char* op, Fault fault, int64_t value, int64_t limit) {
  if (fault == Fault::Index) fail(ErrorKind::Index, op, ": index ", value, " is out of range for size ", limit);
  if (fault == Fault::Label)
    fail(ErrorKind::Index, op, ": target ", value, " is out of range for ", limit, " classes; expected 0 to ",
         limit - 1);
  if (fault == Fault::Offset)
    fail(ErrorKind::Value, op, ": offset ", value, " is out of place; offsets start at 0, never fall, and stay within ",
         limit, ", the number of ids");
  fail(ErrorKind::Value, op, ": integer division by zero");
}

}  // namespace pydl
