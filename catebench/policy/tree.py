"""Policy trees of depth at most two that maximize the total reward, optionally under a budget."""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catebench.core.parallel import MIN_ROWS_FOR_THREADS, map_in_threads
from catebench.core.storage import StorageSchema
from catebench.policy.allocation import find_shadow_price
from catebench.policy.search import score_root_cuts

MAX_CUT_COUNT = 256
MAX_SEARCHED_FEATURES = 64  # the search is quadratic in their number
_RELATIVE_TOLERANCE = 1e-10  # of the total absolute reward: a smaller gain is rounding, and justifies no split
_PRICE_TOLERANCE = 0.02  # each step of the bisection is a full search, and the final step is exact anyway


@dataclass(frozen=True)
class PolicyTree:
    """A leaf that takes `action`, or a node that sends the rows with ``x[:, feature] <= threshold`` to `left`."""

    action: int = 0
    feature: int = -1
    threshold: float = 0.0
    left: "PolicyTree | None" = None
    right: "PolicyTree | None" = None

    storage_schema = StorageSchema(
        "policy/tree",
        1,
        state={"action": "action", "feature": "feature", "threshold": "threshold"},
        children={"left": "left", "right": "right"},
    )

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the action of each row of `x`, as an int array of shape (row_count,)."""
        if self.left is None or self.right is None:
            return np.full(len(x), self.action)
        return np.where(x[:, self.feature] <= np.float64(self.threshold), self.left.predict(x), self.right.predict(x))


class _Stumps(NamedTuple):
    """Trees of depth at most one on some rows. Each field has shape (stump_count,)."""

    reward: np.ndarray
    cost: np.ndarray
    feature: np.ndarray  # an index into the searched features
    cut: np.ndarray
    left_action: np.ndarray
    right_action: np.ndarray


class _BinnedProblem:
    """The rewards and costs of the actions, on binned covariates."""

    def __init__(self, x: np.ndarray, rewards: np.ndarray, costs: np.ndarray) -> None:
        self.rewards = np.ascontiguousarray(rewards, np.float64)
        self.costs = costs
        self.tolerance = _RELATIVE_TOLERANCE * np.abs(rewards).sum()
        cuts = [_select_cuts(column) for column in x.T]
        bins = np.array([np.searchsorted(*pair) for pair in zip(cuts, x.T, strict=True)], np.uint16)
        self.features = _screen_features(bins, self.rewards)
        self.cuts = [cuts[feature] for feature in self.features]
        self.bins = bins[self.features]
        self.bin_counts = np.array([len(feature_cuts) + 1 for feature_cuts in self.cuts])

    def find_root(self, price: float) -> tuple[int, int]:
        """Return the feature and the cut at the root of the best tree when each unit of cost is charged `price`."""
        rewards = self.rewards - price * self.costs
        scores = map_in_threads(
            lambda feature: score_root_cuts(self.bins, self.bin_counts, rewards, feature),
            range(len(self.bins)),
            len(rewards) > MIN_ROWS_FOR_THREADS,
        )
        feature = int(np.argmax([feature_scores.max() for feature_scores in scores]))
        return feature, int(scores[feature].argmax())

    def list_stumps(self, mask: np.ndarray, can_split: bool) -> _Stumps:
        """List every leaf and, if `can_split`, every split of the rows in `mask`, simplest first."""
        values = np.hstack([self.rewards[mask], self.costs[mask]])
        action_count = self.rewards.shape[1]
        actions = np.arange(action_count)
        zeros = np.zeros(action_count, int)
        parts = [(*np.split(values.sum(axis=0), 2), zeros, zeros, actions, actions)]
        left_actions, right_actions = np.nonzero(~np.eye(action_count, dtype=bool))
        for feature, bin_count in enumerate(self.bin_counts if can_split else ()):
            feature_bins = self.bins[feature][mask]
            cumulative = np.cumsum([np.bincount(feature_bins, column, bin_count) for column in values.T], axis=1)
            left = cumulative[:, :-1].reshape(2, action_count, -1)
            right = cumulative[:, -1:].reshape(2, action_count, 1) - left
            reward, cost = (left[:, left_actions] + right[:, right_actions]).reshape(2, -1)
            pair, cut = np.divmod(np.arange(len(reward)), max(bin_count - 1, 1))
            parts.append((reward, cost, np.full(len(cut), feature), cut, left_actions[pair], right_actions[pair]))
        return _Stumps(*map(np.concatenate, zip(*parts, strict=True)))

    def make_split(self, feature: int, cut: int, left: PolicyTree, right: PolicyTree) -> PolicyTree:
        """Join two subtrees, or return one of them if the split changes no action."""
        if left == right or cut >= len(self.cuts[feature]):
            return left
        return PolicyTree(0, int(self.features[feature]), float(self.cuts[feature][cut]), left, right)

    def make_stump(self, stumps: _Stumps, index: int) -> PolicyTree:
        """Convert entry `index` of `stumps` to a tree."""
        leaves = PolicyTree(int(stumps.left_action[index])), PolicyTree(int(stumps.right_action[index]))
        return self.make_split(stumps.feature[index], stumps.cut[index], *leaves)

    def solve_stump(self, can_split: bool, budget: float) -> tuple[float, PolicyTree]:
        """Return the reward of the best tree of depth at most one within `budget`, and that tree."""
        stumps = self.list_stumps(np.ones(len(self.rewards), bool), can_split)
        index = self._find_first_best(np.where(stumps.cost <= budget, stumps.reward, -np.inf))
        return stumps.reward[index], self.make_stump(stumps, index)

    def solve_under_root(self, root: tuple[int, int], budget: float) -> tuple[float, PolicyTree]:
        """Return the reward of the best tree with the given `root` within `budget`, and that tree."""
        feature, cut = root
        mask = self.bins[feature] <= cut
        left, right = (self.list_stumps(side_mask, can_split=True) for side_mask in (mask, ~mask))
        # The right side's best reward is a non-decreasing function of the budget that the left side leaves.
        order = np.argsort(right.cost, kind="stable")
        best_right_rewards = np.append(-np.inf, np.maximum.accumulate(right.reward[order]))
        totals = left.reward + best_right_rewards[np.searchsorted(right.cost[order], budget - left.cost, "right")]
        left_index = self._find_first_best(totals)
        right_index = self._find_first_best(
            np.where(right.cost <= budget - left.cost[left_index], right.reward, -np.inf)
        )
        tree = self.make_split(feature, cut, self.make_stump(left, left_index), self.make_stump(right, right_index))
        return totals[left_index], tree

    def _find_first_best(self, rewards: np.ndarray) -> int:
        return int(np.argmax(rewards >= rewards.max() - self.tolerance))


def fit_policy_tree(
    x: np.ndarray, rewards: np.ndarray, max_depth: int = 2, costs: np.ndarray | None = None, budget: float = np.inf
) -> PolicyTree:
    """Find the tree with the largest total reward.

    The search is exhaustive over up to 256 cut points per feature, and over the 64 features that explain the most
    variance of the rewards. Under a binding budget, the roots of depth-two trees are those that a Lagrangian search
    visits, and the tree is the exact optimum among the trees with those roots.

    Parameters
    ----------
    x : ndarray of shape (row_count, feature_count)
        Covariates.
    rewards : ndarray of shape (row_count, action_count)
        Each action's reward, net of its cost.
    max_depth : {0, 1, 2}
        The maximum number of splits on a path.
    costs : ndarray of shape (row_count, action_count), optional
        Non-negative costs that count against `budget`. Action 0 is free.
    budget : float
        The maximum total cost on these rows.

    Returns
    -------
    PolicyTree
    """
    costs = np.zeros_like(rewards) if costs is None else costs
    problem = _BinnedProblem(x, rewards, costs)
    rows = np.arange(len(x))
    # Totals of histograms round differently from a sum over rows, which must never exceed the budget.
    budget *= 1 - _RELATIVE_TOLERANCE
    candidates = [problem.solve_stump(max_depth > 0, budget)]
    if max_depth == 2:
        roots = []

        def compute_spending(price: float) -> float:
            roots.append(problem.find_root(price))
            priced = _price_problem(problem, price)
            return costs[rows, priced.solve_under_root(roots[-1], np.inf)[1].predict(x)].sum()

        find_shadow_price(compute_spending, rewards, costs, budget, _PRICE_TOLERANCE)
        candidates += [problem.solve_under_root(root, budget) for root in dict.fromkeys(roots)]
    best_reward = max(reward for reward, _ in candidates)
    return next(tree for reward, tree in candidates if reward >= best_reward - 2 * problem.tolerance)


def _price_problem(problem: _BinnedProblem, price: float) -> _BinnedProblem:
    priced = copy(problem)
    priced.rewards = problem.rewards - price * problem.costs
    return priced


def _select_cuts(column: np.ndarray) -> np.ndarray:
    """Return midpoints between distinct values: all of them, or those at evenly spaced quantiles."""
    values, counts = np.unique(column.astype(np.float64), return_counts=True)
    gaps = np.arange(len(values) - 1)
    if len(gaps) > MAX_CUT_COUNT:
        ranks = np.arange(1, MAX_CUT_COUNT + 1) * len(column) / (MAX_CUT_COUNT + 1)
        gaps = np.unique(np.searchsorted(np.cumsum(counts), ranks).clip(max=len(gaps) - 1))
    return (values[gaps] + values[gaps + 1]) / 2


def _screen_features(bins: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Return the indices of the features whose bins explain the most variance of the rewards, beyond noise."""
    if len(bins) <= MAX_SEARCHED_FEATURES:
        return np.arange(len(bins))
    centered = rewards - rewards.mean(axis=0)
    explained = []
    for feature_bins in bins:
        counts = np.bincount(feature_bins).clip(1)
        between = sum((np.bincount(feature_bins, column) ** 2 / counts).sum() for column in centered.T)
        explained.append(between - len(counts) * centered.var(axis=0).sum())
    return np.sort(np.argsort(explained)[-MAX_SEARCHED_FEATURES:])
