"""``learner=gp``: a two-arm Gaussian process."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from catebench.core.data import ExperimentData, sample_indices
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.estimators.bayesian.features import BASELINE_LOADING, FeatureGroup, make_effect_loading
from catebench.estimators.bayesian.inducing_points import (
    evaluate_eigenfunctions,
    fit_inducing_basis,
    sample_inducing_candidates,
)
from catebench.estimators.bayesian.kernels import RowBlock, fit_kernel_hyperparameters
from catebench.estimators.bayesian.regression import STORED_STATE, BayesianFeatureRegression

RANDOM_EIGENFUNCTION_COUNT = 24  # the leading eigenfunctions of each process that have random effects
MAX_EXACT_ROWS = 2000  # also the size of the sample to which the inducing points are fitted


@dataclass(eq=False)
class GaussianProcess(BayesianFeatureRegression):
    """The model ``y = f(x) + (w - c) tau(x) + noise``, where f and tau each have one length scale per column.

    The length scales and c maximize the exact marginal likelihood, summed over blocks of rows if there are many. The
    posterior is the projected process (Rasmussen and Williams 2006, section 8.3.4) on inducing points that pivoted
    Cholesky selects. Each process also includes the default features of `BayesianFeatureRegression`.

    Parameters
    ----------
    exact : bool
        Whether the inducing points are the training rows, of which there may be at most 2,000. Otherwise they are
        synthetic, so that a saved model contains no row's covariates.
    inducing : int
        The maximum number of inducing points per process, unless `exact`.
    block : int
        The number of rows per block of the marginal likelihood.
    blocks : int
        The maximum number of blocks.
    steps : int
        The maximum number of L-BFGS steps.
    noise, preserve_mean, hierarchical, seed
        As in `BayesianFeatureRegression`.

    Attributes
    ----------
    treatment_center_ : float
        The value of c.
    processes_ : list of InducingBasis
        The bases of f and tau.
    """

    exact: bool = False
    inducing: int = 200
    block: int = 500
    blocks: int = 6
    steps: int = 30

    parameter_constraints: ClassVar = {
        **BayesianFeatureRegression.parameter_constraints,
        "exact": "boolean",
        "inducing": "integer >= 1 <= 1000",
        "block": "integer >= 2 <= 8000",
        "blocks": "integer >= 1",
        "steps": "integer >= 1",
    }
    storage_schema = StorageSchema(
        "learner/gp",
        1,
        params=("exact", "inducing", "block", "blocks", "steps", "noise", "preserve_mean", "hierarchical", "seed"),
        state=STORED_STATE | {"treatment_center": "treatment_center_", "processes": "processes_"},
    )

    def _fit_features(self, data: ExperimentData) -> None:
        if self.exact and len(data) > MAX_EXACT_ROWS:
            raise CatebenchError(
                f"learner.exact=true takes at most {MAX_EXACT_ROWS:,} rows, not {len(data):,}: set learner.exact=false"
            )
        inverse_length_scales, self.treatment_center_ = fit_kernel_hyperparameters(
            self._sample_row_blocks(data), self.treated_fraction_, self.steps
        )
        z = self._preprocess(data.x[sample_indices(len(data), MAX_EXACT_ROWS, self.seed)])
        if self.exact:
            candidates = z
            max_point_count = len(z)
        else:
            candidates = sample_inducing_candidates(z, self.seed)
            max_point_count = min(self.inducing, 2 * len(z))
        self.processes_ = [
            fit_inducing_basis(z, candidates, scales, max_point_count) for scales in inverse_length_scales
        ]

    def _sample_row_blocks(self, data: ExperimentData) -> list[RowBlock]:
        target, precision = self._create_likelihood(data).update_working_response(np.zeros(len(data)))
        mean_precision = precision.mean()
        sampled_indices = np.random.default_rng(self.seed).permutation(len(data))[: self.block * self.blocks]
        return [
            RowBlock(
                z=self._preprocess(data.x[row_indices]).astype(np.float64),
                w=data.w[row_indices],
                y=target[row_indices] * np.sqrt(mean_precision),
                relative_noise_variances=mean_precision / precision[row_indices],
            )
            for row_indices in np.array_split(sampled_indices, math.ceil(len(sampled_indices) / self.block))
        ]

    def _compute_features(self, z: np.ndarray) -> list[FeatureGroup]:
        loadings = (BASELINE_LOADING, make_effect_loading(self.treatment_center_))
        return [
            FeatureGroup(evaluate_eigenfunctions(process, z), loading, random_effect_count=RANDOM_EIGENFUNCTION_COUNT)
            for process, loading in zip(self.processes_, loadings, strict=True)
        ]

    def _compute_feature_map_variance(self, z: np.ndarray) -> np.ndarray:
        """Return the prior variance of tau that its inducing points do not explain."""
        explained_fraction = np.square(evaluate_eigenfunctions(self.processes_[1], z)).sum(axis=1)
        return self.prior_["group_variances"][1] * np.maximum(1 - explained_fraction, 0)
