"""The Bayesian learners against their peers. Each time covers a fit and the prediction of effects for new rows."""

import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from catebench.api.methods import resolve_method
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.datasets.base import BenchmarkDataset

from .timing import BenchmarkResult, measure_time, run_in_subprocess

EXPERIMENT_COUNT = 13
ADAPTATION_ROW_COUNT = 500


class Measurement(NamedTuple):
    """The wall time of one fit with its predictions, and their mean squared error."""

    seconds: float
    mse: float


def _draw_sites(experiment_count: int, row_count: int) -> BenchmarkDataset:
    settings = {"experiments": experiment_count, "rows": row_count, "test_rows": 200}
    return instantiate(load_config_option("dgp", "sites") | settings, seed=0)


def _measure_method(dataset: BenchmarkDataset, learner: str, transfer: str, **settings: Any) -> Measurement:
    estimator = resolve_method(learner, transfer, **settings).build_estimator(0)
    seconds, effect = measure_time(lambda: estimator.fit(dataset.train).effect(dataset.test.x, dataset.test.experiment))
    return Measurement(seconds, float(np.mean((effect - dataset.test.effect) ** 2)))


def _measure_scikit_learn_gp(dataset: BenchmarkDataset) -> Measurement:
    """Fit one Gaussian process per arm, with one length scale per column."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    data = dataset.train

    def predict_outcome(arm: int) -> np.ndarray:
        model = GaussianProcessRegressor(1.0 * RBF(np.ones(data.x.shape[1])) + WhiteKernel(), normalize_y=True)
        return model.fit(data.x[data.w == arm], data.y[data.w == arm]).predict(dataset.test.x)

    with warnings.catch_warnings(action="ignore"):  # length scales reach their bounds
        seconds, effect = measure_time(lambda: predict_outcome(1) - predict_outcome(0))
    return Measurement(seconds, float(np.mean((effect - dataset.test.effect) ** 2)))


def _measure_after_warm_up(dataset: BenchmarkDataset, learner: str, transfer: str) -> Measurement:
    _measure_method(_draw_sites(2, 200), learner, transfer)  # imports the libraries and compiles the tree sampler
    return _measure_method(dataset, learner, transfer)


def _compare_with_peer(
    case: str, dataset: BenchmarkDataset, method: tuple[str, str], peer_name: str, peer: Measurement
) -> BenchmarkResult:
    ours, peak_megabytes = run_in_subprocess(_measure_after_warm_up, dataset, *method)
    note = f"MSE {ours.mse:.3f} against {peer.mse:.3f}"
    return BenchmarkResult(case, peer_name, ours.seconds, peer.seconds, note, peak_megabytes)


def _time_adaptation(dataset: BenchmarkDataset) -> float:
    """Return the median seconds that `bayes_net` takes to adapt to the last experiment."""
    target_index = EXPERIMENT_COUNT - 1
    source_data = dataset.train[dataset.train.experiment < target_index]
    target_data = dataset.train.select_experiment(target_index)[:ADAPTATION_ROW_COUNT]
    estimator = resolve_method("bayes_net", "hierarchical").build_estimator(0).pretrain(source_data)
    return float(np.median([measure_time(lambda: estimator.adapt(target_data))[0] for _ in range(5)]))


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield one result per case, with small sizes if `quick`."""
    dataset = _draw_sites(1, 200 if quick else 1500)
    peer = _measure_scikit_learn_gp(dataset)
    yield _compare_with_peer(f"gp, {len(dataset.train):,} rows", dataset, ("gp", "none"), "scikit-learn", peer)

    dataset = _draw_sites(EXPERIMENT_COUNT, 500 if quick else 1539)
    if find_spec("stochtree"):
        peer_name = "stochtree's BCF, 200 draws"
        peer = _measure_method(dataset, "stochtree", "indicators", draws=200)
    else:
        peer_name = "EconML's causal forest"
        peer = _measure_method(dataset, "econml", "indicators")
    for learner, transfer in (("auto", "auto"), ("bcf", "hierarchical")):
        case = f"{learner}, {len(dataset.train):,} rows in {EXPERIMENT_COUNT} experiments"
        yield _compare_with_peer(case, dataset, (learner, transfer), peer_name, peer)

    case = f"bayes_net adapts to {ADAPTATION_ROW_COUNT} new rows"
    yield BenchmarkResult(case, peer_name, _time_adaptation(dataset), peer.seconds, "the peer must refit")
