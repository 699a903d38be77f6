"""Every learner and transfer method through `catebench.CATE`, against EconML's causal forest with indicators.

Each time covers `fit` and `effect` on equally many new rows, after the libraries are imported.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import catebench
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option

from .timing import BenchmarkResult, measure_time, run_in_subprocess

METHODS = [
    *(f"{learner}-none" for learner in ("s", "t", "x", "r", "y", "dr", "t_lm", "s_rf", "t_rf", "bart")),
    *(f"y-{transfer}" for transfer in ("pooled", "warm", "frozen", "multi_head", "joint", "sf_reptile", "mlrw")),
    *(f"{learner}-hierarchical" for learner in ("terms", "index", "gp", "bayes_net", "bcf")),
    "auto-auto",
]
PEER_METHOD = "econml-indicators"
SMALL_DGP_SETTINGS = {"experiments": 3, "rows": 250, "columns": 7}
LARGE_DGP_SETTINGS = {"experiments": 9, "rows": 3500, "columns": 17}


def _measure_method(method: str, dgp_settings: dict[str, int]) -> tuple[float, str]:
    """Return the seconds of `fit` and `effect`, and a note with the MSE and the other operations' times."""
    config = load_config_option("dgp", "sites") | dgp_settings | {"test_rows": dgp_settings["rows"]}
    dataset = instantiate(config, seed=0)
    data = dataset.train
    test = dataset.test
    model = catebench.CATE(*method.split("-"))
    fit_seconds, _ = measure_time(partial(model.fit, data.y, data.w, data.x, experiment=data.experiment))
    predict_seconds, effect = measure_time(partial(model.effect, test.x, experiment=test.experiment))
    notes = [f"MSE {np.mean((effect - test.effect) ** 2):.2f}"]
    if model.interval_method_ != "bootstrap":  # a bootstrap refits, also in `save`: the tables benchmark times it
        interval_seconds, _ = measure_time(partial(model.effect_interval, test.x, experiment=test.experiment))
        notes.append(f"intervals {interval_seconds:.2f} s")
    if model.interval_method_ == "posterior":
        with TemporaryDirectory() as directory:
            path = Path(directory, "model")
            save_seconds, _ = measure_time(partial(model.save, path))
            load_seconds, _ = measure_time(partial(catebench.load, path))
        notes += [f"save {save_seconds:.2f} s", f"load {load_seconds:.2f} s"]
    return fit_seconds + predict_seconds, ", ".join(notes)


def _measure_after_warm_up(method: str, dgp_settings: dict[str, int]) -> tuple[float, str]:
    """Extend the note of `_measure_method` with the time on the small data set."""
    _measure_method(method, SMALL_DGP_SETTINGS)  # imports the libraries
    small_seconds, _ = _measure_method(method, SMALL_DGP_SETTINGS)
    seconds, note = _measure_method(method, dgp_settings)
    return seconds, f"{note}; small {small_seconds:.2f} s"


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield the peer's result and one per method, or two methods on small data if `quick`."""
    dgp_settings = SMALL_DGP_SETTINGS if quick else LARGE_DGP_SETTINGS
    (peer_seconds, note), peak_megabytes = run_in_subprocess(_measure_after_warm_up, PEER_METHOD, dgp_settings)
    yield BenchmarkResult(PEER_METHOD, "itself", peer_seconds, peer_seconds, note, peak_megabytes)
    for method in METHODS[:2] if quick else METHODS:
        (seconds, note), peak_megabytes = run_in_subprocess(_measure_after_warm_up, method, dgp_settings)
        yield BenchmarkResult(method, PEER_METHOD, seconds, peer_seconds, note, peak_megabytes)
