"""The contract that every learner and transfer method must satisfy."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.params import Parameterized, clone
from catebench.estimators.base import Estimator
from catebench.estimators.method import Method, create_method
from catebench.persistence.archive import read_model, write_model

_ROWS_PER_EXPERIMENT = 60
_IMAGE_SHAPE = (1, 16, 16)


@dataclass(frozen=True)
class _Case:
    method: Method
    data: ExperimentData
    fitted: Estimator
    effect: np.ndarray

    def fit(self, data: ExperimentData) -> Estimator:
        return self.method.build_estimator(seed=0).fit(data)

    def predict(self, estimator: Estimator) -> np.ndarray:
        return estimator.effect(self.data.x, self.data.experiment)


def check_estimator(learner: Any, transfer: Any = None, *, serializable: bool = True, **settings: Any) -> None:
    """Check that a method satisfies the estimator contract, on a small simulated data set.

    Parameters
    ----------
    learner : Estimator, Learner or str
        The learner to check.
    transfer : Transfer, MetaEstimator or str, optional
        The transfer method to check it with. Defaults to the learner's default.
    serializable : bool
        Whether to check that the fit can be saved and loaded.
    **settings
        Settings as `catebench.CATE` takes them, such as ``steps=10`` for a short fit.

    Raises
    ------
    AssertionError
        For the first violation, with a message that names it.
    """
    for part in (learner, transfer):
        if isinstance(part, Parameterized):
            _check_constructor(part)
    input_type = "table" if isinstance(learner, str) else learner.get_tags().input_types[0]
    method = create_method(learner, transfer, input_type, **settings)
    data = _simulate_data(input_type, experiment_count=2, seed=0)
    original_data = deepcopy(data)
    estimator = method.build_estimator(seed=0)
    _require(estimator.fit(data) is estimator, "fit must return self")
    case = _Case(method, data, estimator, estimator.effect(data.x, data.experiment))
    _require(all(map(np.array_equal, data.to_arrays(), original_data.to_arrays())), "fit must not modify its data")

    checks: list[Callable[[_Case], None]] = [
        _check_effect,
        _check_determinism,
        _check_intervals,
        _check_independence,
        _check_adapt,
        _check_binary_outcome,
    ]
    for check in [*checks, _check_storage] if serializable else checks:
        check(case)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _is_close(actual: Any, expected: Any) -> bool:
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-5)  # networks predict in float32


def _simulate_data(input_type: str, experiment_count: int, seed: int) -> ExperimentData:
    rng = np.random.default_rng(seed)
    row_count = experiment_count * _ROWS_PER_EXPERIMENT
    x = rng.normal(size=(row_count, *((3,) if input_type == "table" else _IMAGE_SHAPE))).astype(np.float32)
    features = x.reshape(row_count, -1)
    w = rng.integers(2, size=row_count).astype(np.int8)
    y = features[:, 0] + w * (1 + features[:, 1]) + rng.normal(0, 0.5, row_count)
    return ExperimentData(x, w, y, np.repeat(np.arange(experiment_count, dtype=np.int32), _ROWS_PER_EXPERIMENT))


def _check_constructor(part: Parameterized) -> None:
    message = "the constructor must store each parameter unchanged, in the attribute of the same name"
    try:
        params = part.get_params()
    except AttributeError as error:
        raise AssertionError(message) from error
    rebuilt_params = type(part)(**params).get_params()
    _require(all(rebuilt_params[name] is value for name, value in params.items()), message)


def _check_effect(case: _Case) -> None:
    _require(np.shape(case.effect) == (len(case.data),), "effect must return an array of shape (row_count,)")
    _require(np.isfinite(case.effect).all(), "effect must return finite values")
    rows = np.arange(len(case.data))[::-3]
    subset_effect = case.fitted.effect(case.data.x[rows], case.data.experiment[rows])
    _require(_is_close(subset_effect, case.effect[rows]), "a row's effect must not depend on the other rows predicted")


def _check_determinism(case: _Case) -> None:
    refitted = clone(case.fitted).fit(case.data)
    _require(np.array_equal(case.predict(refitted), case.effect), "fits with equal seeds must give equal effects")


def _check_intervals(case: _Case) -> None:
    if case.fitted.get_tags().interval_method is None:
        return
    lower, upper = case.fitted.effect_interval(case.data.x, case.data.experiment, 0.05)
    inner_lower, inner_upper = case.fitted.effect_interval(case.data.x, case.data.experiment, 0.5)
    _require(np.shape(lower) == np.shape(upper) == case.effect.shape, "intervals must have the shape of the effects")
    is_nested = (lower <= inner_lower) & (inner_lower <= inner_upper) & (inner_upper <= upper)
    _require(is_nested.all(), "the interval at alpha=0.05 must contain the interval at alpha=0.5")
    _require(((lower <= case.effect) & (case.effect <= upper)).mean() > 0.9, "intervals must contain the effects")


def _check_independence(case: _Case) -> None:
    if not case.fitted.get_tags().independent:
        return
    last = case.data.select_experiment(1)
    _require(
        _is_close(case.fit(last).effect(last.x, last.experiment), case.effect[case.data.experiment_rows[1]]),
        "with the tag independent, an experiment's fit must not depend on the other experiments",
    )


def _check_adapt(case: _Case) -> None:
    if not case.fitted.get_tags().supports_adapt:
        return
    _require(np.isfinite(_predict_adapted(case, case.fitted)).all(), "an adapted estimator must return finite effects")
    _require(np.array_equal(case.predict(case.fitted), case.effect), "adapt must not modify the fitted estimator")


def _predict_adapted(case: _Case, estimator: Estimator) -> np.ndarray:
    target = _simulate_data(case.data.input_type, experiment_count=1, seed=1)
    return estimator.adapt(target).effect(target.x, target.experiment)


def _check_binary_outcome(case: _Case) -> None:
    fitted = case.fit(replace(case.data, y=(case.data.y > 0.5).astype(np.float64)))
    _require(np.isfinite(case.predict(fitted)).all(), "effects on a binary outcome must be finite")


def _check_storage(case: _Case) -> None:
    with TemporaryDirectory() as directory:
        path = Path(directory, "model")
        write_model(case.fitted, path)
        loaded = read_model(path, trusted=list(_iter_types(case.fitted)))
    message = "a loaded estimator must {} as before it was saved: fitted attributes must end in an underscore"
    try:
        _require(_is_close(case.predict(loaded), case.effect), message.format("predict"))
        if case.fitted.get_tags().supports_adapt:
            adapted_effects = [_predict_adapted(case, estimator) for estimator in (loaded, case.fitted)]
            _require(_is_close(*adapted_effects), message.format("adapt"))
    except AttributeError as error:
        raise AssertionError(f"{message.format('work')} ({error})") from error


def _iter_types(value: Any) -> Iterator[type]:
    """Yield the classes of `value` and of the objects nested in its parameters."""
    if isinstance(value, Parameterized):
        yield type(value)
        value = value.get_params()
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_types(item)
