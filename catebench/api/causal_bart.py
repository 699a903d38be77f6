"""`catebench.CausalBART`."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from catebench.api.arrays import get_column_names, validate_prediction_data, validate_training_data, validate_vector
from catebench.api.keywords import reject_unknown_keywords
from catebench.core import registry, streams
from catebench.core.constraints import validate_constraints
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.files import write_atomically
from catebench.core.parallel import map_in_threads
from catebench.core.params import Parameterized, clone, get_param_names
from catebench.core.storage import StorageSchema
from catebench.estimators.baselines import LinearTLearner
from catebench.estimators.bayesian.bart import BARTLearner, fit_contrast_surface
from catebench.inference.average import estimate_average_effect
from catebench.inference.permutation import AssignmentMechanism, PermutationTest, run_permutation_test
from catebench.persistence.archive import write_model
from catebench.trees.bart.diagnostics import compute_mixing_diagnostics
from catebench.trees.bart.propensity import BARTPropensity, append_propensity, make_chain_seed
from catebench.trees.bart.summaries import compute_central_interval, get_row_blocks

# The permutation test is valid for any statistic, so its many refits are small.
_REFIT_SETTINGS = {"trees": 50, "burn_in": 100, "draws": 50, "thin": 2, "chains": 1}
_MAX_REFIT_AVERAGE_ROWS = 2048  # rows over which a refit's effect is averaged
_MAX_PLOTTED_ROWS = 1000
_CLUSTER_ALPHA = 0.05  # at which the draws' interval is matched to the cluster-robust one


@reject_unknown_keywords
class CausalBART(Parameterized):
    """The effects of one experiment from BART, with posterior intervals, a permutation test and a plot.

    Averages are over the fitted rows (Hill 2011), so their intervals exclude the sampling variance of the covariates.

    Parameters
    ----------
    seed : int
        Seeds all randomness.
    **settings
        The parameters of `catebench.BART`, and those that `BARTLearner` adds: `propensity` and `permutations`.

    Attributes
    ----------
    learner_ : BARTLearner
        The fitted learner.
    ate_draws_, att_draws_ : ndarray of shape (chains * draws,)
        The draws of the average effect over all fitted rows, and over the treated ones. With clusters, they are spread
        to be no narrower than a cluster-robust interval.
    data_ : ExperimentData or None
        The fitted rows. None in a loaded model.
    n_features_in_ : int
        The number of fitted columns.
    column_names_ : list of str or None
        The fitted columns' labels, if `X` was a data frame.
    """

    parameter_constraints: ClassVar = BARTLearner.parameter_constraints
    storage_schema = StorageSchema(
        "model/causal_bart",
        1,
        params=BARTLearner.storage_schema.params,
        state={
            "feature_count": "n_features_in_",
            "column_names": "column_names_",
            "ate_draws": "ate_draws_",
            "att_draws": "att_draws_",
            "baseline_estimates": "_baseline_estimates",
        },
        children={"learner": "learner_"},
    )

    data_: ExperimentData | None = None

    def __init__(self, seed: int = 0, **settings: Any) -> None:
        self.set_params(**BARTLearner(seed=seed).get_params() | settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return `seed` and every setting by name. `deep` exists for scikit-learn, and has no effect."""
        return {name: getattr(self, name) for name in get_param_names(BARTLearner)}

    def set_params(self, **params: Any) -> Self:
        """Set `seed` or settings for the next `fit`, and return `self`."""
        names = get_param_names(BARTLearner)
        for name, value in params.items():
            if name not in names:
                raise CatebenchError(f"CausalBART has no setting {name!r}: choose from {', '.join(names)}")
            setattr(self, name, value)
        return self

    def fit(self, Y: Any, T: Any, *, X: Any, propensity: Any = None, cluster: Any = None) -> Self:
        """Sample the posterior, and return `self`.

        Parameters
        ----------
        Y : array-like of shape (row_count,)
            Outcomes.
        T : array-like of shape (row_count,)
            1 for treated, 0 for control.
        X : array-like of shape (row_count, feature_count)
            Finite numeric covariates.
        propensity : float or array-like of shape (row_count,), optional
            The probability of treatment, if the design fixes it.
        cluster : array-like of shape (row_count,), optional
            Labels of rows that were assigned together.
        """
        x, y = validate_training_data(X, Y, "Y")
        row_count = len(x)
        data = ExperimentData(
            x,
            _validate_treatment(T, row_count),
            y,
            _make_experiment_indices(x),
            _validate_propensity(propensity, row_count),
            _encode_labels(cluster, "cluster", row_count),
        )
        self.validate_params()
        learner = BARTLearner(**self.get_params()).fit(data)
        return self.set_fitted_learner(learner, data, get_column_names(X))

    def set_fitted_learner(
        self, learner: BARTLearner, data: ExperimentData, column_names: list[str] | None = None
    ) -> Self:
        """Set the parameters and the fitted state from a fitted learner, and return `self`.

        Parameters
        ----------
        learner : BARTLearner
            The fitted learner.
        data : ExperimentData
            The rows of one experiment, over which effects are averaged.
        column_names : list of str, optional
            The labels of the columns of ``data.x``.
        """
        self.set_params(**learner.get_params())
        self.learner_ = learner
        self.data_ = data
        self.n_features_in_ = data.x.shape[1]
        self.column_names_ = column_names
        vars(self).pop("_baseline_estimates", None)  # cached for the previous data

        ate_weights = np.full(len(data), 1 / len(data))
        att_weights = data.w / data.w.sum()
        weights = np.column_stack([ate_weights, att_weights])

        def compute_weighted_sums(block: slice) -> np.ndarray:
            draws = learner.sample_effects(data.x[block], data.experiment[block])
            return np.einsum("dr,ra->ad", draws, weights[block])

        block_sums = map_in_threads(compute_weighted_sums, get_row_blocks(len(data)))
        self.ate_draws_, self.att_draws_ = np.sum(block_sums, axis=0)
        if data.cluster is not None:
            self.ate_draws_, self.att_draws_ = _spread_for_clusters(
                [self.ate_draws_, self.att_draws_], data, learner.seed
            )
        return self

    def effect(self, X: Any = None) -> np.ndarray:
        """Return the posterior mean effect, of shape (row_count,). `X` defaults to the fitted rows."""
        x = self._resolve_covariates(X, "effect")
        return self.learner_.effect(x, _make_experiment_indices(x))

    def effect_interval(self, X: Any = None, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
        """Compute central posterior intervals for `effect`.

        Parameters
        ----------
        X : array-like of shape (row_count, feature_count), optional
            Defaults to the fitted rows.
        alpha : float
            The intervals have level ``1 - alpha``.

        Returns
        -------
        lower, upper : ndarray of shape (row_count,)
        """
        x = self._resolve_covariates(X, "effect_interval")
        return self.learner_.effect_interval(x, _make_experiment_indices(x), alpha)

    def effect_draws(self, X: Any = None) -> np.ndarray:
        """Return joint draws of the effect, of shape (chains * draws, row_count). `X` defaults to the fitted rows."""
        x = self._resolve_covariates(X, "effect_draws")
        return self.learner_.sample_effects(x, _make_experiment_indices(x))

    def summary(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the average effects, with two baseline estimates of the ATE. A discrepancy indicates confounding.

        Parameters
        ----------
        alpha : float
            The intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            The rows are ``ate``, ``att``, ``t_lm`` (regression adjustment) and ``raw_difference``. The columns are
            ``estimate`` and, for the first two rows, ``low``, ``high``, ``r_hat`` and ``ess``.
        """
        self._check_fitted()
        records = {}
        for name, draws in (("ate", self.ate_draws_), ("att", self.att_draws_)):
            lower, upper = compute_central_interval(draws, alpha)
            diagnostics = compute_mixing_diagnostics(draws, self.learner_.chains)
            records[name] = {"estimate": draws.mean(), "low": lower, "high": upper, **diagnostics}
        for name, estimate in self._baseline_estimates.items():
            records[name] = {"estimate": estimate}
        return pd.DataFrame.from_dict(records, orient="index")

    def permutation_test(self, permutations: int | None = None, strata: Any = None) -> PermutationTest:
        """Test the null hypothesis that the treatment changes no unit's outcome.

        Parameters
        ----------
        permutations : int, optional
            The number of refits to permuted treatments. Defaults to the `permutations` setting.
        strata : array-like of shape (row_count,), optional
            Labels of the blocks within which the treatment was assigned.
        """
        data = self._get_fitted_data("permutation_test()")
        learner = self.learner_
        if permutations is None:
            permutations = learner.permutations
        validate_constraints({"permutations": permutations}, {"permutations": "integer >= 1"})
        propensity = data.propensity
        if propensity is None:
            propensity_model = learner.propensity_model_ or BARTPropensity.fit(data, learner.seed)
            propensity = propensity_model(data.x)
        mechanism = AssignmentMechanism(data.w, propensity, _encode_labels(strata, "strata", len(data)), data.cluster)
        x = append_propensity(data.x, learner.propensity_model_)
        x_subsample = x[:: len(x) // _MAX_REFIT_AVERAGE_ROWS + 1]
        refit_settings = clone(learner, **_REFIT_SETTINGS)

        def estimate_ate(w: np.ndarray, seed: list[int]) -> float:
            surface = fit_contrast_surface(refit_settings, x, w, data.y, seed)
            return float(surface.predict_contrast_draws(x_subsample).mean())

        seed = make_chain_seed(data, learner.seed, streams.PERMUTATIONS)
        return run_permutation_test(estimate_ate, mechanism, permutations, seed)

    def plot(self, path: str | Path, alpha: float = 0.05) -> None:
        """Write a figure of the sorted effects of up to 1,000 fitted rows, with their intervals.

        Parameters
        ----------
        path : str or Path
            The output file, whose suffix selects the format.
        alpha : float
            The intervals have level ``1 - alpha``.
        """
        data = self._get_fitted_data("plot()")
        averages = self.summary(alpha)["estimate"].to_dict()
        x = data.x[np.random.default_rng(0).permutation(len(data))[:_MAX_PLOTTED_ROWS]]
        lower, upper = self.effect_interval(x, alpha)
        registry.resolve("hook", "plot_effects")(path, self.effect(x), lower, upper, averages, alpha)

    def write_artifacts(self, directory: Path) -> dict[str, float]:
        """Write ``bart_effects.csv`` and ``bart_effects.png`` to `directory`.

        Returns
        -------
        dict of str to float
            The values of `summary`, and ``permutation_p`` unless the `permutations` setting is 0.
        """
        data = self._get_fitted_data("write()")
        lower, upper = self.effect_interval()
        columns = {"treated": data.w, "outcome": data.y, "effect": self.effect(), "low": lower, "high": upper}
        with write_atomically(directory / "bart_effects.csv") as temporary_path:
            pd.DataFrame(columns).to_csv(temporary_path, index_label="row")
        self.plot(directory / "bart_effects.png")
        metrics = {}
        for name, row in self.summary().iterrows():
            for column, value in row.dropna().items():
                metrics[name if column == "estimate" else f"{name}_{column}"] = float(value)
        if self.learner_.permutations:
            metrics["permutation_p"] = self.permutation_test().p_value
        return metrics

    def save(self, path: str | PathLike) -> None:
        """Write the model to `path` atomically, without its training rows. `catebench.load` opens the file.

        The loaded model supports `summary`, and `effect`, `effect_interval` and `effect_draws` with an explicit `X`.
        """
        self._check_fitted()
        write_model(self, Path(path).expanduser())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learner_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(None, TargetTags(required=True))

    @cached_property
    def _baseline_estimates(self) -> dict[str, float]:
        """The ATE by regression adjustment and by the difference of means. Loading assigns the stored values."""
        data = self._get_fitted_data("summary()")
        return {
            "t_lm": float(LinearTLearner().fit(data).effect(data.x, data.experiment).mean()),
            "raw_difference": float(data.y[data.w == 1].mean() - data.y[data.w == 0].mean()),
        }

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from catebench.api.not_fitted import NotFittedError

            raise NotFittedError("this CausalBART is not fitted: call fit first")

    def _get_fitted_data(self, operation: str) -> ExperimentData:
        self._check_fitted()
        if self.data_ is None:
            raise CatebenchError(
                f"{operation} needs the fitted rows, which a saved CausalBART does not store: call fit again"
            )
        return self.data_

    def _resolve_covariates(self, X: Any, method_name: str) -> np.ndarray:
        if X is None:
            return self._get_fitted_data(f"{method_name}() without X").x
        self._check_fitted()
        return validate_prediction_data(X, self.n_features_in_, self.column_names_, type(self).__name__)


def _spread_for_clusters(average_draws: list[np.ndarray], data: ExperimentData, seed: int) -> list[np.ndarray]:
    """Spread each array of draws around its mean, to the cluster-robust error of the doubly robust average effect.

    The trees and the clusters' errors explain the same differences between the arms, so the chain moves slowly between
    them, and its draws are too concentrated. The distance between the two estimates counts as error too.
    """
    from catebench.inference.aipw import compute_aipw_scores

    estimate = estimate_average_effect(data, compute_aipw_scores(data, seed))
    lower, upper = estimate.get_interval(_CLUSTER_ALPHA)
    if not np.isfinite(upper - lower):  # an arm has a single cluster
        return average_draws
    half_width = np.hypot((upper - lower) / 2, average_draws[0].mean() - estimate.value)
    spread_draws = []
    for draws in average_draws:
        posterior_half_width = np.ptp(compute_central_interval(draws, _CLUSTER_ALPHA)) / 2
        factor = max(half_width / posterior_half_width, 1) if posterior_half_width else 1
        spread_draws.append(draws.mean() + factor * (draws - draws.mean()))
    return spread_draws


def _make_experiment_indices(x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x), np.int32)


def _validate_treatment(T: Any, row_count: int) -> np.ndarray:
    w = validate_vector(T, "T", row_count)
    if not np.isin(w, (0, 1)).all():
        raise CatebenchError("T must hold 0 for control and 1 for treated only")
    return w.astype(np.int8)


def _validate_propensity(propensity: Any, row_count: int) -> np.ndarray | None:
    if propensity is None:
        return None
    if np.isscalar(propensity):
        propensity = np.full(row_count, propensity)
    values = validate_vector(propensity, "propensity", row_count)
    if not ((values > 0) & (values < 1)).all():
        raise CatebenchError("propensity must lie strictly between 0 and 1")
    return values


def _encode_labels(labels: Any, name: str, row_count: int) -> np.ndarray | None:
    if labels is None:
        return None
    if np.shape(labels) != (row_count,):
        raise CatebenchError(
            f"{name} has shape {np.shape(labels)}: expected one label for each of X's {row_count:,} rows"
        )
    label_indices, _ = pd.factorize(np.asarray(labels, object))
    if (label_indices < 0).any():
        raise CatebenchError(f"{name} has a missing label at row {label_indices.argmin()}")
    return label_indices
