"""Python's `multiprocessing`, under PyTorch's name. Tensors go to other processes as copies."""

from multiprocessing import *  # noqa: F403


def set_sharing_strategy(new_strategy: str) -> None:
    """Has no effect."""
