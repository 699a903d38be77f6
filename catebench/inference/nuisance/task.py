"""What a nuisance model receives, and the interfaces that it implements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import logit

from catebench.core import streams
from catebench.core.data import ExperimentData, center_within_groups
from catebench.inference.nuisance.covariates import compute_group_means, select_columns
from catebench.inference.overlap import count_smaller_arm_units
from catebench.inference.regressions import fit_spline_basis
from catebench.inference.splitting import Split, assign_folds, draw_split_ranks, make_splits
from catebench.trees.binning import assign_bins
from catebench.trees.forest import compute_cut_points

FOLD_COUNT = 5
MAX_NONLINEAR_ROWS = 50_000  # that a spline or boosted model trains on
_CONSTANT_LOG_ODDS_RANGE = 0.4  # estimated propensities within this range are treated as equal
_MIN_STRATUM_ARM_UNITS = 5
_MIN_UNITS_PER_FEATURE = 10  # with fewer, and with more than this many features, a table is wide
_UNSELECTED_SCALE = 0.1
_MIN_NONLINEAR_ROWS = 200
_MIN_NONLINEAR_ARM_UNITS = 25
_MAX_NONLINEAR_FEATURES = 300
_MAX_CUT_COUNT = 127
_BOOSTING_VALIDATION_FRACTION = 0.2


class BoostingInputs(NamedTuple):
    """The inputs of the boosted models."""

    bins: np.ndarray  # uint8 (row_count, feature_count)
    validation_mask: np.ndarray  # bool (row_count,): the rows that stop the boosting early


@dataclass(frozen=True, eq=False)
class NuisanceTask:
    """One experiment to cross-fit.

    Parameters
    ----------
    data : ExperimentData
        The experiment, with flat and standardized covariates, in random order.
    splits : list of Split
        The folds. Every training set contains both arms.
    seed : int
        Seeds any further split.
    """

    data: ExperimentData
    splits: list[Split]
    seed: int

    @cached_property
    def unseeded_splits(self) -> list[Split]:
        """Folds that do not depend on `seed`. Propensities use them, so that the verdict on overlap does not either."""
        if self.seed == 0:
            return self.splits
        return make_splits(assign_folds(self.data, FOLD_COUNT, 0, streams.NUISANCE_FOLDS))

    @cached_property
    def unit(self) -> np.ndarray:
        """Each row's index among the clusters, or among the rows if there are no clusters."""
        cluster = self.data.cluster
        return np.arange(len(self.data)) if cluster is None else np.unique(cluster, return_inverse=True)[1]

    @cached_property
    def stratum(self) -> np.ndarray:
        """Each row's index among the distinct known propensities, or 0 unless each has several units in each arm."""
        data = self.data
        if data.propensity is not None and np.ptp(data.propensity):
            levels, stratum = np.unique(data.propensity, return_inverse=True)
            cell_count = 2 * len(levels)
            unit_cells = np.unique(self.unit * cell_count + 2 * stratum + data.w) % cell_count
            if np.bincount(unit_cells, minlength=cell_count).min() >= _MIN_STRATUM_ARM_UNITS:
                return stratum
        return np.zeros(len(data), int)

    @cached_property
    def selected_columns(self) -> list[int] | None:
        """The columns of a wide table that clearly predict the outcome or the treatment. None if it is not wide.

        This is the double selection of Belloni, Chernozhukov and Hansen (2014).
        """
        data = self.data
        if data.x.shape[1] <= max(_MIN_UNITS_PER_FEATURE, (self.unit.max() + 1) / _MIN_UNITS_PER_FEATURE):
            return None
        targets = [center_within_groups(data.y, data.w)] + ([data.w] if data.propensity is None else [])
        x = self.average_by_unit(data.x)
        return sorted({index for target in targets for index in select_columns(x, self.average_by_unit(target))})

    @cached_property
    def linear_features(self) -> np.ndarray:
        """The covariates, scaled so that a ridge penalty falls mostly on those outside `selected_columns`."""
        if self.selected_columns is None:
            return self.data.x
        scale = np.full(self.data.x.shape[1], _UNSELECTED_SCALE, np.float32)
        scale[self.selected_columns] = 1
        return self.data.x * scale

    def average_by_unit(self, values: np.ndarray) -> np.ndarray:
        """Average `values` of shape (row_count, ...) within each `unit`."""
        return values if self.data.cluster is None else compute_group_means(values, self.unit)

    def is_confounded(self, propensity: np.ndarray) -> bool:
        """Whether `propensity` is an estimate that varies, so that covariate adjustment must remove a bias."""
        log_odds_range = logit(propensity.max()) - logit(propensity.min())
        return self.data.propensity is None and bool(log_odds_range >= _CONSTANT_LOG_ODDS_RANGE)

    @cached_property
    def supports_nonlinear_models(self) -> bool:
        """Whether the data are large and narrow enough for splines and boosting."""
        return (
            len(self.data) >= _MIN_NONLINEAR_ROWS
            and 0 < self.data.x.shape[1] <= _MAX_NONLINEAR_FEATURES
            and count_smaller_arm_units(self.data) >= _MIN_NONLINEAR_ARM_UNITS
        )

    @cached_property
    def expand_outcome_basis(self) -> Callable[[np.ndarray], np.ndarray]:
        """Maps covariates to a spline basis of the columns that predict the outcome best."""
        return fit_spline_basis(self.data.x[:MAX_NONLINEAR_ROWS], self.data.y[:MAX_NONLINEAR_ROWS])

    @cached_property
    def boosting_inputs(self) -> BoostingInputs:
        """The binned covariates and the validation rows."""
        data = self.data
        cut_points = [compute_cut_points(column, _MAX_CUT_COUNT) for column in data.x[:MAX_NONLINEAR_ROWS].T]
        return BoostingInputs(
            np.ascontiguousarray(assign_bins(data.x, cut_points, len(data), slice(None)).T),
            draw_split_ranks(data, 0, streams.BOOSTING_VALIDATION) < _BOOSTING_VALIDATION_FRACTION,
        )


class PropensityModel(Protocol):
    """A model of the probability of treatment."""

    def cross_predict(self, task: NuisanceTask) -> np.ndarray:
        """Return out-of-fold probabilities of shape (row_count,)."""


class OutcomeModel(Protocol):
    """A model of the mean outcome in each arm."""

    def cross_predict(self, task: NuisanceTask, propensity: np.ndarray) -> np.ndarray:
        """Return out-of-fold means of shape (row_count, 2), control first."""
