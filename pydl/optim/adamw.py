"""Where PyTorch programs import `AdamW` from."""

from pydl.optim.fused import AdamW

__all__ = ["AdamW"]
