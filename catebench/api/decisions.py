"""The methods of `CATE` that turn its doubly robust scores into summaries and decisions.

They import their implementations on first use, which keeps scikit-learn and Numba out of `catebench.load`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from catebench.api.keywords import reject_unknown_keywords
from catebench.api.routing import ContrastRouter, validate_alpha

if TYPE_CHECKING:
    from catebench.api.policy import Policy
    from catebench.api.sensitivity import Sensitivity


@reject_unknown_keywords
class DecisionMethods(ABC):
    """A mixin of `CATE`. These methods need the fitted rows, which a loaded model lacks."""

    _policy: "Policy | None" = None

    @abstractmethod
    def _get_router(self) -> ContrastRouter:
        """Return the router of the fitted contrasts, or raise if the model is not fitted."""

    def get_scores(self) -> pd.DataFrame:
        """Tabulate the cross-fitted nuisance predictions and the doubly robust score of each fitted row.

        Returns
        -------
        DataFrame
            The rows of `fit`, then those of each `adapt`, in order. The columns are ``experiment``, if there are
            labels, and ``propensity``, ``control_mean``, ``treated_mean`` and ``score``. With several treatments these
            have the suffix ``[ARM]``, describe the choice between that arm and the control, and are NaN for the rows
            of other arms.
        """
        from catebench.api.scores import build_score_frame

        return build_score_frame(self._get_router())

    def estimate_subgroup_effects(
        self, by: Any, *, experiment: Any = None, arm: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate the average effect in subgroups, and test whether it is equal in all.

        Parameters
        ----------
        by : column name or array-like of shape (row_count,)
            A covariate, or a label per fitted row that was known before the treatment. A numeric covariate with more
            than five values is cut at its quartiles.
        experiment : label, optional
            Defaults to the rows of all experiments together.
        arm : label, optional
            The treatment. Required if the model has several.
        alpha : float, default=0.05
            The intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            Per group: ``group``, the arms' sizes, ``ate`` with its error, interval and p-value, and the one
            ``equality_p_value`` of all groups.
        """
        from catebench.api.averages import build_subgroup_frame
        from catebench.api.scores import find_contrast, select_scored_rows

        validate_alpha(alpha)
        return build_subgroup_frame(select_scored_rows(*find_contrast(self._get_router(), experiment, arm)), by, alpha)

    def estimate_linear_projection(
        self, columns: Any = None, *, experiment: Any = None, arm: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate the linear function of some covariates that is closest to the true effect.

        Parameters
        ----------
        columns : sequence of column names, optional
            Defaults to all covariates. Numbers enter in their own units, and labels as indicators against the first.
        experiment, arm, alpha
            As in `estimate_subgroup_effects`.

        Returns
        -------
        DataFrame
            Per ``term``, the intercept first: ``coefficient`` with its error, interval and p-value. NaN for a term
            that is collinear with earlier ones.
        """
        from catebench.api.averages import build_projection_frame
        from catebench.api.scores import find_contrast, select_scored_rows

        validate_alpha(alpha)
        scored = select_scored_rows(*find_contrast(self._get_router(), experiment, arm))
        return build_projection_frame(scored, columns, alpha)

    def estimate_arm_contrasts(self, *, experiment: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the average effect of each treatment against each other treatment.

        Parameters
        ----------
        experiment, alpha
            As in `estimate_subgroup_effects`. Each pair uses the experiments that have both treatments.

        Returns
        -------
        DataFrame
            Per pair: ``arm``, ``reference``, and ``difference`` with its error, interval and p-value.
        """
        from catebench.api.averages import build_arm_contrast_frame

        validate_alpha(alpha)
        return build_arm_contrast_frame(self._get_router(), experiment, alpha)

    def estimate_sensitivity(
        self, benchmarks: Any = None, *, experiment: Any = None, arm: Any = None, alpha: float = 0.05
    ) -> "Sensitivity":
        """Measure how strong an omitted confounder must be to explain the average effect away.

        Parameters
        ----------
        benchmarks : sequence of column names, optional
            The covariates to compare a confounder with, each at the cost of refitting the nuisance models. Defaults to
            the five that are most correlated with both treatment and outcome.
        experiment, arm
            As in `ate`.
        alpha : float, default=0.05
            The error probability of each one-sided confidence limit.

        Returns
        -------
        Sensitivity
        """
        from catebench.api.averages import select_one_experiment
        from catebench.api.sensitivity import estimate_sensitivity

        return estimate_sensitivity(select_one_experiment(self._get_router(), experiment, arm), benchmarks, alpha)

    def fit_policy(
        self,
        cost: Any = 0,
        budget: float | None = None,
        max_depth: int | None = 2,
        *,
        goal: str = "increase",
        experiment: Any = None,
        folds: int = 3,
    ) -> "Policy":
        """Learn which arm to give each row, from the model's effects, and keep the result as `policy_`.

        Its value is cross-fitted, which refits the model once per fold. `analyze` shares those refits.

        Parameters
        ----------
        cost : float, array-like of shape (row_count,), or dict of these by treatment, default=0
            The cost of treating a fitted row, in the outcome's units.
        budget : float, optional
            The most that the costs of the fitted rows of `experiment` may total.
        max_depth : {0, 1, 2} or None, default=2
            The depth of the tree. None gives each row the arm with its largest predicted net benefit.
        goal : {"increase", "decrease"}, default="increase"
            The desired change of the outcome.
        experiment : label, optional
            The experiment whose rows it is for. Defaults to all. The others still inform the model's effects.
        folds : int, default=3
            The number of folds behind the value.

        Returns
        -------
        Policy
        """
        from catebench.api.policy_fitting import fit_policy

        self._policy = fit_policy(
            self._get_router(),
            cost=cost,
            budget=budget,
            max_depth=max_depth,
            goal=goal,
            experiment=experiment,
            folds=folds,
        )
        return self._policy

    @property
    def policy_(self) -> "Policy | None":
        """The policy that is saved with the model: the latest one assigned or fitted since `fit`, or None."""
        return self._policy and replace(self._policy, router=self._get_router())

    @policy_.setter
    def policy_(self, policy: "Policy | None") -> None:
        self._policy = policy
