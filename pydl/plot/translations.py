"""Pictures of translations."""

__all__: list[str] = []
