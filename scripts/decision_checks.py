"""Simulations behind docs/decisions.md: ``python -m scripts.decision_checks regret|treated|search``."""

import argparse
import warnings
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from catebench import CATE
from catebench.policy.tree import fit_policy_tree
from scripts.validity_suite.decisions import COSTS, EFFECT_SHAPES, FIRST_SEED, compute_value, simulate_trial


def iter_regrets(draw_count: int) -> Iterator[dict[str, Any]]:
    """Compare depth-two trees with EconML's, against the best tree of that depth."""
    from econml.policy import DRPolicyTree
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier

    costs = np.array([0, *COSTS.values()])
    for shape in EFFECT_SHAPES:
        test = simulate_trial(shape, "randomized", 30_000, 0)
        best_value = compute_value(test, fit_policy_tree(test.x, test.effects - costs).predict(test.x))
        for seed in range(FIRST_SEED, FIRST_SEED + draw_count):
            trial = simulate_trial(shape, "randomized", 2000, seed)
            policy = CATE().fit(trial.y, trial.arm, trial.x, **trial.arguments).fit_policy(COSTS, folds=2)
            record = {"case": shape, "ours": best_value - compute_value(test, policy.predict(test.x))}
            regressor = LGBMRegressor(n_estimators=200, learning_rate=0.05, num_leaves=8, verbose=-1, n_jobs=1)
            for honest in (True, False):
                peer = DRPolicyTree(
                    model_regression=regressor,
                    model_propensity=DummyClassifier(),
                    max_depth=2,
                    cv=5,
                    honest=honest,
                    random_state=seed,
                ).fit(trial.y - costs[trial.arm], trial.arm, X=trial.x)
                record[f"DRPolicyTree(honest={honest})"] = best_value - compute_value(test, peer.predict(test.x))
            yield record


def iter_effects_on_treated(draw_count: int) -> Iterator[dict[str, Any]]:
    """Estimate an effect of 1 on about 190 treated rows beside 16,000 mostly unlike controls, with two fit seeds."""
    for seed in range(FIRST_SEED, FIRST_SEED + draw_count):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(16_200, 6))
        w = rng.random(len(x)) < expit(-7.3 - 2 * x[:, 0] + 1.2 * x[:, 1] + 0.8 * (x[:, 2] > 1))
        y = 2 * np.exp(x[:, 0] / 2) - x[:, 1] + (x[:, 2] > 1) + x[:, 0] * x[:, 3] / 2 + w + rng.normal(size=len(x))
        models = [CATE("zero", seed=fit_seed).fit(y, w, x) for fit_seed in (0, 1)]
        estimates = [model.ate(estimand="att") for model in models]
        lower, upper = models[0].ate_interval(estimand="att")
        yield {
            "case": "few treated",
            "bias": estimates[0] - 1,
            "squared error": (estimates[0] - 1) ** 2,
            "variance between seeds": np.var(estimates, ddof=1),
            "coverage": lower < 1 < upper,
        }


def iter_search_times(draw_count: int) -> Iterator[dict[str, Any]]:
    """Time the depth-two search on 100,000 rows of 20 columns, with three actions."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 20)).astype(np.float32)
    rewards = np.column_stack([np.zeros(len(x)), x[:, :2] + rng.normal(size=(len(x), 2))])
    costs = np.tile([0, *COSTS.values()], (len(x), 1))
    fit_policy_tree(x[:100], rewards[:100])  # compiles
    for budget in [np.inf, 5000] * draw_count:
        start_time = perf_counter()
        fit_policy_tree(x, rewards, 2, costs, budget)
        yield {"case": f"budget={budget}", "seconds": perf_counter() - start_time}


def main() -> None:
    """Print the means of one check."""
    checks = {
        "regret": (iter_regrets, 10),
        "treated": (iter_effects_on_treated, 100),
        "search": (iter_search_times, 3),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--draws", type=int)
    options = parser.parse_args()
    iter_records, draw_count = checks[options.check]
    warnings.simplefilter("ignore", UserWarning)
    frame = pd.DataFrame(iter_records(options.draws or draw_count))
    print(frame.groupby("case", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
