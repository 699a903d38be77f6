"""The accuracy figures of docs/bart.md: ``python -m scripts.benchmarks.bart_checks ihdp|permutation``."""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from catebench.api.causal_bart import CausalBART
from catebench.api.methods import resolve_method
from catebench.benchmark.metrics import score_fits
from catebench.benchmark.protocols import fit_all_experiments
from catebench.datasets.base import BenchmarkDataset
from catebench.datasets.ihdp import load_ihdp

from . import bart_fits

REALIZATION_COUNT = 100


def score_ihdp() -> pd.DataFrame:
    """Compute out-of-sample scores on IHDP-100. dbarts and the first row have the same settings."""
    dataset = load_ihdp("standard", REALIZATION_COUNT, 0)
    methods = {
        "bart, propensity=false": resolve_method("bart", propensity=False),
        "bart": resolve_method("bart"),
        "bart, sparsity=10": resolve_method("bart", sparsity=10),
        "bcf": resolve_method("bcf"),
    }
    scores = {
        name: score_fits(dataset, fit_all_experiments(method.build_estimator(0), dataset.train, 0))
        for name, method in methods.items()
    }
    if bart_fits.is_installed("dbarts"):
        scores["dbarts"] = pd.DataFrame([_score_dbarts(dataset, index) for index in range(REALIZATION_COUNT)])
    summaries = {}
    for name, table in scores.items():
        root_pehe = np.sqrt(table["mse"])
        means = table[["ate_error", "coverage", "width"]].mean().to_dict()
        summaries[name] = {"root PEHE": root_pehe.mean(), "median": root_pehe.median(), **means}
    return pd.DataFrame(summaries).T


def estimate_rejection_rates(replication_count: int = 300) -> pd.DataFrame:
    """Estimate the permutation test's rejection rate at the 5% level, with and without an effect."""
    # The values are the confounding, the effect and the propensity that is declared to the test.
    cases = {
        "randomised, no effect": (0, 0, 0.5),
        "confounded, no effect": (1, 0, None),
        "strongly confounded, no effect": (2.5, 0, None),
        "strongly confounded, no effect, shuffled plainly": (2.5, 0, 0.5),
        "randomised, effect 0.5": (0, 0.5, 0.5),
        "confounded, effect 0.5": (1, 0.5, None),
    }
    rates = {
        name: np.mean([_simulate_p_value(seed, *case) <= 0.05 for seed in range(replication_count)])
        for name, case in cases.items()
    }
    return pd.DataFrame({"rejected": rates})


def _score_dbarts(dataset: BenchmarkDataset, experiment_index: int) -> dict[str, float]:
    data = dataset.train.select_experiment(experiment_index)
    test_mask = dataset.test.experiment == experiment_index
    x_test = dataset.test.x[test_mask]
    true_effect = dataset.test.effect[test_mask]
    x_both_arms = np.vstack([np.column_stack([x_test, np.full(len(x_test), arm)]) for arm in (0, 1)])
    result = bart_fits.run_fit("dbarts", np.c_[data.x, data.w], data.y, x_both_arms, 1000)
    control_draws, treated_draws = np.hsplit(result.draws, 2)
    effect_draws = treated_draws - control_draws
    error = effect_draws.mean(axis=0) - true_effect
    lower, upper = np.quantile(effect_draws, [0.025, 0.975], axis=0)
    return {
        "mse": np.mean(error**2),
        "ate_error": abs(error.mean()),
        "coverage": np.mean((lower <= true_effect) & (true_effect <= upper)),
        "width": np.mean(upper - lower),
    }


def _simulate_p_value(
    seed: int, confounding: float, effect: float, declared_propensity: float | None, row_count: int = 300
) -> float:
    """Test a data set whose outcome and log odds of treatment share one nonlinear signal."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 5))
    signal = x[:, 0] + np.abs(x[:, 1]) - 0.8
    w = rng.random(row_count) < expit(confounding * signal)
    y = signal + 0.5 * x[:, 2] + effect * w + rng.normal(size=row_count)
    # One draw suffices, because the test refits the model.
    model = CausalBART(seed, burn_in=0, draws=1).fit(y, w, X=x, propensity=declared_propensity)
    return model.permutation_test(19).p_value


if __name__ == "__main__":
    commands = {"ihdp": score_ihdp, "permutation": estimate_rejection_rates}
    print(commands[sys.argv[1]]().round(4).to_string())
