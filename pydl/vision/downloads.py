"""Fetching a published file once."""

from pathlib import Path


def download(url: str, checksum: str, folder: Path | None = None) -> Path:
    """The file of `url` in `folder`, or in the user's cache. It is fetched unless it is there with this checksum."""
    import pooch

    return Path(pooch.retrieve(url, checksum, fname=url.rpartition("/")[2], path=folder or pooch.os_cache("pydl")))
