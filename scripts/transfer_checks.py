"""The measurements that docs/methods.md quotes.

python scripts/transfer_checks.py sites --effect-scale 0.4    MSE on new sites, as a fraction of the MSE of zero
python scripts/transfer_checks.py gotv --dgp gotv_rft         MSE in percent, with and without transfer.couple_arms
python scripts/transfer_checks.py regressors                  CPU time and MSE of regressor=, against EconML
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from catebench.api.cate import CATE
from catebench.api.methods import resolve_method
from catebench.benchmark.protocols import fit_new_experiments
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.core.cache import use_cache
from catebench.datasets.base import BenchmarkDataset
from catebench.runner.result_cache import MemoryCache

LEARNERS = ("s", "t", "x", "r", "y", "dr", "tarnet", "cfr", "dragonnet")
TRANSFERS = ("pooled", "multi_head", "joint", "sf_reptile", "mlrw", "maml")  # those that use all sources
SOURCE_COUNT = 12
SOURCE_ROW_COUNT = 1500
TARGET_COUNT = 4
TARGET_ROW_COUNT = 400
FIRST_SEED = 100  # the transfer methods' constants were chosen on seeds 0 to 2, with smooth effects
DEPARTURES_OFF: dict[str, Any] = {"couple_arms": False, "meta_averaging": False, "source_heads": False}


def simulate_scaled_sites(seed: int, effect: str, effect_scale: float) -> BenchmarkDataset:
    """Draw ``dgp=sites`` with effects of the form `effect`, multiplied by `effect_scale`."""
    config = load_config_option("dgp", "sites") | {"experiments": SOURCE_COUNT + TARGET_COUNT, "rows": SOURCE_ROW_COUNT}
    dataset = instantiate(config | {"effect": effect}, seed=seed)
    null_y = instantiate(config | {"effect": "none"}, seed=seed).train.y  # the same baseline and noise
    train = replace(dataset.train, y=null_y + effect_scale * (dataset.train.y - null_y))
    return replace(dataset, train=train, test=replace(dataset.test, effect=effect_scale * dataset.test.effect))


def compute_relative_mse(dataset: BenchmarkDataset, estimator: Any, seed: int) -> float:
    """Return the targets' MSE under ``protocol=new_experiment``, divided by that of predicting zero."""
    errors = []
    true_effects = []
    for fit in fit_new_experiments(estimator, dataset.train, seed, [TARGET_ROW_COUNT], TARGET_COUNT, groups=1):
        is_target = dataset.test.experiment == fit.experiment_index
        experiment = np.full(is_target.sum(), fit.estimator_experiment_index)
        true_effects.append(dataset.test.effect[is_target])
        errors.append(fit.estimator.effect(dataset.test.x[is_target], experiment) - true_effects[-1])
    return float(np.square(errors).mean() / np.square(true_effects).mean())


def build_estimator(learner: str, transfer: str, seed: int, uncoupled: bool) -> Any:
    """Build a method's estimator. If `uncoupled`, turn off those of `DEPARTURES_OFF` that its transfer method has."""
    method = resolve_method(learner, transfer)
    if uncoupled:
        names = DEPARTURES_OFF.keys() & method.get_settings().get("transfer", {}).keys()
        method = resolve_method(learner, transfer, **{name: DEPARTURES_OFF[name] for name in names})
    return method.build_estimator(seed)


def check_sites(arguments: argparse.Namespace) -> None:
    """Print each method's relative MSE: the mean over the seeds, then the largest."""
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.repeats)
    datasets = {seed: simulate_scaled_sites(seed, arguments.effect, arguments.effect_scale) for seed in seeds}
    with use_cache(MemoryCache()):
        for learner, transfer in product(arguments.learners, arguments.transfers):
            ratios = [
                compute_relative_mse(dataset, build_estimator(learner, transfer, seed, arguments.uncoupled), seed)
                for seed, dataset in datasets.items()
            ]
            print(f"{learner}-{transfer}: {np.mean(ratios):.2f} (largest {max(ratios):.2f})", flush=True)


def check_gotv(arguments: argparse.Namespace) -> None:
    """Print each method's MSE in percent under ``protocol=all_experiments``, by default and uncoupled."""
    config = load_config_option("dgp", arguments.dgp) | {"relatedness": arguments.relatedness}
    datasets = {seed: instantiate(config, seed=seed) for seed in range(FIRST_SEED, FIRST_SEED + arguments.repeats)}

    def compute_mse(estimator: Any, dataset: BenchmarkDataset) -> float:
        test = dataset.test
        squared_errors = (estimator.fit(dataset.train).effect(test.x, test.experiment) - test.effect) ** 2
        return 100 * (np.bincount(test.experiment, squared_errors) / np.bincount(test.experiment)).mean()

    with use_cache(MemoryCache()):
        for learner, transfer in product(arguments.learners, arguments.transfers):
            default_mse, uncoupled_mse = (
                np.mean(
                    [
                        compute_mse(build_estimator(learner, transfer, seed, uncoupled), dataset)
                        for seed, dataset in datasets.items()
                    ]
                )
                for uncoupled in (False, True)
            )
            print(f"{learner}-{transfer}: {default_mse:.3f} (uncoupled {uncoupled_mse:.3f})", flush=True)


def check_regressors(arguments: argparse.Namespace) -> None:
    """Print the least CPU time of `fit` and `effect` on LightGBM with one thread, and the MSE, here and in EconML."""
    from econml.metalearners import SLearner, TLearner, XLearner
    from lightgbm import LGBMRegressor

    settings = {"experiments": 1, "rows": 20_000, "test_rows": 20_000}
    dataset = instantiate(load_config_option("dgp", "sites") | settings, seed=FIRST_SEED)
    train = dataset.train
    regressor = LGBMRegressor(n_jobs=1, verbose=-1)
    peers: dict[str, Callable[[], Any]] = {
        "s": partial(SLearner, overall_model=regressor),
        "t": partial(TLearner, models=regressor),
        "x": partial(XLearner, models=regressor),
    }
    for learner, make_peer in peers.items():
        for name, make_model in (("catebench", partial(CATE, learner, regressor=regressor)), ("EconML", make_peer)):
            durations = []
            for _ in range(arguments.repeats):
                start_time = time.process_time()
                model = make_model()
                model.fit(train.y, train.w, X=train.x)
                effects = model.effect(dataset.test.x)
                durations.append(time.process_time() - start_time)
            print(f"{learner}, {name}: {min(durations):.2f} s, MSE {np.mean((effects - dataset.test.effect) ** 2):.4f}")


def main() -> None:
    """Run the check that the command line names."""
    checks = {"sites": check_sites, "gotv": check_gotv, "regressors": check_regressors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--learners", nargs="+", default=LEARNERS)
    parser.add_argument("--transfers", nargs="+", default=TRANSFERS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--effect", default="step", help="dgp.effect, for sites")
    parser.add_argument("--effect-scale", type=float, default=1, help="the multiplier of the effects, for sites")
    parser.add_argument("--uncoupled", action="store_true", help="turn off DEPARTURES_OFF, for sites")
    parser.add_argument("--dgp", default="gotv_rft", help="for gotv")
    parser.add_argument("--relatedness", type=float, default=1, help="for gotv")
    arguments = parser.parse_args()
    checks[arguments.check](arguments)


if __name__ == "__main__":
    main()
