"""Pictures of captions."""

__all__: list[str] = []
