"""The schema of ``results.csv``, and the migration of files that earlier releases wrote.

The columns ``variant``, ``setting`` and ``data`` are display labels. Code may group by them, but only
`migrate_results` parses them: any fact that a decision needs is a field of `RunProperties`, and so a column.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from catebench.core.errors import CatebenchError

SCHEMA_VERSION = 2  # version 1, of release 0.1.0, has no `schema_version` column

_LEADING_COLUMNS = ["dgp", "learner", "transfer", "experiment", "n_train", "seed", "data"]


@dataclass(frozen=True)
class RunProperties:
    """The properties of a run that the comparison with Künzel et al. (2018) depends on. Each is a column.

    Parameters
    ----------
    paper_form : bool
        False if the transfer method uses one of this package's modifications, ``adapt=slow`` or ``refit=true``.
    single_outer_rate : bool
        Whether all layers have the same outer learning rate, as in plain Reptile.
    relatedness : float
        The DGP's ``relatedness``. NaN if it has none, or if a version 1 file does not state it.
    substitute_voters : bool
        Whether a GOTV simulation ran on the synthetic or the Michigan voters, which are not the paper's.
    """

    paper_form: bool
    single_outer_rate: bool
    relatedness: float
    substitute_voters: bool


def build_results(scores: pd.DataFrame, labels: dict[str, Any], properties: RunProperties) -> pd.DataFrame:
    """Build the rows of ``results.csv`` for one repeat of a run.

    Parameters
    ----------
    scores : DataFrame
        The output of `score_fits`.
    labels : dict
        The values of the columns that identify the run, such as ``learner`` and ``seed``.
    properties : RunProperties
        The run's properties.
    """
    results = scores.assign(**labels, **asdict(properties), schema_version=SCHEMA_VERSION)
    return results[[*_LEADING_COLUMNS, *(column for column in results if column not in _LEADING_COLUMNS)]]


def migrate_results(results: pd.DataFrame) -> pd.DataFrame:
    """Convert benchmark results to the current schema.

    Parameters
    ----------
    results : DataFrame
        The rows of one or more ``results.csv`` files of any schema version. It is not modified.

    Returns
    -------
    DataFrame
        The same rows, with every column of `RunProperties`.
    """
    # A CSV reader returns an empty label as NaN, and a column of empty labels as floats.
    labels = {name: results[name].astype(object).fillna("").astype(str) for name in ("variant", "setting")}
    results = results.assign(**labels)
    versions = results.get("schema_version", pd.Series(1, results.index)).fillna(1)
    if (versions > SCHEMA_VERSION).any():
        raise CatebenchError(
            f"the results have schema_version={versions.max():g}, and this release reads at most {SCHEMA_VERSION}: "
            "upgrade catebench"
        )
    if (versions == SCHEMA_VERSION).all():
        return results
    records = results.to_dict("records")
    for record, version in zip(records, versions, strict=True):
        if version == 1:
            record |= asdict(_parse_v1_labels(record["variant"], record["setting"], record["data"]))
        record["schema_version"] = SCHEMA_VERSION
    return pd.DataFrame(records, results.index)


def _parse_v1_labels(variant: str, setting: str, data_name: str) -> RunProperties:
    method_settings = _parse_v1_settings(variant)
    outer_rates = method_settings.get("outer_rates")
    try:
        relatedness = float(_parse_v1_settings(setting).get("relatedness", "nan"))
    except ValueError:  # a plugin's setting of the same name
        relatedness = math.nan
    return RunProperties(
        paper_form=method_settings.get("adapt") != "slow" and method_settings.get("refit") != "True",
        single_outer_rate=outer_rates is not None and len(set(outer_rates.strip("[]").split(","))) == 1,
        relatedness=relatedness,
        substitute_voters="voters" in data_name and not data_name.startswith("voters of"),
    )


def _parse_v1_settings(label: str) -> dict[str, str]:
    return dict(token.split("=", 1) for token in label.split() if "=" in token)
