import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    """Return a randomized experiment of 200 rows, with the outcome `y` and the treatment `w`."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "w": rng.integers(2, size=200),
            "y": rng.gamma(2, 50, 200).round(2),
            "age": rng.integers(18, 80, 200),
            "income": rng.integers(300, 5000, 200),
        }
    )


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content
