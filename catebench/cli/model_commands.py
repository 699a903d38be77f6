"""What the commands on a saved model have in common."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from catebench.core.errors import CatebenchError
from catebench.tabular.formats import DECIMAL_MARKS, DELIMITERS
from catebench.tabular.schema import UnseenCategoryWarning


def create_model_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Create the parser of `command`, with the arguments that select a model and its input files."""
    parser = argparse.ArgumentParser(f"catebench {command}", description=description)
    parser.add_argument("model", type=Path, help="a saved model: a run's model directory, or a file from CATE.save")
    parser.add_argument("files", nargs="+", help="CSV, TSV, Parquet, Excel, Stata or SPSS files")
    parser.add_argument("--experiment", metavar="LABEL", help="of all rows (default: the experiment column's labels)")
    parser.add_argument("--trust", action="append", default=[], metavar="TARGET", help="a plugin that the model uses")
    parser.add_argument("--encoding", help="of text files (default: UTF-8)")
    parser.add_argument("--delimiter", choices=DELIMITERS)
    parser.add_argument("--decimal", choices=DECIMAL_MARKS)
    parser.add_argument("--sheet", help="of an Excel file")
    return parser


def validate_output_path(output_path: Path, input_paths: Sequence[Path]) -> None:
    """Raise `CatebenchError` if writing `output_path` would overwrite one of `input_paths`."""
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise CatebenchError(f"--output {output_path} is one of the inputs: choose another path")


def print_notes(messages: Iterable[object]) -> None:
    """Print each of `messages` as one line on standard error."""
    for message in messages:
        print(f"note: {message}", file=sys.stderr)


@contextmanager
def print_warnings_as_notes() -> Iterator[None]:
    """Print each warning within the block as one line on standard error."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UnseenCategoryWarning)
        warnings.showwarning = lambda message, *_: print_notes([message])
        yield
