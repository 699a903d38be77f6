"""`catebench.BART`.

It implements scikit-learn's interface without its base classes, whose import adds about 110 MB to a process.
"""

import math
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from catebench.api.arrays import get_column_names, validate_prediction_data, validate_training_data, validate_vector
from catebench.api.keywords import reject_unknown_keywords
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.persistence.archive import write_model
from catebench.trees.bart.diagnostics import compute_mixing_diagnostics
from catebench.trees.bart.settings import STORED_PARAMS, BARTSettings
from catebench.trees.bart.summaries import compute_posterior_interval, compute_posterior_mean, map_row_blocks
from catebench.trees.bart.surface import ResponseSurface

_MAX_DIAGNOSTIC_ROWS = 32  # training rows whose fitted values enter `diagnostics_`


@dataclass(eq=False)
@reject_unknown_keywords
class BART(BARTSettings):
    """Bayesian additive regression trees (Chipman, George and McCulloch 2010), as a scikit-learn regressor.

    Parameters
    ----------
    trees : int
        The number of trees.
    burn_in : int
        The number of sweeps that each chain discards.
    draws : int
        The number of draws stored per chain.
    chains : int
        The number of chains, which run in parallel.
    seed : int
        Seeds all randomness. The draws do not depend on the thread count.
    thin : int
        The number of sweeps between stored draws.
    alpha, beta : float
        A node at depth ``d`` splits with prior probability ``alpha * (1 + d) ** -beta``.
    k : float
        The number of prior standard deviations of the sum of trees that span half the outcome's range.
    nu : float
        The degrees of freedom of the noise variance's prior.
    q : float
        The prior probability that the noise variance is below the residual variance of linear regression.
    cuts : int
        The maximum number of cut points per column.
    sparsity : float, optional
        The expected number of relevant columns, which are then learned. By default all columns are equally probable.
    outcome : {"auto", "continuous", "binary"}
        A binary outcome gets a probit model. ``"auto"`` selects it if the outcome's values are exactly 0 and 1.

    Attributes
    ----------
    sigma_ : ndarray of shape (chains * draws,)
        The draws of the noise standard deviation.
    binary_ : bool
        Whether the model is a probit model.
    diagnostics_ : dict of str to float
        R-hat and effective sample size: ``fit_r_hat`` and ``fit_ess`` are medians over the fitted values of up to 32
        training rows. A continuous outcome also has ``sigma_r_hat`` and ``sigma_ess``.
    n_features_in_ : int
        The number of fitted columns.
    column_names_ : list of str or None
        The fitted columns' labels, if `X` was a data frame.
    """

    storage_schema = StorageSchema(
        "model/bart",
        1,
        params=STORED_PARAMS,
        state={"feature_count": "n_features_in_", "column_names": "column_names_", "diagnostics": "diagnostics_"},
        children={"surface": "surface_"},
    )

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, and return `self`.

        Parameters
        ----------
        X : array-like of shape (row_count, feature_count)
            Finite numeric covariates.
        y : array-like of shape (row_count,)
            Finite outcomes.
        """
        self.validate_params()
        x, target = validate_training_data(X, y, "y")
        if np.asarray(y).ndim == 2:
            from sklearn.exceptions import DataConversionWarning

            message = "A column-vector y was passed when a 1d array was expected: pass y with shape (row_count,)"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        is_binary = self.is_binary_outcome(target)
        if self.outcome == "auto" and np.ptp(target) == 0:
            is_binary = False  # a continuous model predicts a constant outcome exactly
        self.surface_: ResponseSurface = ResponseSurface.fit(self, x, target, is_binary, [self.seed], phase="bart")
        self.n_features_in_ = x.shape[1]
        self.column_names_ = get_column_names(X)
        self.diagnostics_ = self._compute_diagnostics(x)
        return self

    @property
    def sigma_(self) -> np.ndarray:
        """The draws of the noise standard deviation."""
        self._check_fitted()
        return self.surface_.sigma

    @property
    def binary_(self) -> bool:
        """Whether the model is a probit model."""
        self._check_fitted()
        return self.surface_.link.is_probit

    def predict(self, X: Any) -> np.ndarray:
        """Return the posterior mean of E[y | x], of shape (row_count,). For a binary outcome it is a probability."""
        x = self._validate_covariates(X)
        return compute_posterior_mean(self.surface_.predict_draws, x)

    def predict_interval(self, X: Any, alpha: float = 0.05, noise: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Compute central posterior intervals.

        Parameters
        ----------
        X : array-like of shape (row_count, feature_count)
            Covariates.
        alpha : float
            The intervals have level ``1 - alpha``.
        noise : bool
            Whether the intervals are for a new continuous outcome. By default they are for E[y | x].

        Returns
        -------
        lower, upper : ndarray of shape (row_count,)
        """
        x = self._validate_covariates(X)
        if not noise:
            return compute_posterior_interval(self.surface_.predict_draws, x, alpha)
        if self.binary_:
            raise CatebenchError("noise=True needs a continuous outcome: a new binary outcome is 0 or 1")
        # All rows share these errors. With evenly spaced quantiles, sampling error cannot narrow every interval.
        sigma = self.sigma_
        quantile_levels = (np.random.default_rng(self.seed).permutation(len(sigma)) + 0.5) / len(sigma)
        errors = (sigma * ndtri(quantile_levels))[:, None]
        return compute_posterior_interval(lambda x_block: self.surface_.predict_draws(x_block) + errors, x, alpha)

    def predict_draws(self, X: Any) -> np.ndarray:
        """Return the draws of E[y | x], ordered by chain, of shape (chains * draws, row_count)."""
        x = self._validate_covariates(X)
        return map_row_blocks(self.surface_.predict_draws, x)

    def score(self, X: Any, y: Any) -> float:
        """Return the coefficient of determination (R squared) of the predictions for `X` against `y`."""
        from sklearn.metrics import r2_score

        predictions = self.predict(X)
        return float(r2_score(validate_vector(y, "y", len(predictions)), predictions))

    def save(self, path: str | PathLike) -> None:
        """Write the model to `path` atomically, without its training rows. `catebench.load` opens the file."""
        self._check_fitted()
        write_model(self, Path(path).expanduser())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "surface_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from catebench.api.not_fitted import NotFittedError

            raise NotFittedError("this BART is not fitted: call fit first")

    def _validate_covariates(self, X: Any) -> np.ndarray:
        self._check_fitted()
        return validate_prediction_data(X, self.n_features_in_, self.column_names_, type(self).__name__)

    def _compute_diagnostics(self, x: np.ndarray) -> dict[str, float]:
        fitted_draws = self.surface_.predict_draws(x[:: math.ceil(len(x) / _MAX_DIAGNOSTIC_ROWS)])
        row_diagnostics = [compute_mixing_diagnostics(draws, self.chains) for draws in fitted_draws.T]
        diagnostics = {
            f"fit_{name}": float(np.median([row[name] for row in row_diagnostics])) for name in row_diagnostics[0]
        }
        if not self.binary_:
            for name, value in compute_mixing_diagnostics(self.sigma_, self.chains).items():
                diagnostics[f"sigma_{name}"] = value
        return diagnostics
