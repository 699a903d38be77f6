"""Summary tables of benchmark results."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

# The reference methods that every table shows, and the column with each one's MSE.
REFERENCE_MSE_COLUMNS = {"zero": "mse_zero", "constant": "mse_constant"}

_GROUP_COLUMNS = ["dgp", "data", "setting", "protocol"]  # results that agree in these belong in one table
_FIT_COLUMNS = ["seed", "experiment", "n_train"]


class ResultGroup:
    """The results of one DGP, data source, setting and protocol. `group_results` creates instances.

    Parameters
    ----------
    results : DataFrame
        The results, with a ``method`` label and with rows for the reference methods.

    Attributes
    ----------
    name, data_name, caption : str
        Labels for the DGP with its setting, the data source, and the MSE table.
    varies_sample_size : bool
        Whether the protocol fits each experiment at several sample sizes.
    mse_factor : int
        The factor by which MSEs are multiplied for display.
    mse_label : str
        The label of the displayed MSEs.
    """

    def __init__(self, results: pd.DataFrame) -> None:
        first_row = results.iloc[0]
        self.results = results
        self.name = f"{first_row['dgp']} {first_row['setting']}".strip()
        self.data_name = first_row["data"]
        self.varies_sample_size = first_row["protocol"] != "all_experiments"
        self.mse_factor = 100 if first_row["percent"] else 1
        self.mse_label = "MSE in percent" if first_row["percent"] else "MSE"
        self.caption = f"{self.name} on {self.data_name}: {self.mse_label}"
        if (seed_count := results["seed"].nunique()) > 1:
            self.caption += f", mean of {seed_count} seeds"

    def build_mse_table(self) -> pd.DataFrame:
        """Build the paper's layout: a row per method, a column per experiment or sample size, and their mean."""
        column = "n_train" if self.varies_sample_size else "experiment"
        table = self.results.pivot_table("mse", "method", column, sort=False)
        table.columns = [f"n={value}" if self.varies_sample_size else str(value) for value in table.columns]
        return self.mse_factor * table.assign(mean=table.mean(axis=1))

    def build_root_pehe_table(self) -> pd.DataFrame | None:
        """Build the customary summary for IHDP and ACIC, by method. Return None without in-sample scores."""
        results = self.results
        if "mse_train" not in results or results["mse_train"].isna().all():
            return None
        results = results.assign(root_pehe=results["mse"] ** 0.5, root_pehe_train=results["mse_train"] ** 0.5)
        aggregations = {
            "root PEHE": ("root_pehe", "mean"),
            "median": ("root_pehe", "median"),
            "in sample": ("root_pehe_train", "mean"),
            "in-sample median": ("root_pehe_train", "median"),
            "ATE error": ("ate_error", "mean"),
            "in-sample ATE error": ("ate_error_train", "mean"),
            "in-sample ATT error": ("att_error_train", "mean"),
            "coverage": ("coverage", "mean"),
            "width": ("width", "mean"),
        }
        return results.groupby("method", sort=False).agg(**aggregations).dropna(axis=1, how="all")


def group_results(results: pd.DataFrame) -> Iterator[ResultGroup]:
    """Split `results` into the groups that each form one table."""
    for _, group in _add_reference_methods(_label_methods(results)).groupby(_GROUP_COLUMNS, sort=False):
        yield ResultGroup(group)


def build_run_table(results: pd.DataFrame) -> pd.DataFrame:
    """Average one run's scores over its repeats, per experiment and sample size."""
    key_columns = ["data", "experiment"]
    score_columns = ["mse", *REFERENCE_MSE_COLUMNS.values(), "ate_error", "coverage"]
    if results["protocol"].iloc[0] == "all_experiments":
        score_columns.insert(0, "n_train")
    else:
        key_columns.append("n_train")
    table = results.groupby(key_columns, sort=False, as_index=False)[score_columns].mean().dropna(axis=1, how="all")
    return table.astype({"n_train": int})[[*table.columns.drop("data"), "data"]]


def format_number(value: float) -> str:
    """Format `value` with three significant digits, in fixed-point notation from 1e-4 to 1e6. Empty if not finite."""
    if not np.isfinite(value):
        return ""
    if not 1e-4 <= abs(value) < 1e6:
        return f"{value:.3g}"
    decimal_count = max(0, 2 - int(np.floor(np.log10(abs(value)))))
    return f"{value:.{decimal_count}f}"


def _label_methods(results: pd.DataFrame) -> pd.DataFrame:
    transfer_suffix = ("-" + results["transfer"]).where(results["transfer"] != "none", "")
    return results.assign(method=(results["learner"] + transfer_suffix + " " + results["variant"]).str.strip())


def _add_reference_methods(results: pd.DataFrame) -> pd.DataFrame:
    """Add rows for each reference method wherever it did not run."""
    fit_columns = [*_GROUP_COLUMNS, *_FIT_COLUMNS]
    fits = results.drop_duplicates(fit_columns)[[*fit_columns, "percent", *REFERENCE_MSE_COLUMNS.values()]]
    fits = fits.assign(transfer="none", variant="", paper_form=False, single_outer_rate=False)
    references = [
        fits.assign(method=name, learner=name, mse=fits[column]) for name, column in REFERENCE_MSE_COLUMNS.items()
    ]
    return pd.concat([results, *references], ignore_index=True).drop_duplicates([*fit_columns, "method"])
