"""Where PyTorch programs import `SGD` from."""

from pydl.optim.fused import SGD

__all__ = ["SGD"]
