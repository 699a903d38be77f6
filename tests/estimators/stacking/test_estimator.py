import pickle
from dataclasses import replace

import numpy as np
import pytest

import catebench
from catebench.api.methods import resolve_method
from catebench.persistence.nodes import encode_node

TWO_MEMBERS = [{"learner": "terms", "transfer": "hierarchical"}, {"learner": "index"}]


def build_stack(**settings):
    return resolve_method("auto", "auto", **settings).build_estimator(0)


@pytest.fixture(scope="module")
def pretrained_stack(simulate):
    return build_stack().pretrain(simulate(sizes=(250,) * 4)[0])


@pytest.fixture(scope="module", params=[(20, 1), (300, -1)], ids=["small_related", "large_reversed"])
def target_fit(request, pretrained_stack, simulate):
    row_count, sign = request.param
    target, true_effect = simulate(sizes=(row_count,), seed=1, sign=sign)
    return pretrained_stack.adapt(target), target, true_effect


def test_adapt_recovers_effect(target_fit):
    adapted, target, true_effect = target_fit
    assert np.mean((adapted.effect(target.x, target.experiment) - true_effect) ** 2) < 0.02


def test_adapted_intervals_cover_effect(target_fit):
    adapted, target, true_effect = target_fit
    lower, upper = adapted.effect_interval(target.x, target.experiment, 0.05)
    assert ((lower < true_effect) & (true_effect < upper)).mean() > 0.9


def test_adapted_weights_sum_to_one(target_fit):
    assert sum(target_fit[0].weights().values()) == pytest.approx(1)


def test_null_effect_is_shrunk_without_collapsing_intervals(simulate):
    data, _ = simulate(sizes=(200,) * 8, sign=0, noise=1.0)
    stack = build_stack(members=TWO_MEMBERS).fit(data)
    lower, upper = stack.effect_interval(data.x, data.experiment, 0.05)
    assert np.mean(stack.effect(data.x, data.experiment) ** 2) < 0.003  # one experiment's mean has variance 0.02
    assert (lower < -0.02).all()
    assert (upper > 0.02).all()


def test_loaded_model_matches_original(simulate, tmp_path):
    sources, _ = simulate(sizes=(120, 110))
    target, _ = simulate(sizes=(40,), seed=1)
    original = catebench.CATE().fit(sources.y, sources.w, X=sources.x, experiment=sources.experiment)
    original.save(tmp_path / "model")
    loaded = catebench.load(tmp_path / "model")
    expected_interval = original.effect_interval(target.x, experiment=1)
    assert np.array_equal(loaded.effect_interval(target.x, experiment=1), expected_interval)
    for model in (original, loaded):
        model.adapt(target.y, target.w, X=target.x, experiment="new")
    assert np.allclose(loaded.effect(target.x, experiment="new"), original.effect(target.x, experiment="new"))


def test_effects_are_independent_of_thread_count(simulate, monkeypatch):
    data, _ = simulate(sizes=(60, 50))
    effects = []
    for thread_count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        effects.append(build_stack(members=TWO_MEMBERS).fit(data).effect(data.x, data.experiment))
    assert np.array_equal(*effects)


def fit_with_valid_intervals(data):
    """Fit the default stack, assert that its intervals are finite and contain its effects, and return both."""
    stack = build_stack().fit(data)
    effect = stack.effect(data.x, data.experiment)
    lower, upper = stack.effect_interval(data.x, data.experiment, 0.05)
    assert np.isfinite([lower, upper]).all()
    assert ((lower <= effect) & (effect <= upper)).all()
    return effect, upper - lower


UNINFORMATIVE_CASES = {
    "two_rows": lambda data: data[np.array([data.w.argmin(), data.w.argmax()])],
    "one_treated_row": lambda data: replace(data, w=(np.arange(len(data)) == 5).astype(np.int8)),
    "two_clusters": lambda data: replace(data, cluster=data.w.astype(int)),
    "more_columns_than_rows": lambda data: replace(data, x=np.eye(len(data), 300, dtype=np.float32)),
}
NOISELESS_CASES = {
    "constant_columns": (lambda data: replace(data, x=np.zeros_like(data.x), y=2.0 * data.w), 2),
    "constant_outcome": (lambda data: replace(data, y=np.full(len(data), 3.3)), 0),
    "linear_outcome": (lambda data: replace(data, y=data.x[:, 0] + 2.0 * data.w), 2),
}


@pytest.mark.parametrize("case", UNINFORMATIVE_CASES)
@pytest.mark.filterwarnings("error")
def test_uninformative_data_gives_wide_intervals(case, simulate):
    _, widths = fit_with_valid_intervals(UNINFORMATIVE_CASES[case](simulate(sizes=(40,))[0]))
    assert widths.min() > 0.3


@pytest.mark.parametrize("case", NOISELESS_CASES)
@pytest.mark.filterwarnings("error")
def test_noiseless_data_gives_exact_effect(case, simulate):
    transform, expected_effect = NOISELESS_CASES[case]
    effect, _ = fit_with_valid_intervals(transform(simulate(sizes=(40,))[0]))
    assert np.allclose(effect, expected_effect, atol=0.02)


@pytest.fixture(scope="module")
def small_fit(simulate):
    data, _ = simulate(sizes=(60, 50))
    return build_stack().fit(data), data


def test_stored_state_contains_no_rows(small_fit):
    stack, data = small_fit
    stored_bytes = pickle.dumps(encode_node(stack))
    assert not any(outcome.tobytes() in stored_bytes for outcome in data.y)
    assert not any(covariates.tobytes() in stored_bytes for covariates in data.x)


def test_stored_loss_keys_are_stable(small_fit):
    assert encode_node(small_fit[0])["state"]["losses"].keys() == {"forms", "tried", "rows", "sizes"}
