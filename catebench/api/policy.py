"""`Policy`: which arm to give each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.averages import tabulate_estimates
from catebench.api.keywords import reject_unknown_keywords
from catebench.api.routing import ContrastRouter
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.inference.estimate import Estimate
from catebench.policy.allocation import allocate_budget, choose_actions
from catebench.policy.tree import PolicyTree
from catebench.tabular.decoding import describe_split
from catebench.tabular.encoder import EncodedTable
from catebench.tabular.numeric import read_numbers
from catebench.tabular.values import Labels, RowErrorContext, find_label, format_values, to_series


def read_costs(cost: Any, arms: list[str], row_count: int) -> np.ndarray:
    """Convert the `cost` of `CATE.fit_policy` to an array of shape (row_count, 1 + arm_count), control first."""
    costs_by_arm = dict.fromkeys(range(len(arms)), cost)
    if isinstance(cost, Mapping | pd.DataFrame):
        costs_by_arm = {find_label(label, arms, "cost: treatment"): value for label, value in cost.items()}
        if missing_arms := [arm for index, arm in enumerate(arms) if index not in costs_by_arm]:
            raise CatebenchError(f"cost has no entry for treatment {format_values(missing_arms)}")
    costs = np.zeros((row_count, 1 + len(arms)))
    for arm_index, value in costs_by_arm.items():
        if np.isscalar(value):
            validate_constraints({"cost": value}, {"cost": "number"})
        column = to_series(value, "cost", row_count)
        costs[:, 1 + arm_index] = read_numbers(column, RowErrorContext())
        RowErrorContext().raise_for_invalid_rows(column, np.isnan(costs[:, 1 + arm_index]), "has a missing cost")
    return costs


def read_arm_costs(cost: Any, arms: list[str], model_arms: list[str], row_count: int) -> np.ndarray:
    """Like `read_costs`, but ignore the entries of `cost` for those `model_arms` that are not in `arms`."""
    if isinstance(cost, Mapping):
        cost = {
            arm: value
            for arm, value in cost.items()
            if model_arms[find_label(arm, model_arms, "cost: treatment")] in arms
        }
    return read_costs(cost, arms, row_count)


def validate_budget(budget: float | None, costs: np.ndarray) -> float:
    """Return `budget`, or infinity for None. Raise `CatebenchError` if it is invalid, or if all `costs` are 0."""
    validate_constraints({"budget": budget}, {"budget": "null or number >= 0"})
    if budget is not None and len(costs) and not costs.any():
        raise CatebenchError("budget is the most that the costs may total, and every cost is 0: pass cost=")
    if budget is not None and (costs < 0).any():
        raise CatebenchError("a budget cannot be combined with a negative cost")
    return np.inf if budget is None else budget


def predict_rewards(router: ContrastRouter, x: np.ndarray, labels: Any, arms: list[str], goal: str) -> np.ndarray:
    """Predict each arm's benefit before costs, of shape (row_count, 1 + arm_count), control first."""
    effects = np.column_stack([np.zeros(len(x)), *(router.predict_encoded(x, labels, arm, None)[0] for arm in arms)])
    return effects if goal == "increase" else -effects


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    """Cross-fitted values of a policy and its alternatives, as net gains per row over treating no one.

    Attributes
    ----------
    value : Estimate
        Of the policy.
    treated_fraction : float
        The fraction of the fitted rows that the policy treats.
    arm_values, gains_over_arms : list of Estimate
        Of giving every row each treatment, whatever the budget, and of the policy minus that.
    curve_budgets, curve_treated_fractions : list of float
        Budgets from 0 to the unconstrained spending, and the fraction of rows that each treats.
    curve_values : list of Estimate
        Of allocating each budget row by row.
    """

    value: Estimate
    treated_fraction: float
    arm_values: list[Estimate]
    gains_over_arms: list[Estimate]
    curve_budgets: list[float]
    curve_treated_fractions: list[float]
    curve_values: list[Estimate]

    storage_schema = StorageSchema(
        "policy/evaluation",
        1,
        state={
            "treated_fraction": "treated_fraction",
            "curve_budgets": "curve_budgets",
            "curve_treated_fractions": "curve_treated_fractions",
        },
        children={
            "value": "value",
            "arm_values": "arm_values",
            "gains_over_arms": "gains_over_arms",
            "curve_values": "curve_values",
        },
    )


@reject_unknown_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A rule that chooses an arm per row. `CATE.fit_policy` creates one, and printing it shows the rule.

    Attributes
    ----------
    arms : list of str
        The treatments among which it chooses, besides the control.
    experiment : str or None
        The experiment that it was fitted for. None for all.
    goal : {"increase", "decrease"}
        The desired change of the outcome.
    costs : list of float or None
        The cost of each of `arms`. None if costs differ by row.
    budget : float or None
        The limit on the total cost of the fitted rows.
    tree : PolicyTree or None
        The rule, on encoded covariates. None if each row gets the arm with the largest predicted net benefit.
    shadow_price : float
        Without a tree, the further charge per unit of cost that keeps the fitted rows within `budget`.
    evaluation : PolicyEvaluation
        The estimates behind `value_` and the other fitted attributes.
    """

    arms: list[str]
    experiment: str | None
    goal: str
    costs: list[float] | None
    budget: float | None
    tree: PolicyTree | None
    shadow_price: float
    evaluation: PolicyEvaluation
    router: Any = field(default=None)

    storage_schema = StorageSchema(
        "policy/policy",
        1,
        state={
            "arms": "arms",
            "experiment": "experiment",
            "goal": "goal",
            "costs": "costs",
            "budget": "budget",
            "shadow_price": "shadow_price",
        },
        children={"tree": "tree", "evaluation": "evaluation"},
    )

    def predict(self, X: Any, *, experiment: Any = None, cost: Any = None, budget: float | None = None) -> np.ndarray:
        """Choose an arm for each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (row_count, ...)
            Covariates, as in `CATE.effect`.
        experiment : label or array-like of shape (row_count,), optional
            Required for a policy of several experiments, unless it is a tree and there is no `budget`.
        cost : optional
            These rows' costs, as in `CATE.fit_policy`. Needed in the same cases if the fitted costs differed by row.
        budget : float, optional
            A limit on these rows' total cost. Without a tree it replaces the fitted budget. With a tree, the rows with
            the smallest predicted benefit per cost are left untreated.

        Returns
        -------
        object ndarray of shape (row_count,)
            An arm's label per row. The control's label means "do not treat".
        """
        experiment = self.experiment if experiment is None else experiment
        if self.tree is not None and budget is None:
            experiment = self.router.experiments[0] or None  # the tree does not read it
        x, labels = self.router.encode_rows(X, experiment)
        return self.predict_encoded(x, labels, cost, budget)

    def predict_encoded(self, x: np.ndarray, labels: Any, cost: Any = None, budget: float | None = None) -> np.ndarray:
        """Like `predict`, for the results of `ContrastRouter.encode_rows`."""
        names = np.array([self.router.encoder.control_label, *self.arms], object)
        if self.tree is not None and budget is None:
            return names[self.tree.predict(x)]
        if cost is None and self.costs is None:
            raise CatebenchError("the policy was fitted with a cost per row: pass cost= for these rows")
        costs = read_costs(
            dict(zip(self.arms, self.costs or (), strict=False)) if cost is None else cost, self.arms, len(x)
        )
        rewards = predict_rewards(self.router, x, labels, self.arms, self.goal) - costs
        is_allowed = ~np.isnan(rewards)  # an experiment may lack an arm
        if self.tree is not None:
            is_allowed[:, 1:] &= self.tree.predict(x)[:, None] == np.arange(1, len(names))
        rewards = np.where(is_allowed, rewards, 0)  # a tie goes to the control
        if budget is None:
            return names[choose_actions(rewards, costs, self.shadow_price)]
        return names[allocate_budget(rewards, costs, validate_budget(budget, costs))]

    def predict_table(self, table: EncodedTable, cost: Any) -> np.ndarray:
        """Choose an arm for each row of the fitted `table`, at the fitted `cost`. Other experiments' rows get None."""
        rows = np.arange(len(table))
        if self.experiment is not None:
            rows = np.flatnonzero(table.experiment == table.experiments.index(self.experiment))
        costs = read_arm_costs(cost, self.arms, table.arms, len(table))[rows]
        labels = Labels(table.experiment[rows], table.experiments)
        actions = np.full(len(table), None)
        budget = self.budget if self.tree is None else None  # a tree is within the budget already
        actions[rows] = self.predict_encoded(
            table.x[rows], labels, dict(zip(self.arms, costs.T[1:], strict=True)), budget
        )
        return actions

    @property
    def value_(self) -> float:
        """The cross-fitted mean gain per row over treating no one, net of costs, in the outcome's units."""
        return self.evaluation.value.value

    @property
    def value_interval_(self) -> tuple[float, float]:
        """The 95% interval of `value_`."""
        return self.evaluation.value.get_interval()

    @property
    def comparison_(self) -> pd.DataFrame:
        """The value of giving every row one arm, the control first, and the policy's gain over that."""
        evaluation = self.evaluation
        labels = [self.router.encoder.control_label, *self.arms]
        values = tabulate_estimates([Estimate(0.0, 0.0, 1.0), *evaluation.arm_values], "value", 0.05, arm=labels)
        gains = tabulate_estimates([evaluation.value, *evaluation.gains_over_arms], "policy_gain", 0.05)
        return pd.concat([frame.drop(columns=["std_error", "p_value"]) for frame in (values, gains)], axis=1)

    @property
    def budget_curve_(self) -> pd.DataFrame:
        """The value of a row-by-row allocation against the budget. If nothing has a cost, the budget counts rows."""
        evaluation = self.evaluation
        budgets = {"budget": evaluation.curve_budgets, "treated_fraction": evaluation.curve_treated_fractions}
        return tabulate_estimates(evaluation.curve_values, "value", 0.05, **budgets).drop(
            columns=["std_error", "p_value"]
        )

    @property
    def rules_(self) -> list[tuple[list[str], str]]:
        """The conditions and the arm of each leaf, in the user's column names and units. Empty without a tree."""
        return [] if self.tree is None else list(self._iter_rules(self.tree, []))

    def __repr__(self) -> str:
        if self.tree is None:
            return f"Policy(the arm with the largest predicted net benefit, shadow_price={self.shadow_price:.3g})"
        return "\n".join(f"{' and '.join(conditions) or 'every row'} -> {arm}" for conditions, arm in self.rules_)

    def _iter_rules(self, tree: PolicyTree, conditions: list[str]) -> Iterator[tuple[list[str], str]]:
        if tree.left is None or tree.right is None:
            yield conditions, [self.router.encoder.control_label, *self.arms][tree.action]
            return
        split_conditions = describe_split(self.router.encoder.schema, tree.feature, tree.threshold)
        for child, condition in zip((tree.left, tree.right), split_conditions, strict=True):
            yield from self._iter_rules(child, [*conditions, condition])
