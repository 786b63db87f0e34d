"""`matmul.allow_tf32`, the older spelling of `set_float32_matmul_precision`."""

from pydl import _C


class _Matmul:
    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        return _C.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _C.set_float32_matmul_precision("high" if allowed else "highest")


matmul = _Matmul()
