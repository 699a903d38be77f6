"""`CATE.fit_policy`: learn a policy from the model's effects, and evaluate it with doubly robust scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from catebench.api.contrast import Contrast
from catebench.api.held_out import MIN_ARM_UNITS, assign_table_folds, predict_without_fold, select_evaluated_folds
from catebench.api.policy import Policy, PolicyEvaluation, predict_rewards, read_arm_costs, validate_budget
from catebench.api.routing import ContrastRouter
from catebench.api.scores import extend_scores_to_all_arms, find_contrast, get_table, select_scored_rows
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.inference.crossfit import cross_fit
from catebench.inference.estimate import Estimate, estimate_mean
from catebench.inference.splitting import make_splits
from catebench.inference.uplift import CROSS_FITTING_INFLATION
from catebench.policy.allocation import allocate_budget, choose_actions, fit_shadow_price
from catebench.policy.tree import PolicyTree, fit_policy_tree
from catebench.tabular.values import Labels, find_label, format_value, format_values

POLICY_CONSTRAINTS = {
    "goal": "one of increase, decrease",
    "max_depth": "null or integer >= 0 <= 2",
    "folds": "integer >= 2 <= 20",
}
_CURVE_POINT_COUNT = 11

_Rule = tuple[PolicyTree | None, float]  # a tree, or else a shadow price


class PolicyProblem:
    """The choice of an arm for the fitted rows. `CATE.fit_policy` documents the parameters.

    Attributes
    ----------
    arms : list of str
        The treatments. Action 0 is the control, and action ``1 + index`` is ``arms[index]``.
    rows : int ndarray
        The table's rows that the policy is for.
    costs : ndarray of shape (table_row_count, action_count)
        The cost of each action.
    """

    def __init__(self, router: ContrastRouter, cost: Any, budget: float | None, goal: str, experiment: Any) -> None:
        self._router = router
        self._goal = goal
        self._label = None
        if experiment is not None:
            self._label = router.experiments[find_label(experiment, router.experiments, "experiment")]
        self._selections = _select_contrasts(router, self._label)
        self._table = get_table(self._selections[0][0])
        self.arms = [contrast.arm for contrast, _ in self._selections]
        self.rows = np.arange(len(self._table))
        if self._label is not None:
            self.rows = np.flatnonzero(self._table.experiment == self._table.experiments.index(self._label))
        self.costs = read_arm_costs(cost, self.arms, router.arms, len(self._table))
        self._budget = budget
        self._max_spending = validate_budget(budget, self.costs)
        self._reward_factor = (1 if goal == "increase" else -1) * router.encoder.outcome_scaler.scale
        self._scores = -self.costs
        for action, selection in enumerate(self._selections, 1):
            scored = select_scored_rows(*selection)
            scored.require_overlap()
            self._scores[:, action] += self._reward_factor * extend_scores_to_all_arms(scored)

    def fit(self, max_depth: int | None, fold_count: int) -> Policy:
        """Learn the best policy of `max_depth`, and cross-fit its value."""
        router = self._router
        table = self._table
        if max_depth is not None and router.encoder.schema.image_shape:
            raise CatebenchError("a tree cannot split on images: pass max_depth=None")
        fold = self._assign_folds(fold_count)
        rows = np.flatnonzero(fold >= 0)

        def predict_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            effects = [
                predict_without_fold(contrast, router.select_contrasts(contrast.arm)[0], fold, fold[rows[test[0]]])
                for contrast, _ in self._selections
            ]
            rewards = (self._reward_factor * np.column_stack([np.zeros(len(table)), *effects]) - self.costs)[rows]
            rule = self._learn_rule(rows[train], rewards[train], max_depth)
            return np.column_stack([self._apply_rule(rule, rows[test], rewards[test]), rewards[test]])

        (predictions,) = cross_fit([predict_fold], make_splits(fold[rows]), phase="policy folds")
        labels = Labels(table.experiment[self.rows], table.experiments)
        rewards = predict_rewards(router, table.x[self.rows], labels, self.arms, self._goal) - self.costs[self.rows]
        rule = self._learn_rule(self.rows, rewards, max_depth)
        treated_fraction = float((self._apply_rule(rule, self.rows, rewards) > 0).mean())
        evaluation = self._evaluate(rows, predictions[:, 0].astype(int), treated_fraction, CROSS_FITTING_INFLATION)
        return self._make_policy(rule, self._add_budget_curve(evaluation, rows, predictions[:, 1:]))

    def make_constant_policy(self, action: int) -> Policy:
        """Evaluate the policy that gives every row `action`. It has no budget curve."""
        evaluation = self._evaluate(self.rows, np.full(len(self.rows), action), float(action > 0))
        return self._make_policy((PolicyTree(action), 0.0), evaluation)

    def _assign_folds(self, fold_count: int) -> np.ndarray:
        drawn_fold = assign_table_folds([contrast for contrast, _ in self._selections], fold_count)
        folds = [select_evaluated_folds(contrast, drawn_fold, indices) for contrast, indices in self._selections]
        fold = np.min(folds, axis=0)
        if (fold < 0).all():
            raise CatebenchError(
                f"a policy's value cannot be cross-fitted: that takes {MIN_ARM_UNITS} rows or clusters in each arm"
            )
        return fold

    def _learn_rule(self, rows: np.ndarray, rewards: np.ndarray, max_depth: int | None) -> _Rule:
        """Fit a rule to `rows`, with their part of the budget."""
        budget = self._max_spending * (len(rows) / len(self.rows))
        if max_depth is None:
            return None, fit_shadow_price(rewards, self.costs[rows], budget)[1]
        if self._table.weight is not None:
            rewards = rewards * self._table.weight[rows, None]
        return fit_policy_tree(self._table.x[rows], rewards, max_depth, self.costs[rows], budget), 0.0

    def _apply_rule(self, rule: _Rule, rows: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        tree, price = rule
        return choose_actions(rewards, self.costs[rows], price) if tree is None else tree.predict(self._table.x[rows])

    def _make_policy(self, rule: _Rule, evaluation: PolicyEvaluation) -> Policy:
        costs = None if np.ptp(self.costs, axis=0).any() else self.costs[0, 1:].tolist()
        return Policy(self.arms, self._label, self._goal, costs, self._budget, *rule, evaluation, self._router)

    def _estimate_value(self, rows: np.ndarray, values: np.ndarray, inflation: float = 1.0) -> Estimate:
        columns = (self._table.cluster, self._table.weight)
        estimate = estimate_mean(values, *(None if column is None else column[rows] for column in columns))
        return estimate.inflate_standard_error(inflation)

    def _evaluate(
        self, rows: np.ndarray, actions: np.ndarray, treated_fraction: float, inflation: float = 1.0
    ) -> PolicyEvaluation:
        policy_scores = self._scores[rows, actions]
        arm_scores = self._scores[rows, 1:].T
        return PolicyEvaluation(
            self._estimate_value(rows, policy_scores, inflation),
            treated_fraction,
            [self._estimate_value(rows, values) for values in arm_scores],
            [self._estimate_value(rows, policy_scores - values, inflation) for values in arm_scores],
            [],
            [],
            [],
        )

    def _add_budget_curve(
        self, evaluation: PolicyEvaluation, rows: np.ndarray, rewards: np.ndarray
    ) -> PolicyEvaluation:
        """Allocate budgets to `rows` by their out-of-fold `rewards`."""
        costs = self.costs[rows]
        if not costs.any() or (costs < 0).any():
            costs = np.tile(np.arange(costs.shape[1]) > 0, (len(rows), 1)).astype(float)
        max_spending = costs[np.arange(len(rows)), choose_actions(rewards, costs)].sum()
        budgets = np.unique(np.linspace(0, max_spending, _CURVE_POINT_COUNT))
        # The order of the user's rows, which may follow the outcome, must not break ties.
        order = np.random.default_rng(0).permutation(len(rows))
        allocations = [allocate_budget(rewards[order], costs[order], budget)[np.argsort(order)] for budget in budgets]
        return replace(
            evaluation,
            curve_budgets=(budgets * len(self.rows) / len(rows)).tolist(),
            curve_treated_fractions=[float((allocation > 0).mean()) for allocation in allocations],
            curve_values=[
                self._estimate_value(rows, self._scores[rows, allocation], CROSS_FITTING_INFLATION)
                for allocation in allocations
            ],
        )


def fit_policy(
    router: ContrastRouter, *, cost: Any, budget: Any, max_depth: Any, goal: str, experiment: Any, folds: int
) -> Policy:
    """Fit a policy. `CATE.fit_policy` documents the parameters."""
    validate_constraints({"goal": goal, "max_depth": max_depth, "folds": folds}, POLICY_CONSTRAINTS)
    return PolicyProblem(router, cost, budget, goal, experiment).fit(max_depth, folds)


def _select_contrasts(router: ContrastRouter, label: str | None) -> list[tuple[Contrast, list[int]]]:
    """Return the contrast of each arm of the experiment `label`. For all experiments, each must have every arm."""
    arms = list(dict.fromkeys(contrast.arm for contrast in router.contrasts if label in (None, *contrast.experiments)))
    selections = [find_contrast(router, label, arm) for arm in arms]
    for contrast, _ in selections if label is None else ():
        if others := [name for name in router.experiments if name not in contrast.experiments]:
            raise CatebenchError(
                f"experiment {format_values(others)} lacks treatment {format_value(contrast.arm)}, so no policy can "
                "be evaluated on all experiments: name one experiment"
            )
    return selections
