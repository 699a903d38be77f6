"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from catebench.core.errors import CatebenchError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has completed.

    A symbolic link is followed. A device or a pipe, such as ``/dev/stdout``, cannot be replaced and is yielded itself.
    """
    target_path = path.resolve()
    temporary_path = target_path.parent / f".{uuid4().hex}.partial"
    try:
        if path.is_char_device() or path.is_fifo():
            yield path
            return
        target_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if path.is_file():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(target_path)
    except OSError as error:
        raise CatebenchError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):  # it was renamed or never created
            temporary_path.unlink()


def write_file(path: Path, content: str | bytes) -> Path:
    """Write `content` atomically to `path`, in UTF-8 if it is text, and return `path`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
