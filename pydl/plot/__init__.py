"""Pictures of results. They need matplotlib, which the `analysis` extra installs."""

from pydl.plot.images import predictions

__all__ = ["predictions"]
