"""The image classifier: its input, architectures and training."""
