"""The model file: a zip of one JSON document and the NumPy arrays that it references. It contains no pickle."""

import json
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.core.files import write_atomically
from catebench.persistence.migrations import FORMAT_VERSION, migrate_document
from catebench.persistence.nodes import decode_node, encode_node

MLFLOW_MODEL_PATH = Path("data", "model.catebench")
_DOCUMENT_NAME = "model.json"
_ARRAY_KEY = "__array__"


def write_model(model: Any, path: Path) -> None:
    """Write a fitted `model`, whose type declares a `StorageSchema`, to `path` atomically."""
    document = {"format": FORMAT_VERSION, "model": encode_node(model)}
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):

        def write_array(array: np.ndarray) -> dict[str, str]:
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=array.nbytes > 2**30) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
            return {_ARRAY_KEY: name}

        text = json.dumps(document, default=write_array)
        with archive.open(_DOCUMENT_NAME, "w") as file:
            file.write(text.encode())


def read_model(path: Path, trusted: Collection[Any] = ()) -> Any:
    """Read a model of any format up to the current one.

    Parameters
    ----------
    path : Path
        A model file, or an MLflow model directory that contains one.
    trusted : collection of str or type
        The plugins that the file may reference.
    """
    if (path / MLFLOW_MODEL_PATH).is_file():
        path = path / MLFLOW_MODEL_PATH
    if not path.is_file():
        raise CatebenchError(f"there is no saved model at {path}")
    try:
        return decode_node(migrate_document(read_document(path))["model"], trusted)
    except CatebenchError:
        raise
    except Exception as error:  # zipfile, zlib, json, NumPy and the constructors each raise their own types
        raise CatebenchError(
            f"{path} is damaged or is not a catebench model ({type(error).__name__}: {error})"
        ) from error


def read_document(path: Path) -> dict[str, Any]:
    """Read the document of the model file at `path`, with its arrays, without migrating it."""
    with zipfile.ZipFile(path) as archive:
        text = archive.read(_DOCUMENT_NAME)
        if (format_version := json.loads(text)["format"]) > FORMAT_VERSION:
            raise CatebenchError(
                f"{path} is in model format {format_version}, newer than the format {FORMAT_VERSION} that this "
                "release reads: upgrade catebench"
            )

        def read_array(value: dict[str, Any]) -> Any:
            if "_target_" in value:
                raise CatebenchError(f"{path} has settings that name code to import, which a model may not do")
            if _ARRAY_KEY not in value:
                return value
            with archive.open(value[_ARRAY_KEY]) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                if file.read(1):  # reading to the end verifies the CRC
                    raise ValueError(f"{value[_ARRAY_KEY]} is longer than its header states")
                return array

        return json.loads(text, object_hook=read_array)
