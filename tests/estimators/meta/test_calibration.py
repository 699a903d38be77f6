"""The intervals that `CATE` returns, against known effects."""

import numpy as np
import pandas as pd
import pytest

from catebench import CATE, load
from catebench.estimators.meta.support import ExtrapolationWarning

pytestmark = pytest.mark.filterwarnings("error::catebench.estimators.meta.support.ExtrapolationWarning")


def simulate_table(compute_effect, row_count=1000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    w = rng.integers(2, size=row_count)
    return rng.normal(x[:, 2] + w * compute_effect(x)), w, x


def compute_curved_effect(x):
    return 2 * np.cos(2 * x[:, 0])


def compute_coverage(bounds, effect):
    return np.mean((bounds[0] <= effect) & (effect <= bounds[1]))


@pytest.mark.parametrize("learner", ["zero", "t_lm"])
def test_misspecified_learner_covers_curved_effect(learner):
    y, w, x = simulate_table(compute_curved_effect)
    bounds = CATE(learner).fit(y, w, x).effect_interval(x)
    assert compute_coverage(bounds, compute_curved_effect(x)) > 0.9
    assert np.mean(bounds[1] - bounds[0]) < 3  # the effect's range is 4


def test_rare_subgroup_is_covered_without_widening_other_rows():
    y, w, x = simulate_table(lambda x: 4 * (x[:, 0] > 1.3))
    _, upper = CATE("zero").fit(y, w, x).effect_interval(x)
    assert np.mean(upper[x[:, 0] > 1.4] > 4) > 0.9
    assert np.mean(upper[x[:, 0] < 1]) < 1


def test_adapted_experiment_is_calibrated_after_loading(tmp_path):
    CATE("t_lm").fit(*simulate_table(lambda x: 1, 100, seed=1), experiment="old").save(tmp_path / "model")
    y, w, x = simulate_table(compute_curved_effect)
    model = load(tmp_path / "model").adapt(y, w, x, experiment="new")
    assert compute_coverage(model.effect_interval(x, experiment="new"), compute_curved_effect(x)) > 0.9


def test_effect_does_not_fit_bias_model():
    y, w, x = simulate_table(compute_curved_effect, 100)
    model = CATE("t_lm").fit(y, w, x)
    model.effect(x)
    assert model.contrasts_[0].calibration._bias_model is None


@pytest.mark.parametrize(("learner", "transfer"), [("t_lm", "none"), ("terms", "hierarchical"), ("bcf", "none")])
def test_mean_interval_has_width_of_average_effect(learner, transfer):
    y, w, x = simulate_table(lambda x: x[:, 0], 800)
    site = np.arange(800) % 4
    settings = {"burn_in": 50, "draws": 100, "chains": 1} if learner == "bcf" else {}
    model = CATE(learner, transfer, **settings).fit(y, w, x, experiment=site)
    lower, upper = model.ate_interval(x, experiment=site)
    assert lower < x[:, 0].mean() < upper
    assert 0.8 < (upper - lower) / (2 * 1.96 * 2 / np.sqrt(800)) < 1.8


def test_binary_outcome_bounds_effects_of_distant_rows():
    y, w, x = simulate_table(compute_curved_effect, 200)
    with pytest.warns(ExtrapolationWarning):
        table = CATE("t_lm").fit(y > 0, w, x).effect_table(50 * x)
    assert (table.effect_low.min(), table.effect_high.max()) == (-1, 1)


def test_distant_and_blank_rows_are_flagged_and_widened():
    y, w, x = simulate_table(lambda x: 1, 400)
    model = CATE("constant").fit(y, w, x)
    rows = pd.DataFrame([np.sort(x, axis=0)[200], [0, np.nan, 3], [0, 100, 0], [np.nan] * 3])
    with pytest.warns(ExtrapolationWarning, match="2 of 4 rows"):
        table = model.effect_table(rows)
    widths = table.effect_high - table.effect_low
    assert table.extrapolated.tolist() == [0, 0, 1, 1]
    assert widths[2] > widths[3] > 3 * widths[0]
    with pytest.warns(ExtrapolationWarning, match="1 of 1 rows"):
        model.effect(rows[2:3])
