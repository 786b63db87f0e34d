"""Where PyTorch programs import `Adam` from."""

from pydl.optim.fused import Adam

__all__ = ["Adam"]
