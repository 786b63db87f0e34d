"""Sequence taggers: parts of speech, chunks and named entities."""
