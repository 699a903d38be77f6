"""A saved model as an MLflow `pyfunc` model. Stored models name this module as their loader: do not move it."""

import functools
import io
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from catebench.api.cate import CATE
from catebench.api.loading import load
from catebench.core.errors import CatebenchError
from catebench.persistence.archive import MLFLOW_MODEL_PATH
from catebench.tabular.values import find_columns, get_name_key

_CSV_TEXT_ATTRIBUTE = "catebench.csv_text"  # a key of `DataFrame.attrs`


def save_mlflow(model: CATE, directory: Path) -> None:
    """Write `model` atomically to `directory`, which must not exist."""
    if directory.exists():
        raise CatebenchError(f"{directory} exists: an MLflow model needs a new directory")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(".partial", ".", directory.parent) as temporary_directory,
            warnings.catch_warnings(),
        ):
            # MLflow recommends a signature, which would reject missing values and extra columns.
            warnings.simplefilter("ignore")
            archive_path = Path(temporary_directory, MLFLOW_MODEL_PATH.name)
            staging_directory = Path(temporary_directory, "model")
            model.save(archive_path)
            requirements = [f"catebench>={version('catebench')}"]
            mlflow.pyfunc.save_model(
                staging_directory, __name__, data_path=str(archive_path), pip_requirements=requirements
            )
            staging_directory.rename(directory)
    except OSError as error:
        raise CatebenchError(f"could not write {directory}: {error.strerror or error}") from error


class InvalidRequestError(MlflowException, CatebenchError):
    """Invalid input. MLflow's server returns its own exceptions' messages to the client, and logs all others."""


class _EffectFrame(pd.DataFrame):
    """A frame that MLflow's server, which calls `to_dict`, serializes as valid JSON."""

    def to_dict(self, *arguments: Any, **keywords: Any) -> Any:
        """Convert the frame, with None for each value that is not finite."""
        is_finite = self.notna() & ~self.isin([np.inf, -np.inf])
        return pd.DataFrame(self).astype(object).where(is_finite, None).to_dict(*arguments, **keywords)


class PyfuncModel:
    """The adapter through which MLflow serves a fitted `model`."""

    def __init__(self, model: CATE) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return `CATE.effect_table`.

        Parameters
        ----------
        model_input : DataFrame, dict of columns, list of rows or array-like
            The covariates and, if the model has several experiments, their column.
        params : dict, optional
            Part of MLflow's interface, and unused.
        """
        try:
            return _EffectFrame(self._build_effect_table(_read_request(model_input)))
        except CatebenchError as error:
            raise InvalidRequestError(str(error), INVALID_PARAMETER_VALUE) from None

    def _build_effect_table(self, model_input: Any) -> pd.DataFrame:
        experiment = None
        experiment_column = self.model.encoder_.column_roles.get("experiment", "experiment")
        column_names = [str(name) for name in getattr(model_input, "columns", ())]
        if get_name_key(experiment_column) in map(get_name_key, column_names):
            column_index = find_columns([experiment_column], column_names, "the input")[0]
            if self.model.experiments_ != [""]:
                experiment = model_input.iloc[:, column_index]
        return self.model.effect_table(model_input, experiment=experiment)


def _read_request(model_input: Any) -> Any:
    """Return a frame if `model_input` has named columns. The cells of a CSV request are its exact text."""
    if csv_text := getattr(model_input, "attrs", {}).get(_CSV_TEXT_ATTRIBUTE):
        try:
            cells = pd.read_csv(io.StringIO(csv_text), header=None, dtype=str, na_filter=False)
        except pd.errors.ParserError as error:
            raise CatebenchError(f"the request is not valid CSV: {str(error).strip()}") from error
        return cells[1:].set_axis(list(cells.iloc[0]), axis=1).reset_index(drop=True)
    is_record_list = isinstance(model_input, list) and all(isinstance(row, dict) for row in model_input)
    if not (is_record_list or isinstance(model_input, dict)):
        return model_input
    # The server converts the scalars of ``inputs`` and ``instances`` to arrays without dimensions.
    return pd.DataFrame(model_input).map(lambda cell: cell[()] if isinstance(cell, np.ndarray) else cell)


@functools.cache
def _attach_text_to_csv_requests() -> None:
    """Make MLflow's server attach a CSV request's text to the frame that it parses. Other models get the same values.

    The server's parser reads the label ``NA`` as missing whatever the model's signature, and has no option or hook.
    """
    from mlflow.pyfunc import scoring_server

    parse_csv_input = scoring_server.parse_csv_input

    def parse_with_text(csv_input: str | IO[Any], *arguments: Any, **keywords: Any) -> pd.DataFrame:
        content = csv_input.read() if hasattr(csv_input, "read") else Path(csv_input).read_bytes()
        text = content.decode() if isinstance(content, bytes) else content
        frame = parse_csv_input(io.StringIO(text), *arguments, **keywords)
        frame.attrs[_CSV_TEXT_ATTRIBUTE] = text
        return frame

    scoring_server.parse_csv_input = parse_with_text


def _load_pyfunc(path: str) -> PyfuncModel:
    _attach_text_to_csv_requests()
    return PyfuncModel(load(path))
