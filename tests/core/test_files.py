import errno
import os
from pathlib import Path

import pandas as pd
import pytest

from catebench.core.errors import CatebenchError
from catebench.core.files import write_file
from catebench.reporting.csv import write_csv


def test_failed_csv_write_preserves_previous_file(tmp_path, monkeypatch):
    def write_until_disk_is_full(frame, path, **options):
        Path(path).write_text("effect\n0.")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = write_file(tmp_path / "effects.csv", "previous")
    monkeypatch.setattr(pd.DataFrame, "to_csv", write_until_disk_is_full)
    with pytest.raises(CatebenchError, match=r"effects\.csv: No space left"):
        write_csv(pd.DataFrame({"effect": [0.5]}), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"


def test_write_follows_symbolic_link(tmp_path):
    link_path = tmp_path / "latest.csv"
    link_path.symlink_to(tmp_path / "effects.csv")
    write_file(link_path, "é")
    assert link_path.is_symlink()
    assert (tmp_path / "effects.csv").read_bytes() == b"\xc3\xa9"


def test_write_does_not_replace_pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(path, b"content")
        assert reader.read() == b"content"
    assert path.is_fifo()
