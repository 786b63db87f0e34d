"""pydl against its peers: `python -m benchmarks` for kernels and steps, `python -m benchmarks.images` for models."""
