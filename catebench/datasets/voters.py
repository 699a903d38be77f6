"""The three voter populations of the GOTV simulations."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from catebench.core.cache import get_or_compute
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.datasets.download import fetch_file, get_data_directory
from catebench.datasets.synthetic_voters import STATE_SIZES, generate_synthetic_voters

MICHIGAN_FILE = "gotv/GerberGreenLarimer_APSR_2008_social_pressure.csv"
MICHIGAN_URL = (
    "https://isps-yard-aws-s3-bucket.s3.us-east-2.amazonaws.com/published/"
    "15d48af8-e38e-4dd0-ace9-62f90826963a/GerberGreenLarimer_APSR_2008_social_pressure.csv"
)
MICHIGAN_ROW_COUNT = 344_084
MICHIGAN_TURNOUT = {"control": 0.2966, "civic duty": 0.3145, "hawthorne": 0.3224, "self": 0.3452, "neighbors": 0.3779}
MICHIGAN_REGION_COUNT = 17

_MICHIGAN_VOTE_COLUMNS = ["g2000", "g2002", "p2000", "p2002", "p2004"]  # everyone voted in g2004
_MICHIGAN_NUMERIC_COLUMNS = ["hh_size", "numberofnames", "p2004_mean", "g2004_mean"]
_MULTISTATE_VOTE_COLUMNS = ["voted06", "voted08", "voted09", "voted10", "voted11", "voted12", "voted13"]
_MULTISTATE_RACE_COLUMNS = ["d_race_b", "d_race_h", "d_race_o"]
_MULTISTATE_EXCLUSION_FLAGS = ["flag_hhid_mult_hhid", "flag_hhid_mult_z", "flag_drop_hhid"]


def load_voters(voters: str, arm: str) -> tuple[ExperimentData, tuple[str, ...], str]:
    """Load a population with its observed outcomes.

    Parameters
    ----------
    voters : str
        ``"synthetic"``, ``"michigan"``, or the path of the Stata replication file of Gerber, Huber, Fang and Gooch
        (2017).
    arm : str
        The Michigan mailer to compare with the control. Ignored for the other populations.

    Returns
    -------
    data : ExperimentData
        One experiment per state or region.
    labels : tuple of str
        The experiments' labels.
    source_name : str
        The population's name in tables, figures and runs.
    """
    if voters == "synthetic":
        arrays = get_or_compute(lambda: "synthetic-voters", lambda: list(generate_synthetic_voters().to_arrays()))
        labels = tuple(f"state {index + 1}" for index in range(len(STATE_SIZES)))
        return ExperimentData(*arrays), labels, "synthetic voters"
    if voters == "michigan":
        labels = tuple(f"region {index + 1}" for index in range(MICHIGAN_REGION_COUNT))
        return _load_michigan(arm), labels, f"Michigan 2006 voters ({arm})"
    data, labels = _load_multistate(Path(voters).expanduser())
    return data, labels, f"voters of {Path(voters).name}"


def _check_columns(frame: pd.DataFrame, required_names: Iterable[str], path: Path) -> None:
    if missing_names := [name for name in required_names if name not in frame]:
        raise CatebenchError(f"{path} is not the expected voter file: it lacks the columns {', '.join(missing_names)}")


def _read_michigan_file(path: Path) -> pd.DataFrame:
    """Read the file and validate its columns, row count and turnout. Copies differ in their bytes, so no digest can."""
    label_names = ["sex", "treatment", "voted", *_MICHIGAN_VOTE_COLUMNS]
    try:
        frame = pd.read_csv(path, dtype=dict.fromkeys(label_names, "category"))
    except (OSError, EOFError, ValueError) as error:
        raise CatebenchError(f"{path} cannot be read: {error}") from error
    _check_columns(frame, [*label_names, *_MICHIGAN_NUMERIC_COLUMNS, "yob", "cluster", "hh_id"], path)
    for name in label_names:
        frame[name] = frame[name].map(lambda label: label.strip().lower())
    turnout = (frame["voted"] == "yes").groupby(frame["treatment"], observed=True).mean().round(4).to_dict()
    if len(frame) != MICHIGAN_ROW_COUNT or turnout != MICHIGAN_TURNOUT:
        raise CatebenchError(f"{path} is not the Michigan experiment: it has {len(frame):,} rows and turnout {turnout}")
    return frame


def _load_michigan(arm: str) -> ExperimentData:
    path = get_data_directory() / f"{MICHIGAN_FILE}.gz"
    if not path.exists():
        path = fetch_file(MICHIGAN_FILE, MICHIGAN_URL, validate=_read_michigan_file)
    frame = _read_michigan_file(path)
    frame["region"] = pd.cut(frame["cluster"], MICHIGAN_REGION_COUNT, labels=False)
    frame = frame[frame["treatment"].isin(["control", arm.lower()])]
    past_votes = [frame[name] == "yes" for name in _MICHIGAN_VOTE_COLUMNS]
    x = np.column_stack([2006 - frame["yob"], *past_votes, frame["sex"] == "female", frame[_MICHIGAN_NUMERIC_COLUMNS]])
    return ExperimentData(
        x=x.astype(np.float32),
        w=(frame["treatment"] != "control").to_numpy(np.int8),
        y=(frame["voted"] == "yes").to_numpy(np.float64),
        experiment=frame["region"].to_numpy(np.int32),
        cluster=frame["hh_id"].to_numpy(np.int64),
    )


def _load_multistate(path: Path) -> tuple[ExperimentData, tuple[str, ...]]:
    """Read the replication file of Gerber, Huber, Fang and Gooch (2017)."""
    try:
        frame = pd.read_stata(path, convert_categoricals=False)
    except Exception as error:  # pandas raises anything from struct.error to KeyError on a corrupt file
        raise CatebenchError(f"dgp.voters={path} cannot be read as a Stata file: {error}") from error
    direct_covariates = ["i_age", *_MULTISTATE_VOTE_COLUMNS, "d_married"]
    required_names = ["state", "hhid", *direct_covariates, *_MULTISTATE_RACE_COLUMNS, "d_female", "treat", "voted14"]
    _check_columns(frame, [*required_names, *_MULTISTATE_EXCLUSION_FLAGS], path)
    frame = frame[~(frame[_MULTISTATE_EXCLUSION_FLAGS] == 1).any(axis=1)]
    if incomplete_names := [name for name in required_names if frame[name].isna().any()]:
        raise CatebenchError(f"{path} has missing values in {', '.join(incomplete_names)}")
    race = frame[_MULTISTATE_RACE_COLUMNS].to_numpy() @ np.arange(1, 4)
    state_indices, state_labels = pd.factorize(frame["state"], sort=True)
    data = ExperimentData(
        x=np.column_stack([frame[direct_covariates], race, frame["d_female"]]).astype(np.float32),
        w=frame["treat"].to_numpy(np.int8),
        y=frame["voted14"].to_numpy(np.float64),
        experiment=state_indices,
        cluster=pd.factorize(frame["hhid"])[0],
    )
    return data, tuple(map(str, state_labels))
