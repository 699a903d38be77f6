"""The data set of a config's DGP, memoized within a process."""

import json
from functools import cache, lru_cache

from catebench.config.instantiate import instantiate
from catebench.config.options import Config
from catebench.core.cache import compute_digest
from catebench.datasets.base import BenchmarkDataset
from catebench.runner.run_config import get_repeat_seeds


def load_dataset(config: Config, seed: int) -> BenchmarkDataset:
    """Return the data set that the ``dgp`` section of `config` generates from `seed`."""
    return _load_dataset(json.dumps(config["dgp"]), seed)


def compute_dataset_digest(config: Config, seed: int) -> str:
    """Return the digest of the contents of ``load_dataset(config, seed)``."""
    return _compute_dataset_digest(json.dumps(config["dgp"]), seed)


def compute_dataset_digests(config: Config) -> list[str]:
    """Return the digest of the data set of each repeat of `config`."""
    return [compute_dataset_digest(config, seed) for seed in get_repeat_seeds(config)]


@lru_cache(maxsize=5)  # consecutive jobs of a sweep usually share their data sets
def _load_dataset(dgp_json: str, seed: int) -> BenchmarkDataset:
    return instantiate(json.loads(dgp_json), seed=seed)


@cache
def _compute_dataset_digest(dgp_json: str, seed: int) -> str:
    dataset = _load_dataset(dgp_json, seed)
    ground_truth = [dataset.test.x, dataset.test.experiment, dataset.test.effect, dataset.train_effect]
    return compute_digest(*dataset.train.to_arrays(), *ground_truth, dataset.labels, dataset.source_name)
