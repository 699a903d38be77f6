"""One treatment against the control, fitted to the experiments of one `fit` or `adapt` call."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from catebench.api.summaries import ExperimentSummary, compute_summary
from catebench.core.blas import limit_blas_threads
from catebench.core.data import ExperimentData, sample_indices
from catebench.core.errors import CatebenchError, DivergedError
from catebench.core.parallel import map_in_threads
from catebench.core.storage import StorageSchema
from catebench.estimators.base import Estimator
from catebench.estimators.meta.bootstrap import BootstrapEstimator
from catebench.estimators.meta.calibration import Calibration
from catebench.inference.estimate import Estimate
from catebench.inference.overlap import check_separation
from catebench.inference.randomization import check_randomization
from catebench.tabular.encoder import EncodedTable
from catebench.tabular.schema import CovariateSchema

if TYPE_CHECKING:
    from catebench.inference.aipw import AIPWScores

_CHUNK_BYTES = 2**24  # of covariates, per call to an estimator
_MAX_JOINT_DRAW_ROWS = 5000  # over which an estimator's draws are averaged; a sample can only widen the interval


class NuisanceModels(NamedTuple):
    """The replacements for the nuisance models of `compute_aipw_scores`. None selects the default."""

    propensity_model: Any = None
    outcome_model: Any = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate the models among `options`, and copy them, because they are fitted only on first use."""
        models = cls(*(deepcopy(options.get(name)) for name in cls._fields))
        if any(model is not None for model in models):
            from catebench.inference.nuisance.outcome import RegressorOutcome
            from catebench.inference.nuisance.propensity import ClassifierPropensity

            for model, adapter in zip(models, (ClassifierPropensity, RegressorOutcome), strict=True):
                if model is not None and not hasattr(model, "cross_predict"):
                    adapter(model)  # raises for an unsuitable estimator
        return models


class TreatmentSubset(NamedTuple):
    """The rows of `table` that compare the treatment `arm` with the control, and the labels of their experiments."""

    table: EncodedTable
    arm: str
    experiments: list[str]
    data: ExperimentData


@dataclass(eq=False)
class Contrast:
    """A fitted estimator of one treatment's effects, with the experiments' average effects. All in encoded units.

    Parameters
    ----------
    arm : str
        The treatment's label.
    experiments : list of str
        The label of each experiment index.
    estimator : Estimator
        Fitted, and wrapped in a `BootstrapEstimator` if it needs one for intervals.
    seed : int
        Seeds the sample splits.
    calibration : Calibration or None
        Widens the intervals of `estimator`. None in a model from a format-1 file, which gives the intervals it gave.
    data : ExperimentData, optional
        The fitted rows, for the results that are computed on first use. This and the next parameters are never saved.
    table : EncodedTable, optional
        The whole table from which `data` was selected, with all its arms.
    nuisance_models : NuisanceModels
        The models behind the AIPW scores.
    is_adapted : bool
        Whether `estimator` came from ``adapt``.
    """

    arm: str
    experiments: list[str]
    estimator: Estimator
    seed: int
    calibration: Calibration | None
    data: ExperimentData | None = None
    table: EncodedTable | None = None
    nuisance_models: NuisanceModels = field(default_factory=NuisanceModels)
    is_adapted: bool = False
    # Caches of `catebench.api.held_out` and `catebench.api.scores`.
    fold_effects: dict[tuple[bytes, int], np.ndarray] = field(default_factory=dict, init=False)
    extended_scores: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict, init=False)
    _summaries: dict[int, ExperimentSummary] = field(default_factory=dict, init=False)
    _aipw_scores: dict[int, "AIPWScores"] = field(default_factory=dict, init=False)

    storage_schema = StorageSchema(
        "model/contrast",
        1,
        state={"arm": "arm", "experiments": "experiments", "seed": "seed"},
        children={"estimator": "estimator", "calibration": "calibration", "summaries": "_stored_summaries"},
    )

    @classmethod
    def fit(cls, estimator: Estimator, subset: TreatmentSubset, seed: int, nuisance_models: NuisanceModels) -> Self:
        """Fit `estimator` to `subset`, and return its contrast."""
        table, arm, experiments, data = subset
        estimator = estimator.fit(data)
        calibration = Calibration.fit(estimator, data, seed)
        return cls(arm, experiments, estimator, seed, calibration, data, table, nuisance_models)

    def adapt(self, subset: TreatmentSubset, nuisance_models: NuisanceModels) -> Self:
        """Return a new contrast for the new experiments in `subset`."""
        table, _, experiments, data = subset
        estimator = self.estimator.adapt(data)
        calibration = self.calibration and Calibration.fit(estimator, data, self.seed, source=self.calibration)
        return type(self)(
            self.arm, experiments, estimator, self.seed, calibration, data, table, nuisance_models, is_adapted=True
        )

    @property
    def schema(self) -> CovariateSchema:
        """The description of the features of `data`. It is empty in a loaded model."""
        return CovariateSchema([]) if self.table is None else self.table.encoder.schema

    @property
    def base_estimator(self) -> Estimator:
        """The fitted estimator without its bootstrap wrapper."""
        return self.estimator.estimator_ if isinstance(self.estimator, BootstrapEstimator) else self.estimator

    def get_data(self) -> ExperimentData:
        """Return the fitted rows, or raise `CatebenchError` if the model was loaded from a file."""
        if self.data is None:
            raise CatebenchError("a loaded model has no rows, because a model file stores none: fit the model again")
        return self.data

    def predict(
        self, x: np.ndarray, experiment: np.ndarray, alpha: float | None = None, is_blank: np.ndarray | None = None
    ) -> np.ndarray:
        """Predict effects or their intervals, in chunks of bounded size.

        Parameters
        ----------
        x : ndarray of shape (row_count, ...)
            Encoded covariates.
        experiment : int ndarray of shape (row_count,)
            Indices into `experiments`.
        alpha : float, optional
            Requests calibrated intervals of level ``1 - alpha``.
        is_blank : bool ndarray of shape (row_count,), optional
            Whether all of a row's covariates were missing. By default, none were.

        Returns
        -------
        ndarray of shape (1, row_count) or (2, row_count)
            The effects or, given `alpha`, the lower and upper bounds.
        """
        predictions = np.empty((1 if alpha is None else 2, len(x)))
        if not len(x):
            return predictions
        if is_blank is None:
            is_blank = np.zeros(len(x), bool)
        # Sorted by experiment, so that a chunk needs few of the experiments' fits.
        order = np.argsort(experiment, kind="stable")
        chunk_count = min(1 + x.nbytes // _CHUNK_BYTES, len(x))
        for chunk in np.array_split(order, chunk_count):
            rows = x[chunk], experiment[chunk]
            if alpha is None:
                predictions[:, chunk] = _validate_finite(self.estimator.effect(*rows))
                continue
            bounds = _validate_finite(np.array(self.estimator.effect_interval(*rows, alpha)))
            if self.calibration is not None:
                effect = self.estimator.effect(*rows)
                bounds = self.calibration.widen_intervals(*rows, is_blank[chunk], effect, bounds, alpha)
            predictions[:, chunk] = bounds
        return predictions if self.calibration is None else self.calibration.clip_effects(predictions)

    def predict_mean_interval(
        self, x: np.ndarray, experiment: np.ndarray, alpha: float, is_blank: np.ndarray
    ) -> np.ndarray:
        """Return the two bounds of an interval for the rows' mean effect. The parameters are those of `predict`."""
        if self.calibration is None:
            return self.predict(x, experiment, alpha).mean(axis=1)
        mean_effect = float(self.predict(x, experiment).mean())
        sample = sample_indices(len(x), _MAX_JOINT_DRAW_ROWS, self.seed)
        half_width = self.estimator.compute_mean_half_width(x[sample], experiment[sample], alpha)
        bounds = self.calibration.widen_mean_interval(x, experiment, is_blank, mean_effect, half_width, alpha)
        return _validate_finite(bounds)

    def get_aipw_scores(self, experiment_index: int) -> "AIPWScores":
        """Return one experiment's doubly robust scores, which are computed on first use."""
        from catebench.inference.aipw import compute_aipw_scores

        if experiment_index not in self._aipw_scores:
            data = self.get_data().select_experiment(experiment_index)
            self._aipw_scores[experiment_index] = compute_aipw_scores(data, self.seed, *self.nuisance_models)
        return self._aipw_scores[experiment_index]

    def get_summary(self, experiment_index: int) -> ExperimentSummary:
        """Return one experiment's summary, which is computed on first use."""
        if experiment_index not in self._summaries:
            data = self.get_data().select_experiment(experiment_index)
            aipw = self.get_aipw_scores(experiment_index)
            self._summaries[experiment_index] = compute_summary(
                data, aipw, self.schema, self.experiments[experiment_index]
            )
        return self._summaries[experiment_index]

    def get_summaries(self) -> list[ExperimentSummary]:
        """Return every experiment's summary. The missing ones are computed in parallel."""
        experiment_indices = range(len(self.experiments))
        if missing_indices := [index for index in experiment_indices if index not in self._summaries]:
            with limit_blas_threads():
                map_in_threads(self.get_summary, missing_indices)
        return [self._summaries[index] for index in experiment_indices]

    def get_average_effect(self, experiment_index: int) -> Estimate:
        """Return one experiment's average effect, or raise `CatebenchError` if its arms do not overlap."""
        summary = self.get_summary(experiment_index)
        if summary.refusal_reason:
            raise CatebenchError(summary.refusal_reason)
        return summary.effect

    @property
    def _stored_summaries(self) -> list[ExperimentSummary]:
        return self.get_summaries()

    @_stored_summaries.setter
    def _stored_summaries(self, summaries: list[ExperimentSummary]) -> None:
        self._summaries = dict(enumerate(summaries))


def _validate_finite(predictions: np.ndarray) -> np.ndarray:
    if not np.isfinite(predictions).all():
        raise DivergedError("the fit diverged: some of its effects are not finite")
    return predictions


def split_by_treatment(table: EncodedTable) -> list[TreatmentSubset]:
    """List each treatment's subset. Raise `CatebenchError` if its covariates contradict the design."""
    subsets = [TreatmentSubset(table, arm, *table.select_contrast(index)) for index, arm in enumerate(table.arms)]
    for subset in subsets:
        check_separation(subset.data, table.encoder.schema, subset.experiments)
        check_randomization(subset.data, table.encoder.schema)
    return subsets
