"""The coverage of the intervals behind a decision, in experiments with two treatments."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from catebench import CATE

FIRST_SEED = 1000  # seeds below this were used in development
COSTS = {1: 0.3, 2: 0.6}
EFFECT_SHAPES: dict[str, Callable[[np.ndarray], list[np.ndarray]]] = {
    "steps": lambda x: [1.0 * (x[:, 0] > 0), 1.5 * (x[:, 1] > 0.5)],
    "linear": lambda x: [0.3 + 0.5 * x[:, 0], 0.5 + 0.4 * x[:, 1] - 0.4 * x[:, 0]],
    "interaction": lambda x: [1.2 * (x[:, 0] * x[:, 1] > 0), 0.5 + np.sin(2 * x[:, 2]) / 2],
    "weak": lambda x: [0.35 + 0.15 * np.tanh(x[:, 3]), 0.4 + 0.2 * np.abs(x[:, 4])],
}
DESIGNS = ("randomized", "rare outcome", "skewed", "clusters", "confounded")


class Trial(NamedTuple):
    """One simulated experiment with two treatments. `effects` has shape (row_count, 3), control first."""

    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray
    effects: np.ndarray
    arguments: dict[str, Any]


def simulate_trial(shape: str, design: str, row_count: int, seed: int) -> Trial:
    """Simulate the effects `shape` under `design`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 8))
    effects = np.column_stack([np.zeros(row_count), *EFFECT_SHAPES[shape](x)])
    arguments: dict[str, Any] = {"control": 0, "propensity": "randomized"}
    arm = rng.integers(3, size=row_count)
    noise = rng.normal(size=row_count)
    if design == "clusters":
        cluster = arguments["cluster"] = np.arange(row_count) // 30
        arm = rng.permutation(np.arange(cluster.max() + 1) % 3)[cluster]
        noise += 0.5 * rng.normal(size=row_count)[cluster]
    elif design == "confounded":
        arm = np.where(rng.random(row_count) < expit(0.7 + 0.7 * x[:, 5]), rng.integers(1, 3, row_count), 0)
        del arguments["propensity"]
    elif design == "skewed":
        noise = rng.lognormal(size=row_count)
    y = x[:, 5] + np.abs(x[:, 6]) + effects[np.arange(row_count), arm] + noise
    if design == "rare outcome":
        effects = 0.02 * effects
        y = 1.0 * (rng.random(row_count) < 0.03 + effects[np.arange(row_count), arm])
    return Trial(x, arm, y, effects, arguments)


def compute_value(trial: Trial, actions: np.ndarray, cost_scale: float = 1.0) -> float:
    """Return the true mean net gain of `actions` on the rows of `trial`."""
    net_effects = trial.effects - cost_scale * np.array([0, *COSTS.values()])
    return float(net_effects[np.arange(len(actions)), actions.astype(int)].mean())


def simulate_coverage(design: str, draw_count: int) -> dict[str, float]:
    """Return the fraction of draws in which each 95% interval covers its population value."""
    population = simulate_trial("linear", design, 300_000, 0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        records = [_check_intervals(population, design, FIRST_SEED + index) for index in range(draw_count)]
    return pd.DataFrame(records).mean().to_dict()


def _check_intervals(population: Trial, design: str, seed: int) -> dict[str, bool]:
    effect = population.effects[:, 1]
    scale = 0.02 if design == "rare outcome" else 1.0
    propensity = np.full(len(effect), 0.5)
    if design == "confounded":
        treated_probability = expit(0.7 + 0.7 * population.x[:, 5])
        propensity = treated_probability / (2 - treated_probability)
    trial = simulate_trial("linear", design, 1200, seed)
    model = CATE("t_lm", bootstrap=0).fit(trial.y, trial.arm, trial.x, **trial.arguments)
    policy = model.fit_policy({arm: scale * cost for arm, cost in COSTS.items()}, max_depth=None if seed % 4 else 2)
    policy_value = compute_value(population, policy.predict(population.x[:10_000]), scale)
    subgroups = model.estimate_subgroup_effects(trial.x[:, 0] > 0, arm=1)
    projection = model.estimate_linear_projection(["0", "1"], arm=1)
    contrast = model.estimate_arm_contrasts()
    overlap_effect = np.average(effect, weights=propensity * (1 - propensity))
    intervals = {
        "policy value": (policy.value_interval_, policy_value),
        "att": (model.ate_interval(arm=1, estimand="att"), effect[population.arm == 1].mean()),
        "overlap": (model.ate_interval(arm=1, estimand="overlap"), overlap_effect),
        "late": (_estimate_complier_interval(trial, seed), effect.mean()),
        "subgroup": (subgroups.loc[1, ["ate_low", "ate_high"]], effect[population.x[:, 0] > 0].mean()),
        "projection": (projection.loc[1, ["coefficient_low", "coefficient_high"]], 0.5 * scale),
        "arm contrast": (contrast.loc[0, ["difference_low", "difference_high"]], 0.2 * scale),
    }
    record = {name: lower <= value <= upper for name, ((lower, upper), value) in intervals.items()}
    return record | {"equality test": not model.estimate_subgroup_effects("7", arm=1)["equality_p_value"][0] < 0.05}


def _estimate_complier_interval(trial: Trial, seed: int) -> tuple[float, float]:
    """Undo the first treatment's effect for rows that do not comply. Half of the draws have 5% compliance."""
    rng = np.random.default_rng([seed, 1])
    received = (trial.arm == 1) & (rng.random(len(trial.y)) < (0.05 if seed % 2 else 0.6))
    lost_effect = np.where((trial.arm == 1) & ~received, trial.effects[:, 1], 0)
    y = trial.y - lost_effect
    if np.isin(trial.y, (0, 1)).all():
        y = np.where(lost_effect == 0, trial.y, rng.random(len(y)) < 0.03)
    model = CATE("zero").fit(y, trial.arm, trial.x, received=received, **trial.arguments)
    return model.ate_interval(arm=1, estimand="late")
