"""Word vectors: training them, and using them."""
