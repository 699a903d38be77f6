"""The probability of treatment given the covariates, which outcome models take as an additional covariate.

Without it, shrinking the outcome's dependence on confounders attributes their effect to the treatment (Hahn, Murray
and Carvalho 2020).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema
from catebench.trees.bart.chain import SamplingSchedule
from catebench.trees.bart.inputs import TrainingData
from catebench.trees.bart.posterior import TreePosterior
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.summaries import compute_posterior_mean
from catebench.trees.bart.surface import Link

# An intercept and a forest. The learned scale shrinks the forest to a constant if treatment was in fact randomized.
_TERMS = [ForestPrior(1, 1.0), ForestPrior(40, 0.5, 0.95, 2.0, sparsity=10.0, learn_scale=True)]
_NOISE_PRIOR = NoisePrior(3, 0.9)
_SCHEDULE = SamplingSchedule(burn_in=200, draw_count=50, thin=4)
_MAX_CUT_COUNT = 32


@dataclass(frozen=True, eq=False)
class BARTPropensity:
    """A propensity model: a small forest on the probit scale.

    Parameters
    ----------
    center : float
        The intercept on the probit scale.
    posterior : TreePosterior or None
        The forest's draws. None if the design gives every row the same propensity.
    """

    center: float
    posterior: TreePosterior | None

    storage_schema = StorageSchema(
        "trees/propensity", 1, state={"center": "center"}, children={"posterior": "posterior"}
    )

    @classmethod
    def fit(cls, data: ExperimentData, seed: int) -> Self:
        """Fit the treatments of one experiment, or its known propensities in order to extend them to new rows."""
        if data.cluster is not None:
            _, first_rows = np.unique(data.cluster, return_index=True)
            data = data[first_rows]
        if data.propensity is None:
            target = data.w
            link = Link.fit_probit(target)
        else:
            target = ndtri(data.propensity.clip(1e-6, 1 - 1e-6))
            if np.ptp(target) == 0:
                return cls(float(target[0]), None)
            link = Link(is_probit=False, center=float(target.mean()), scale=1.0)
        posterior = TreePosterior.sample(
            TrainingData(data.x, link.transform_outcome(target), link.is_probit),
            _TERMS,
            _NOISE_PRIOR,
            _MAX_CUT_COUNT,
            _SCHEDULE,
            make_chain_seed(data, seed, streams.PROPENSITY_CHAIN),
            link.offset,
        )
        return cls(link.center, posterior.merge_forests([[0, 1]]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the posterior mean propensity at `x`, of shape (row_count,)."""
        posterior = self.posterior
        if posterior is None:
            return np.full(len(x), ndtr(self.center))

        def compute_draws(x_block: np.ndarray) -> np.ndarray:
            return ndtr(self.center + posterior.sum_forest(posterior.compute_bins(x_block), len(x_block), 0))

        return compute_posterior_mean(compute_draws, x)


def append_propensity(x: np.ndarray, propensity_model: BARTPropensity | None) -> np.ndarray:
    """Append the predictions of `propensity_model` to `x` as a last column. Without a model, return `x`."""
    if propensity_model is None:
        return x
    return np.column_stack([x, propensity_model(x).astype(np.float32)])


def make_chain_seed(data: ExperimentData, seed: int, stream: str) -> list[int]:
    """Derive a seed from the first experiment of `data`, so that fits to different experiments are independent."""
    return [int(data.make_rng(0, seed, stream).integers(2**63))]
