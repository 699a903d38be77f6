"""`learner=t_rf` through `CATE`, against scikit-learn's forest with the same tree count, leaf size and threads."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestRegressor

import catebench
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.core.parallel import get_thread_count

from .timing import BenchmarkResult, get_peak_megabytes, measure_time, run_in_subprocess


class Case(NamedTuple):
    """One experiment's training rows, and test rows with their true effects."""

    name: str
    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    true_effect: np.ndarray


def _measure_case(case: Case) -> BenchmarkResult:
    def predict_peer_outcome(arm: int) -> np.ndarray:
        arm_mask = case.w == arm
        min_leaf_size = max(5, math.isqrt(arm_mask.sum()) // 2)
        forest = RandomForestRegressor(100, min_samples_leaf=min_leaf_size, max_features=0.5, n_jobs=get_thread_count())
        return forest.fit(case.x[arm_mask], case.y[arm_mask]).predict(case.x_test)

    seconds, effect = measure_time(
        lambda: catebench.CATE("t_rf").fit(case.y, case.w, X=case.x).effect(case.x_test), repeat_count=2
    )
    peak_megabytes = get_peak_megabytes()
    peer_seconds, peer_effect = measure_time(lambda: predict_peer_outcome(1) - predict_peer_outcome(0))
    mse = np.mean((effect - case.true_effect) ** 2)
    peer_mse = np.mean((peer_effect - case.true_effect) ** 2)
    note = f"MSE {mse:.3g} against {peer_mse:.3g}"
    return BenchmarkResult(case.name, "scikit-learn", seconds, peer_seconds, note, peak_megabytes)


def _make_voter_case(fraction: float) -> Case:
    """Use `fraction` of the largest state of `dgp=gotv_lm`."""
    dataset = instantiate(load_config_option("dgp", "gotv_lm") | {"fraction": fraction}, seed=0)
    experiment_index = int(np.bincount(dataset.train.experiment).argmax())
    data = dataset.train.select_experiment(experiment_index)
    test_mask = dataset.test.experiment == experiment_index
    name = f"{len(data):,} voters"
    return Case(name, data.x, data.w, data.y, dataset.test.x[test_mask], dataset.test.effect[test_mask])


def _make_continuous_case(row_count: int, rng: np.random.Generator) -> Case:
    x, x_test = rng.normal(size=(2, row_count, 20)).astype(np.float32)
    w = rng.integers(2, size=row_count)
    y = np.sin(x[:, 0]) + w * np.abs(x[:, 1]) + rng.normal(size=row_count)
    return Case(f"{row_count:,} distinct rows of 20 columns", x, w, y, x_test, np.abs(x_test[:, 1]))


def run(quick: bool) -> list[BenchmarkResult]:
    """Return one result per case, with small sizes if `quick`."""
    rng = np.random.default_rng(0)
    cases = [
        _make_voter_case(0.01 if quick else 1.0),
        _make_continuous_case(700, rng),
        _make_continuous_case(2_000 if quick else 30_000, rng),
    ]
    return [run_in_subprocess(_measure_case, case)[0] for case in cases]
