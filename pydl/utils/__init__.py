"""Utilities in PyTorch's spelling."""

from pydl.utils import data

__all__ = ["data"]
