"""Convolution and pooling of volumes (N, C, D, H, W) or (C, D, H, W)."""

from pydl._C.nn import adaptive_avg_pool3d, avg_pool3d, conv3d, max_pool3d

__all__ = ["adaptive_avg_pool3d", "avg_pool3d", "conv3d", "max_pool3d"]
