"""One fitted sum of trees, on the scale of the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from catebench.core.storage import StorageSchema
from catebench.trees.bart.chain import SamplingSchedule
from catebench.trees.bart.heap import LEAF
from catebench.trees.bart.inputs import TrainingData
from catebench.trees.bart.posterior import TreePosterior
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.settings import BARTSettings

PROBIT_RANGE = 6.0  # the latent mean is expected between -3 and 3


@dataclass(frozen=True)
class Link:
    """The map from a sum of trees to the mean outcome.

    Parameters
    ----------
    is_probit : bool
        Whether the mean is ``Phi(center + tree_sum)``. Otherwise it is ``center + scale * tree_sum``.
    center : float
        The intercept.
    scale : float
        The outcome's scale, which is 0 for a constant outcome.
    """

    is_probit: bool
    center: float
    scale: float

    storage_schema = StorageSchema(
        "trees/link", 1, state={"is_probit": "is_probit", "center": "center", "scale": "scale"}
    )

    @classmethod
    def fit_probit(cls, y: np.ndarray) -> Self:
        """Create a probit link centered at the smoothed mean of the binary outcome `y`."""
        return cls(is_probit=True, center=float(ndtri((y.sum() + 0.5) / (len(y) + 1))), scale=1.0)

    @property
    def offset(self) -> float:
        """The constant that the sampler adds to the sum of trees."""
        return self.center if self.is_probit else 0.0

    def transform_outcome(self, y: np.ndarray) -> np.ndarray:
        """Return the sampler's target: `y` standardized, or unchanged if it is binary."""
        return y if self.is_probit else (y - self.center) / (self.scale or 1)

    def compute_mean(self, tree_sum: np.ndarray) -> np.ndarray:
        """Compute the mean outcome for each element of `tree_sum`."""
        if self.is_probit:
            return ndtr(self.center + tree_sum)
        return self.center + self.scale * tree_sum.astype(np.float64)

    def compute_difference(self, treated_sum: np.ndarray, control_sum: np.ndarray) -> np.ndarray:
        """Compute the mean outcome at `treated_sum` minus that at `control_sum`."""
        if self.is_probit:
            return self.compute_mean(treated_sum) - self.compute_mean(control_sum)
        return np.float64(self.scale) * (treated_sum - control_sum)


@dataclass(frozen=True, eq=False)
class ResponseSurface:
    """Posterior draws of the mean outcome as a function of the covariates.

    Parameters
    ----------
    posterior : TreePosterior
        The draws of one forest.
    link : Link
        The map from that forest to the mean outcome.
    """

    posterior: TreePosterior
    link: Link

    storage_schema = StorageSchema("trees/surface", 1, children={"posterior": "posterior", "link": "link"})

    @classmethod
    def fit(
        cls,
        settings: BARTSettings,
        x: np.ndarray,
        y: np.ndarray,
        is_binary: bool,
        seed: Sequence[int],
        cluster: np.ndarray | None = None,
        stored_column: int = LEAF,
        phase: str | None = None,
    ) -> Self:
        """Sample the posterior under the priors of Chipman, George and McCulloch (2010).

        Parameters
        ----------
        settings : BARTSettings
            The priors and the schedule. ``settings.k`` prior standard deviations span half the range of `y`.
        x : ndarray of shape (row_count, feature_count)
            Covariates.
        y : ndarray of shape (row_count,)
            Outcomes.
        is_binary : bool
            Whether to fit a probit model.
        cluster : int ndarray of shape (row_count,), optional
            Labels of rows whose errors are correlated.
        seed, stored_column, phase
            As in `TreePosterior.sample`.
        """
        if is_binary:
            link = Link.fit_probit(y)
            target_range = PROBIT_RANGE
        else:
            link = Link(is_probit=False, center=float(y.max() / 2 + y.min() / 2), scale=float(np.ptp(y)))
            target_range = 1.0
        prior_scale = target_range / (2 * settings.k)
        posterior = TreePosterior.sample(
            TrainingData(x, link.transform_outcome(y), is_binary, cluster=cluster),
            [ForestPrior(settings.trees, prior_scale, settings.alpha, settings.beta, sparsity=settings.sparsity)],
            NoisePrior(settings.nu, settings.q),
            settings.cuts,
            SamplingSchedule(settings.burn_in, settings.draws, settings.chains, settings.thin),
            seed,
            link.offset,
            stored_column,
            phase,
        )
        return cls(posterior, link)

    def predict_draws(self, x: np.ndarray) -> np.ndarray:
        """Return the draws of the mean outcome at `x`, of shape (draw_count, row_count)."""
        return self.link.compute_mean(self.posterior.sum_forest(self.posterior.compute_bins(x), len(x), 0))

    def predict_contrast_draws(self, x: np.ndarray) -> np.ndarray:
        """Return the draws of the change in the mean outcome as the last fitted column goes from 0 to 1.

        Parameters
        ----------
        x : ndarray of shape (row_count, feature_count - 1)
            Covariates without the last column.

        Returns
        -------
        ndarray of shape (draw_count, row_count)
        """
        bins = self.posterior.compute_bins(x)
        control_sum = self.posterior.sum_forest(bins, len(x), 0)
        bins[-1] = 1
        treated_sum = self.posterior.sum_forest(bins, len(x), 0)
        return self.link.compute_difference(treated_sum, control_sum)

    @property
    def sigma(self) -> np.ndarray:
        """The draws of the noise standard deviation, of shape (draw_count,)."""
        return self.link.scale * np.sqrt(self.posterior.noise_variances[:, 0])
