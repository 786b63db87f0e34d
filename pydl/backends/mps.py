"""Apple's GPUs, which programs ask about before they choose a device. pydl does not run on them."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
