"""The cuDNN switches that PyTorch programs set. They are hints about speed, and pydl picks its kernels by rule."""


class _Cudnn:
    # Slots make a switch that would change results, such as allow_tf32, an error instead of a silent no-op.
    __slots__ = ("benchmark", "deterministic", "enabled")

    def __init__(self) -> None:
        self.benchmark = False
        self.deterministic = False  # pydl's convolutions always are
        self.enabled = True


cudnn = _Cudnn()
