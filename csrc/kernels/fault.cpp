#include "kernels/fault.h"

#include <bit>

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
  if (fault == Fault::Probability)
    fail(ErrorKind::Value, op, ": probabilities must lie in [0, 1], got ", std::bit_cast<double>(value));
  if (fault == Fault::Deviation)
    fail(ErrorKind::Value, op, ": std must not be negative, got ", std::bit_cast<double>(value));
  if (fault == Fault::Weight)
    fail(ErrorKind::Value, op, ": weights must be finite and not negative; apply softmax to logits first");
  if (fault == Fault::TooFewWeights)
    fail(ErrorKind::Value, op, ": every row needs at least ", limit, " positive weights");
  fail(ErrorKind::Value, op, ": integer division by zero");
}

}  // namespace pydl
