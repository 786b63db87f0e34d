"""The switches of PyTorch's kernel libraries. pydl has kernels of its own, and picks them by rule."""

from pydl.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
