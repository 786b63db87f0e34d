"""Hints and permissions that programs give cuDNN. None has an effect."""

allow_tf32 = False  # `backends.cuda.matmul.allow_tf32` covers convolutions too
benchmark = False
deterministic = False  # pydl's convolutions always are
enabled = True


def is_available() -> bool:
    return False


def version() -> None:
    return None
