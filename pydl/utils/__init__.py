"""Utilities in PyTorch's spelling."""

from pydl.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
