"""The methods of Künzel et al. (2018), and the MSEs that its Tables 1-3 publish."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

# The MSEs in percent, under this package's names for the DGPs and methods.
PAPER_TABLES_PATH = Path(__file__).with_name("kunzel2018_tables.csv")
# The paper does not state the relatedness of its simulations. Section A.2.2 reads as one draw for all experiments.
PAPER_RELATEDNESS = 1


@dataclass(frozen=True)
class MethodKey:
    """The identity of a method in a comparison. Each field is a column of the results."""

    learner: str
    transfer: str = "none"
    single_outer_rate: bool = False


METHOD_KEY_COLUMNS = ["learner", "transfer", "single_outer_rate"]

TRANSFER_LEARNERS = ("s", "t", "x", "y")
MLRW = MethodKey("t", "mlrw")
FOREST_BASELINES = (MethodKey("s_rf"), MethodKey("t_rf"))
NETWORK_BASELINES = (MethodKey("s"), MethodKey("t"))
BASELINES = (*FOREST_BASELINES, *NETWORK_BASELINES)  # what the paper calls the previous state of the art
TRANSFER_METHODS = (
    *(
        MethodKey(learner, transfer)
        for learner in TRANSFER_LEARNERS
        for transfer in ("frozen", "multi_head", "sf_reptile", "warm")
    ),
    MethodKey("t", "joint"),
    MLRW,
)
PAPER_METHODS = (MethodKey("t_lm"), MethodKey("r"), MethodKey("x"), MethodKey("y"), *BASELINES, *TRANSFER_METHODS)


def select_paper_forms(results: pd.DataFrame) -> pd.DataFrame:
    """Select the rows of `results` whose method has the paper's form, and occurs with one set of settings."""
    results = results[results["paper_form"]]
    # In a sweep over a method's settings, no single variant represents the method.
    return results[results.groupby(METHOD_KEY_COLUMNS)["variant"].transform("nunique") == 1]


def get_published_mse(results: pd.DataFrame) -> pd.Series:
    """Look up the paper's mean MSE for the methods of `results` that it also ran.

    Parameters
    ----------
    results : DataFrame
        The results of one DGP, with a ``method`` column.

    Returns
    -------
    Series
        MSEs in percent, indexed by ``method``. Empty for a DGP, protocol or relatedness that the tables do not cover.
    """
    results = results[(results["protocol"] == "all_experiments") & (results["relatedness"] == PAPER_RELATEDNESS)]
    if results.empty:
        return pd.Series(dtype=float)
    key_columns = ["dgp", "learner", "transfer"]
    published_mse = pd.read_csv(PAPER_TABLES_PATH).groupby(key_columns)["mse_percent"].mean()
    methods = select_paper_forms(results).drop_duplicates("method").set_index("method")
    return methods[~methods["single_outer_rate"]].join(published_mse, on=key_columns)["mse_percent"].dropna()
