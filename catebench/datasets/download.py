"""The data directory, and downloads into it."""

import os
from collections.abc import Callable
from pathlib import Path

import pooch

from catebench.core.errors import CatebenchError


def get_data_directory() -> Path:
    """Return ``CATEBENCH_DATA``, or else the platform's cache directory for catebench."""
    return Path(os.environ.get("CATEBENCH_DATA") or pooch.os_cache("catebench")).expanduser().resolve()


def is_offline() -> bool:
    """Return whether ``CATEBENCH_OFFLINE`` disables downloads."""
    return os.environ.get("CATEBENCH_OFFLINE", "") not in ("", "0")


def fetch_file(
    relative_path: str, url: str, sha256: str | None = None, validate: Callable[[Path], object] | None = None
) -> Path:
    """Return the path of a file in the data directory, downloading it if it is missing.

    Parameters
    ----------
    relative_path : str
        The file's path within the data directory.
    url : str
        The download location.
    sha256 : str, optional
        A download with another digest is discarded.
    validate : callable, optional
        Called with the path of the download, which is discarded if it raises.
    """
    path = get_data_directory() / relative_path
    if path.exists():
        return path
    if is_offline():
        raise CatebenchError(f"{path} is missing and CATEBENCH_OFFLINE is set: download it from {url}")

    def download_file(url: str, temporary_path: str, _: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, temporary_path, None)
        if validate:
            validate(Path(temporary_path))

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, sha256, fname=path.name, path=path.parent, downloader=download_file)
    except (OSError, ValueError) as error:
        raise CatebenchError(f"could not download {url} to {path}: {error}") from error
    return path
