"""Hill's (2011) response-surface method: one BART of the outcome on the covariates and the treatment."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.trees.bart.heap import LEAF
from catebench.trees.bart.propensity import BARTPropensity, append_propensity, make_chain_seed
from catebench.trees.bart.settings import STORED_PARAMS, BARTSettings
from catebench.trees.bart.summaries import compute_posterior_interval, compute_posterior_mean, map_row_blocks
from catebench.trees.bart.surface import ResponseSurface


@dataclass(eq=False)
class BARTLearner(BARTSettings, Estimator):
    """Estimates ``effect(x) = g(x, 1) - g(x, 0)`` in each posterior draw of the response surface ``g(x, w)``.

    Parameters
    ----------
    trees, burn_in, draws, chains, seed, thin, alpha, beta, k, nu, q, cuts, sparsity, outcome
        As in `catebench.BART`.
    propensity : bool
        Whether to add the estimated propensity as a covariate.
    permutations : int
        The default number of refits in `catebench.CausalBART.permutation_test`. With 0, a run skips the test.

    Attributes
    ----------
    surface_ : ResponseSurface
        The fitted surface, of which only the contrast between the arms is valid.
    propensity_model_ : BARTPropensity or None
        None if `propensity` is False.
    """

    propensity: bool = True
    permutations: int = 99

    parameter_constraints: ClassVar = BARTSettings.parameter_constraints | {
        "propensity": "boolean",
        "permutations": "integer >= 0 <= 100000",
    }
    storage_schema = StorageSchema(
        "learner/bart",
        1,
        params=(*STORED_PARAMS, "propensity", "permutations"),
        children={"surface": "surface_", "propensity_model": "propensity_model_"},
    )

    def get_tags(self) -> EstimatorTags:
        """Declare posterior intervals."""
        return EstimatorTags(interval_method="posterior")

    def fit(self, data: ExperimentData) -> Self:
        """Fit the propensity model and the response surface to one experiment."""
        require_both_arms(data)
        self.propensity_model_ = BARTPropensity.fit(data, self.seed) if self.propensity else None
        x = append_propensity(data.x, self.propensity_model_)
        chain_seed = make_chain_seed(data, self.seed, streams.BART_CHAIN)
        self.surface_ = fit_contrast_surface(self, x, data.w, data.y, chain_seed, data.cluster, phase="bart")
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the posterior mean effect, of shape (row_count,)."""
        return compute_posterior_mean(self._compute_effect_draws, x)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the central ``1 - alpha`` posterior interval of each row's effect."""
        return compute_posterior_interval(self._compute_effect_draws, x, alpha)

    def sample_effects(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return joint posterior draws of the effect, of shape (chains * draws, row_count)."""
        return map_row_blocks(self._compute_effect_draws, x)

    def _compute_effect_draws(self, x: np.ndarray) -> np.ndarray:
        return self.surface_.predict_contrast_draws(append_propensity(x, self.propensity_model_))


def fit_contrast_surface(
    settings: BARTSettings,
    x: np.ndarray,
    w: np.ndarray,
    y: np.ndarray,
    seed: list[int],
    cluster: np.ndarray | None = None,
    phase: str | None = None,
) -> ResponseSurface:
    """Fit a surface over `x` and the treatment `w` that is valid for `predict_contrast_draws` only.

    The other parameters are those of `ResponseSurface.fit`.
    """
    is_binary = settings.is_binary_outcome(y)
    # Trees that do not split on the treatment cancel in a difference of means, but not in one of probabilities.
    stored_column = LEAF if is_binary else x.shape[1]
    return ResponseSurface.fit(settings, np.column_stack([x, w]), y, is_binary, seed, cluster, stored_column, phase)


def require_both_arms(data: ExperimentData) -> None:
    """Raise `CatebenchError` unless `data` has treated and control rows."""
    if not 0 < data.w.sum() < len(data):
        missing_arm = "control" if data.w.any() else "treated"
        raise CatebenchError(f"no effect can be estimated without {missing_arm} rows")
