"""Writing a picture in the format of its file's suffix."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydl._files import StrPath, atomic_write, check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _format(path: StrPath) -> str:
    return Path(path).suffix[1:].lower() or "png"


def check_picture(path: StrPath) -> None:
    """Raise now, and not after the drawing, if no picture can be saved to `path`."""
    from matplotlib.backend_bases import FigureCanvasBase

    check_writable(path)
    if _format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"the name {path} chooses no picture format; end it with .png, .svg, .pdf or .jpg")


def save(figure: "Figure", path: StrPath | None) -> "Figure":
    """Write `figure` if there is a `path`, and give it back."""
    if path is not None:
        with atomic_write(path) as file:
            figure.savefig(file, format=_format(path))
    return figure
