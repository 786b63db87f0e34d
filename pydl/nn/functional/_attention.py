"""Dot-product and additive attention."""

from pydl._C.nn import additive_attention, scaled_dot_product_attention

__all__ = ["additive_attention", "scaled_dot_product_attention"]
