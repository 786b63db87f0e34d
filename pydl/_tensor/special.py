"""The special functions are formulas of the extension."""

__all__: list[str] = []
