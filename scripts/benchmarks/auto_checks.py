"""The accuracy and coverage figures of docs/auto.md, other than those of `preset=leaderboard`.

    python scripts/benchmarks/auto_checks.py ihdp|acic|gotv|mnist|michigan [--draws N] [--cache DIRECTORY]

Scores are cached per fit, so an interrupted run resumes. Delete the cache directory after a code change.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catebench.api.methods import resolve_method
from catebench.benchmark.metrics import score_fits
from catebench.benchmark.paired import compute_log_mse, compute_mean_interval
from catebench.benchmark.protocols import fit_all_experiments, fit_new_experiments
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.datasets.base import BenchmarkDataset
from catebench.datasets.voters import load_voters
from catebench.estimators.base import Estimator
from catebench.inference.aipw import compute_aipw_scores

# Methods are written "learner/transfer".
AUTO_METHOD = "auto/auto"
TRANSFER_METHODS = [AUTO_METHOD, "t/mlrw"]
PEER_METHODS = ["econml/none", "econml_x/none"]
if find_spec("stochtree"):
    PEER_METHODS.append("stochtree/none")
# For the benchmarks whose replications are realizations, not seeds.
METHODS_BY_REALIZATION_BENCHMARK = {
    "ihdp": ["auto/none", "index/none", "econml_x/none"],
    "acic": ["auto/none", *PEER_METHODS, "bcf/none"],
}
GOTV_DGPS = ["gotv_lm", "gotv_rf", "gotv_rft", "gotv_fitted_lm", "gotv_fitted_rf"]


class Case(NamedTuple):
    """One method on one draw of a DGP."""

    dgp_name: str
    seed: int
    method: str
    compute_scores: Callable[[], pd.DataFrame]


def _build_estimator(method: str, seed: int, input_type: str = "table") -> Estimator:
    learner, transfer = method.split("/")
    return resolve_method(learner, transfer, input_type).build_estimator(seed)


def _draw_dataset(dgp_name: str, seed: int, **settings: Any) -> BenchmarkDataset:
    return instantiate(load_config_option("dgp", dgp_name) | settings, seed=seed)


def _score_all_experiments(dgp_name: str, seed: int, method: str, **settings: Any) -> pd.DataFrame:
    dataset = _draw_dataset(dgp_name, seed, **settings)
    fits = fit_all_experiments(_build_estimator(method, seed), dataset.train, seed)
    return score_fits(replace(dataset, train_effect=None), fits)


def _score_new_mnist_experiments(seed: int, method: str) -> pd.DataFrame:
    dataset = _draw_dataset("mnist", seed, images="full")
    estimator = _build_estimator(method, seed, "images")
    return score_fits(dataset, fit_new_experiments(estimator, dataset.train, seed, [500, 4000], targets=5, groups=1))


def _iter_cases(check_name: str, draw_count: int) -> Iterator[Case]:
    if check_name in METHODS_BY_REALIZATION_BENCHMARK:
        for method in METHODS_BY_REALIZATION_BENCHMARK[check_name]:
            yield Case(check_name, 0, method, partial(_score_all_experiments, check_name, 0, method))
        return
    for seed in range(draw_count):
        if check_name == "mnist":
            for method in TRANSFER_METHODS:
                yield Case(check_name, seed, method, partial(_score_new_mnist_experiments, seed, method))
        else:
            for dgp_name in GOTV_DGPS:
                fraction = min(0.1, load_config_option("dgp", dgp_name)["fraction"])
                for method in TRANSFER_METHODS:
                    compute_scores = partial(_score_all_experiments, dgp_name, seed, method, fraction=fraction)
                    yield Case(dgp_name, seed, method, compute_scores)


def _load_or_compute_scores(case: Case, cache_directory: Path) -> pd.DataFrame:
    path = cache_directory / f"{case.dgp_name} {case.seed} {case.method.replace('/', '-')}.csv"
    if not path.exists():
        start_time = time.process_time()
        case.compute_scores().assign(setting=case.dgp_name, seed=case.seed, method=case.method).to_csv(
            path, index=False
        )
        print(f"{path.stem}: {time.process_time() - start_time:.0f} s", flush=True)
    return pd.read_csv(path)


def summarize_results(results: pd.DataFrame, has_realizations: bool) -> pd.DataFrame:
    """Compute each method's mean scores, and the geometric mean ratio of the first method's MSE to its MSE.

    The 95% intervals are over experiments if `has_realizations`, and otherwise over seeds.
    """
    replication_column = "experiment" if has_realizations else "seed"
    records = []
    for setting, setting_results in results.groupby("setting", sort=False):
        log_mse = compute_log_mse(setting_results.pivot_table("mse", replication_column, "method", sort=False))
        for method, method_results in setting_results.groupby("method", sort=False):
            record = {"setting": setting, "method": method, "draws": method_results[replication_column].nunique()}
            record |= method_results[["mse", "mse_zero", "coverage", "width"]].mean().to_dict()
            if has_realizations:
                record["root PEHE"] = str(compute_mean_interval(np.sqrt(method_results["mse"])))
            log_ratios = (log_mse.iloc[:, 0] - log_mse[method]).dropna()
            record["auto / this"] = str(compute_mean_interval(log_ratios).exp())
            records.append(record)
    return pd.DataFrame(records)


def print_michigan_losses(region_count: int = 5, train_row_count: int = 1000) -> None:
    """Print each method's doubly robust loss minus that of auto, in squared percentage points.

    Each of `region_count` regions is fitted on `train_row_count` rows, and scored on its other households.
    """
    data = load_voters("michigan", "Neighbors")[0]
    assert data.cluster is not None
    methods = [AUTO_METHOD, "auto/none", "constant/none", "zero/none"]
    fits_per_method = [
        list(fit_new_experiments(_build_estimator(method, 0), data, 0, [train_row_count], region_count, groups=1))
        for method in methods
    ]
    region_losses = []
    for fits in zip(*fits_per_method, strict=True):
        region_index = fits[0].experiment
        region_data = data.select_experiment(region_index)
        assert region_data.cluster is not None
        test_mask = ~np.isin(region_data.cluster, data.cluster[fits[0].train_rows])
        aipw_scores = compute_aipw_scores(region_data, 0).scores[test_mask]
        losses = pd.DataFrame()
        for method, fit in zip(methods, fits, strict=True):
            effect = fit.estimator.effect(
                region_data.x[test_mask], np.full(test_mask.sum(), fit.estimator_experiment_index)
            )
            losses[method] = 1e4 * (effect - aipw_scores) ** 2
        excess_losses = losses.sub(losses[AUTO_METHOD], axis=0)
        region_losses.append(excess_losses.assign(household=region_data.cluster[test_mask], region=region_index + 1))
    all_losses = pd.concat(region_losses)
    for region, losses in [*all_losses.groupby("region"), ("all", all_losses)]:
        household_sums = losses.groupby("household")[methods[1:]].sum()
        scaled_sums = household_sums * len(household_sums) / len(losses)  # so that their mean is the mean per row
        print(region, len(losses), {method: str(compute_mean_interval(scaled_sums[method])) for method in scaled_sums})


def main() -> None:
    """Run the check that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["ihdp", "acic", "gotv", "mnist", "michigan"])
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--cache", type=Path, default=Path("outputs/auto_checks"))
    arguments = parser.parse_args()
    if arguments.check == "michigan":
        print_michigan_losses()
        return
    warnings.filterwarnings("ignore", module="sklearn|econml|stochtree")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    cases = _iter_cases(arguments.check, arguments.draws)
    results = pd.concat([_load_or_compute_scores(case, arguments.cache) for case in cases])
    if arguments.check == "mnist":
        results["setting"] = results["n_train"].astype(str) + " rows"
    summary = summarize_results(results, has_realizations=arguments.check in METHODS_BY_REALIZATION_BENCHMARK)
    print(summary.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
