"""Pictures of results. They need matplotlib, which the `analysis` extra installs."""

from pydl.plot.images import predictions
from pydl.plot.maps import words
from pydl.plot.saving import check_picture

__all__ = ["check_picture", "predictions", "words"]
