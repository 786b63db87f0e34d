"""Other names that PyTorch gives to the extension's ops."""

from pydl import _C
from pydl._C import Tensor

__all__ = [
    "absolute", "arccos", "arcsin", "arctan", "arctan2", "clip", "concat", "concatenate", "divide", "fix", "greater",
    "greater_equal", "less", "less_equal", "multiply", "negative", "not_equal", "sgn", "subtract", "swapaxes",
    "swapdims", "true_divide",
]  # fmt: skip

absolute = _C.abs
arccos = _C.acos
arcsin = _C.asin
arctan = _C.atan
arctan2 = _C.atan2
clip = _C.clamp
concat = _C.cat
concatenate = _C.cat
divide = _C.div
fix = _C.trunc
greater = _C.gt
greater_equal = _C.ge
less = _C.lt
less_equal = _C.le
multiply = _C.mul
negative = _C.neg
not_equal = _C.ne
sgn = _C.sign
subtract = _C.sub
swapaxes = _C.transpose
swapdims = _C.transpose
true_divide = _C.div

for _alias in __all__:
    for _suffix in ("", "_"):
        if _target := vars(Tensor).get(globals()[_alias].__name__ + _suffix):
            setattr(Tensor, _alias + _suffix, _target)
