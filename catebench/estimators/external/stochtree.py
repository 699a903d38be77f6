"""stochtree's Bayesian causal forest."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.parallel import get_thread_count
from catebench.core.tags import EstimatorTags
from catebench.estimators.external.base import ExternalEstimator


@dataclass(eq=False)
class StochtreeBCF(ExternalEstimator):
    """stochtree's BCF with its default priors, and a probit link for binary outcomes.

    Parameters
    ----------
    warm_start : int
        The number of grow-from-root sweeps.
    burn_in, draws : int
        The numbers of MCMC sweeps that are discarded and kept.
    seed : int
        Seeds the sampler.
    """

    warm_start: int = 5
    burn_in: int = 0
    draws: int = 100
    seed: int = 0

    package = "stochtree"
    parameter_constraints: ClassVar = {"warm_start": "integer >= 0", "burn_in": "integer >= 0", "draws": "integer >= 1"}

    def get_tags(self) -> EstimatorTags:
        """Declare posterior intervals."""
        return replace(super().get_tags(), interval_method="posterior")

    def sample_effects(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return posterior draws of the effect, of shape (draws, row_count)."""
        from scipy.special import ndtr

        x = x.astype(np.float64)
        propensity = self.propensity_model_.predict_proba(x)[:, 1]
        draws = self.model_.predict(x, np.ones(len(x)), propensity, terms=["y_hat", "cate"])
        effects = ndtr(draws["y_hat"]) - ndtr(draws["y_hat"] - draws["cate"]) if self.is_binary_ else draws["cate"]
        return self._inflate_for_clusters(effects.T)

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the posterior means, of shape (row_count,)."""
        return self.sample_effects(x, experiment).mean(axis=0)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return central posterior intervals, each of shape (row_count,)."""
        lower, upper = np.quantile(self.sample_effects(x, experiment), [alpha / 2, 1 - alpha / 2], axis=0)
        return lower, upper

    def _fit_model(self, x: np.ndarray, data: ExperimentData) -> Any:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from stochtree import BCFModel, OutcomeModel

        self.is_binary_ = data.has_binary_outcome
        self.propensity_model_ = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500)).fit(x, data.w)
        settings: dict[str, Any] = {"random_seed": self.seed, "num_threads": get_thread_count()}
        if self.is_binary_:
            settings |= {"outcome_model": OutcomeModel(outcome="binary", link="probit"), "sample_sigma2_global": False}
        model = BCFModel()
        sweep_counts = {"num_gfr": self.warm_start, "num_burnin": self.burn_in, "num_mcmc": self.draws}
        propensity = self.propensity_model_.predict_proba(x)[:, 1]
        model.sample(x, data.w.astype(np.float64), data.y, propensity, **sweep_counts, general_params=settings)
        return model
