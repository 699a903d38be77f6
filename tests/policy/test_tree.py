from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from catebench.policy.allocation import allocate_budget
from catebench.policy.tree import PolicyTree, fit_policy_tree

SEEDS = st.integers(0, 10_000)


def simulate_problem(seed, row_count=30, feature_count=3, action_count=3):
    rng = np.random.default_rng(seed)
    x = rng.integers(rng.integers(1, 9, feature_count), size=(row_count, feature_count)).astype(np.float32)
    rewards = rng.normal(0.3, 1, (row_count, action_count))
    costs = rng.uniform(0.1, 1, action_count) * np.ones((row_count, 1))
    rewards[:, 0] = costs[:, 0] = 0
    return x, rewards, costs


def get_total(values, actions):
    return values[np.arange(len(values)), actions].sum()


def search_by_brute_force(x, rewards, depth):
    best = rewards.sum(axis=0).max()
    for column in x.T if depth else ():
        for value in np.unique(column):
            sides = column <= value, column > value
            best = max(best, sum(search_by_brute_force(x[side], rewards[side], depth - 1) for side in sides))
    return best


@given(SEEDS, st.integers(0, 2), st.integers(2, 4))
def test_tree_matches_brute_force(seed, depth, action_count):
    x, rewards, _ = simulate_problem(seed, action_count=action_count)
    tree = fit_policy_tree(x, rewards, depth)
    assert get_total(rewards, tree.predict(x)) == pytest.approx(search_by_brute_force(x, rewards, depth))


def test_tree_finds_interaction_that_greedy_search_misses():
    x = np.array(list(product(range(257), range(2))), np.float32)
    rewards = np.column_stack([np.zeros(len(x)), np.where((x[:, 0] > 99) == (x[:, 1] > 0), 1.0, -1.0)])
    np.testing.assert_array_equal(fit_policy_tree(x, rewards).predict(x), rewards.argmax(axis=1))


def test_uniform_best_action_gives_leaf():
    x, rewards, _ = simulate_problem(0)
    assert fit_policy_tree(x, rewards + np.array([0, 0, 10])) == PolicyTree(2)


def test_wide_table_keeps_relevant_feature():
    x = np.random.default_rng(0).integers(2, size=(500, 200)).astype(np.float32)
    tree = fit_policy_tree(x, np.column_stack([np.zeros(500), x[:, 150] - 0.5]))
    assert tree == PolicyTree(0, 150, 0.5, PolicyTree(0), PolicyTree(1))


@given(SEEDS, st.floats(0, 10))
def test_tree_respects_budget(seed, budget):
    x, rewards, costs = simulate_problem(seed)
    stump_actions, tree_actions = (fit_policy_tree(x, rewards, depth, costs, budget).predict(x) for depth in (1, 2))
    assert get_total(costs, tree_actions) <= budget
    assert get_total(rewards, tree_actions) >= get_total(rewards, stump_actions) - 1e-9


def test_budget_is_used_under_constant_effect():
    x = np.arange(100, dtype=np.float32)[:, None]
    rewards = np.tile([0.0, 1.0], (100, 1))
    assert fit_policy_tree(x, rewards, 2, rewards, 30.5).predict(x).sum() == 30
    assert allocate_budget(rewards, rewards, 30.5).sum() == 30


@given(SEEDS, st.floats(0, 20))
def test_allocation_is_within_one_row_of_linear_program(seed, budget):
    _, rewards, costs = simulate_problem(seed)
    actions = allocate_budget(rewards, costs, budget)
    one_action_per_row = np.kron(np.eye(len(rewards)), np.ones(3))
    bound = -linprog(-rewards.ravel(), [costs.ravel()], [budget], one_action_per_row, np.ones(len(rewards))).fun
    assert get_total(costs, actions) <= budget
    assert get_total(rewards, actions) >= bound - rewards.max() - 1e-6
