"""The computation of a benchmark run: one method on one DGP, under one protocol."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import pandas as pd

from catebench.api.methods import instantiate_method
from catebench.benchmark.metrics import score_fits
from catebench.benchmark.protocols import ProtocolFit
from catebench.benchmark.results import RunProperties, build_results
from catebench.config.instantiate import instantiate
from catebench.config.options import Config
from catebench.core import progress
from catebench.core.cache import compute_digest, get_or_compute
from catebench.estimators.base import Estimator
from catebench.runner.artifacts import EstimatorArtifacts, collect_artifacts
from catebench.runner.dataset_cache import compute_dataset_digest, load_dataset
from catebench.runner.run_config import (
    describe_changed_settings,
    describe_method_variant,
    get_repeat_seeds,
    get_result_inputs,
)
from catebench.runner.tracking.runs import MetricPoint

REPEAT_KEY_PREFIX = "repeat-"  # of the cache key of one repeat's results


@dataclass(frozen=True)
class RunResult:
    """The output of a benchmark run.

    Parameters
    ----------
    results : DataFrame
        The rows of ``results.csv``, for all repeats.
    data_digests : list of str
        The digest of each repeat's data set.
    curves : list of MetricPoint
        The training curves of the first repeat.
    artifacts : EstimatorArtifacts
        The artifacts of the first repeat's first fit.
    """

    results: pd.DataFrame
    data_digests: list[str]
    curves: list[MetricPoint]
    artifacts: EstimatorArtifacts


class RepeatRecord(TypedDict):
    """The output of one repeat, as the plain data that a cache can store."""

    results: list[dict[str, Any]]
    curves: list[list[Any]]  # the fields of each `MetricPoint`
    metrics: dict[str, float]
    files: dict[str, bytes]


def run_benchmark(config: Config) -> RunResult:
    """Run every repeat of a validated `config`.

    Each repeat has its own cache key, so a sweep with increased ``repeats`` computes only the additional ones.
    """
    repeats = []
    data_digests = []
    for seed in get_repeat_seeds(config):
        data_digests.append(compute_dataset_digest(config, seed))
        make_key = partial(_make_repeat_key, config, seed, data_digests[-1])
        repeats.append(get_or_compute(make_key, partial(run_repeat, config, seed)))
        progress.report_progress("repeats", len(repeats), config["repeats"])
    return RunResult(
        results=pd.DataFrame([record for repeat in repeats for record in repeat["results"]]),
        data_digests=data_digests,
        curves=[MetricPoint(*fields) for fields in repeats[0]["curves"]],
        artifacts=EstimatorArtifacts(repeats[0]["metrics"], repeats[0]["files"]),
    )


def run_repeat(config: Config, seed: int) -> RepeatRecord:
    """Generate the data set of `seed`, fit the method of `config` under its protocol, and score the fits."""
    estimator = _build_estimator(config, seed)
    dataset, holdout_data = load_dataset(config, seed).split_holdout(config["holdout"], seed)
    curves: list[list[Any]] = []
    artifacts = None

    def record_curves(update: progress.ProgressUpdate) -> None:
        curves.extend([f"{name}/{update.phase}", update.done, value] for name, value in update.metrics.items())

    def iter_fits() -> Iterator[ProtocolFit]:  # a list would keep every fitted estimator in memory
        nonlocal artifacts
        for fit in instantiate(config["protocol"], estimator=estimator, data=dataset.train, seed=seed):
            if artifacts is None:
                artifacts = collect_artifacts(fit, dataset.train)
            yield fit

    with progress.subscribe(record_curves):
        scores = score_fits(dataset, iter_fits(), holdout_data)
    results = build_results(scores, _get_labels(config, seed, dataset.source_name), get_run_properties(config))
    metrics, files = artifacts or EstimatorArtifacts({}, {})
    return RepeatRecord(results=results.to_dict("records"), curves=curves, metrics=metrics, files=files)


def get_run_properties(config: Config) -> RunProperties:
    """Derive, from `config`, the properties that the comparison with the paper depends on."""
    transfer = config["transfer"]
    outer_rates = transfer.get("outer_rates")
    relatedness = config["dgp"].get("relatedness")
    has_departure = any(
        transfer.get(name) is True for name in ("refit", "couple_arms", "meta_averaging", "source_heads")
    )
    return RunProperties(
        paper_form=transfer.get("adapt") != "slow" and not has_departure,
        single_outer_rate=isinstance(outer_rates, list) and len(set(outer_rates)) == 1,
        relatedness=float(relatedness) if isinstance(relatedness, int | float) else math.nan,
        substitute_voters=config["dgp"].get("voters") in ("synthetic", "michigan"),
    )


def _make_repeat_key(config: Config, seed: int, data_digest: str) -> str:
    return REPEAT_KEY_PREFIX + compute_digest(get_result_inputs(config) | {"seed": seed, "repeats": 1}, data_digest)


def _build_estimator(config: Config, seed: int) -> Estimator:
    estimator = instantiate_method(config).build_estimator(seed)
    if not config["bootstrap"] or estimator.get_tags().interval_method:
        return estimator
    from catebench.estimators.meta.bootstrap import BootstrapEstimator

    return BootstrapEstimator(estimator, replicates=config["bootstrap"], seed=seed)


def _get_labels(config: Config, seed: int, data_name: str) -> dict[str, Any]:
    return {
        **{group: config[group]["name"] for group in ("dgp", "learner", "transfer", "protocol")},
        "seed": seed,
        "data": data_name,
        "variant": describe_method_variant(config),
        "setting": describe_changed_settings(config, "dgp", "protocol"),
        "percent": config["dgp"].get("percent", False),
    }
