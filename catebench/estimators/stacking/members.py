"""The members of a stack, and the experiments for which each is eligible."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from catebench.core.constraints import validate_constraints
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.estimators.base import Estimator
from catebench.estimators.meta.bootstrap import BootstrapEstimator
from catebench.estimators.method import create_method

DEFAULT_MEMBERS: tuple[dict[str, Any], ...] = (
    {"learner": "terms", "transfer": "hierarchical"},
    {"learner": "index", "transfer": "hierarchical", "rows": [100, 100000]},
    {
        "learner": "gp",
        "transfer": "hierarchical",
        "rows": [0, 4000],
        "settings": {"inducing": 96, "blocks": 3, "steps": 20},
    },
    {"learner": "bcf", "transfer": "hierarchical", "rows": [200, 100000], "settings": {"chains": 1}},
    {"learner": "index", "rows": [0, 50000], "experiments": 20},
    {"learner": "terms", "rows": [100, 1000000000], "experiments": 20},
    {"learner": "gp", "rows": [0, 20000], "experiments": 2, "settings": {"inducing": 128, "blocks": 2, "steps": 20}},
    {"learner": "bcf", "rows": [100, 100000], "experiments": 4, "settings": {"chains": 1}},
    {"learner": "bayes_net", "transfer": "hierarchical", "inputs": "images"},
)
_DEFAULT_OPTIONS: dict[str, Any] = {
    "transfer": "none",
    "inputs": "table",
    "rows": [0, 10**12],
    "experiments": None,
    "settings": {},
}
_OPTION_CONSTRAINTS = {
    "rows": "pair of integer >= 0",
    "experiments": "integer >= 1 or null",
    "inputs": "one of table, images",
}


@dataclass(frozen=True, eq=False)
class Member:
    """One estimator of a stack, with the conditions under which it is fitted.

    Parameters
    ----------
    name : str
        ``"LEARNER/TRANSFER"``.
    estimator : Estimator
        The unfitted estimator, which has intervals and supports `adapt`.
    input_type : {"table", "images"}
        The covariates for which it is eligible.
    row_range : pair of int
        The minimum and maximum number of rows per fit.
    max_experiments : int or None
        A target-only member is fitted to at most this many experiments.
    fitted_estimator : Estimator, optional
        The fit, if the member has one.
    experiment_indices : int ndarray of shape (experiment_count,), optional
        The index of each of the stack's experiments in `fitted_estimator`, or -1 if that excludes it.
    """

    name: str
    estimator: Estimator
    input_type: str
    row_range: list[int]
    max_experiments: int | None
    fitted_estimator: Estimator | None = None
    experiment_indices: np.ndarray | None = None

    storage_schema = StorageSchema(
        "stacking/member",
        1,
        params=("name", "estimator", "input_type", "row_range", "max_experiments"),
        state={"experiment_indices": "experiment_indices"},
        children={"fitted_estimator": "fitted_estimator"},
    )

    @classmethod
    def from_entry(cls, entry: Any, seed: int) -> Self:
        """Build an unfitted member. An estimator without intervals is wrapped in a bootstrap.

        Parameters
        ----------
        entry : dict, str or Estimator
            An item of `StackingEstimator.members`.
        seed : int
            The estimator's seed.
        """
        if not isinstance(entry, dict):
            entry = {"learner": entry}
        if "learner" not in entry or set(entry) - {"learner", *_DEFAULT_OPTIONS}:
            raise CatebenchError(
                f"learner.members has the invalid entry {entry}: give learner and any of {', '.join(_DEFAULT_OPTIONS)}"
            )
        options = _DEFAULT_OPTIONS | entry
        validate_constraints(options, _OPTION_CONSTRAINTS, "learner.members: ")
        if not isinstance(options["settings"], dict) or options["learner"] == "auto":
            raise CatebenchError(f"{entry} cannot be a member: learner must not be auto, and settings must be a dict")
        method = create_method(options["learner"], options["transfer"], options["inputs"], **options["settings"])
        name = f"{method.learner_name}/{method.transfer_name}"
        estimator = method.build_estimator(seed)
        if not estimator.get_tags().supports_adapt:
            raise CatebenchError(f"{name} cannot be a member of learner=auto: a member must adapt to new experiments")
        if estimator.get_tags().interval_method is None:
            estimator = BootstrapEstimator(estimator, seed=seed)
        return cls(name, estimator, options["inputs"], list(options["rows"]), options["experiments"])

    @property
    def is_target_only(self) -> bool:
        """Whether each experiment's fit ignores the other experiments."""
        return self.estimator.get_tags().independent

    def get_eligibility_mask(self, data: ExperimentData) -> np.ndarray:
        """Return whether the member is eligible for each experiment of `data`."""
        if self.input_type != data.input_type:
            return np.zeros(data.experiment_count, bool)
        min_rows, max_rows = self.row_range
        row_counts = data.get_full_row_counts()  # so that a fit to a training fold has the final fit's members
        if not self.is_target_only:
            return np.full(data.experiment_count, min_rows <= row_counts.sum() <= max_rows)
        is_eligible = (row_counts >= min_rows) & (row_counts <= max_rows)
        if self.max_experiments is not None:
            # The smallest experiments are the cheapest to fit, and the most likely to be new.
            size_order = np.argsort(row_counts, kind="stable")
            eligible_indices = size_order[is_eligible[size_order]]
            is_eligible[eligible_indices[self.max_experiments :]] = False
        return is_eligible

    def replace_fit(self, fitted_estimator: Estimator | None, experiment_mask: np.ndarray) -> Self:
        """Return a copy with `fitted_estimator`, which was fitted to the experiments in `experiment_mask`."""
        return replace(self, fitted_estimator=fitted_estimator, experiment_indices=_renumber(experiment_mask))

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the fit's effects, where `experiment` holds the stack's experiment indices."""
        assert self.fitted_estimator is not None and self.experiment_indices is not None
        return self.fitted_estimator.effect(x, self.experiment_indices[experiment])

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the fit's intervals, where `experiment` holds the stack's experiment indices."""
        assert self.fitted_estimator is not None and self.experiment_indices is not None
        return self.fitted_estimator.effect_interval(x, self.experiment_indices[experiment], alpha)

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Return the half-width of the fit's mean effect, where `experiment` holds the stack's experiment indices."""
        assert self.fitted_estimator is not None and self.experiment_indices is not None
        return self.fitted_estimator.compute_mean_half_width(x, self.experiment_indices[experiment], alpha)

    def predict_outcomes(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the fit's mean outcomes, where `experiment` holds the stack's experiment indices."""
        assert self.fitted_estimator is not None and self.experiment_indices is not None
        return self.fitted_estimator.predict_outcomes(x, self.experiment_indices[experiment])


def select_experiments(
    data: ExperimentData, experiment_mask: np.ndarray, row_indices: np.ndarray | None = None
) -> ExperimentData:
    """Select the rows of some experiments, and renumber those experiments from 0.

    Parameters
    ----------
    data : ExperimentData
        All experiments.
    experiment_mask : bool ndarray of shape (experiment_count,)
        The experiments to select.
    row_indices : int ndarray, optional
        Restricts the selection to these sorted rows.
    """
    if row_indices is None:
        row_indices = np.arange(len(data))
    row_indices = row_indices[experiment_mask[data.experiment[row_indices]]]
    if len(row_indices) == len(data):
        return data
    return replace(data[row_indices], experiment=_renumber(experiment_mask)[data.experiment[row_indices]])


def _renumber(experiment_mask: np.ndarray) -> np.ndarray:
    """Return consecutive indices for the experiments in `experiment_mask`, and -1 for the others."""
    return np.where(experiment_mask, np.cumsum(experiment_mask) - 1, -1)
