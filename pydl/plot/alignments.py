"""Pictures of alignments."""

__all__: list[str] = []
