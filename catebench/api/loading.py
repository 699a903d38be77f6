"""`catebench.load`."""

from os import PathLike
from pathlib import Path
from typing import Any

from catebench.persistence.archive import read_model


def load(path: str | PathLike, *, trusted: Any = ()) -> Any:
    """Open a saved model of this or an earlier release. No code from the file is run.

    Parameters
    ----------
    path : str or PathLike
        A file from ``save``, or a directory from ``save_mlflow``.
    trusted : collection of str, type or function
        The import paths, classes or functions of the plugins that the model uses. Any other plugin is refused.

    Returns
    -------
    CATE, BART or CausalBART
    """
    return read_model(Path(path).expanduser(), [trusted] if isinstance(trusted, str) or callable(trusted) else trusted)
