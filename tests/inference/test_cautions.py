import numpy as np
import pytest
from scipy.special import expit

from catebench import CATE, CatebenchError, load
from catebench.api.summaries import warn_about_summaries
from catebench.inference.aipw import compute_aipw_scores
from catebench.inference.cautions import Confounding, DesignWarning, PoorOverlap, PropensityMismatch, find_cautions

pytestmark = pytest.mark.filterwarnings("ignore::catebench.inference.cautions.DesignWarning")


def test_propensity_mismatch_is_stored(tmp_path):
    w = np.arange(1000) < 360
    y = 100 + np.random.default_rng(0).normal(size=1000)
    CATE("zero").fit(y, w, propensity=0.5).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.contrasts_[0].get_summary(0).cautions == [PropensityMismatch(0.36, 0.5)]
    assert model.ate() == pytest.approx(y[w].mean() - y[~w].mean())


def test_one_warning_per_kind_of_caution():
    w = np.arange(3000) % 100 < 36
    y = np.random.default_rng(0).normal(size=3000)
    contrast = CATE("zero").fit(y, w, experiment=np.repeat(["a", "b", "c"], 1000), propensity=0.5).contrasts_[0]
    with pytest.warns(DesignWarning, match="Experiment 'a': 36% of rows were treated.* 2 more") as caught:
        warn_about_summaries(zip(contrast.experiments, contrast.get_summaries(), strict=True))
    assert len(caught) == 1


def test_small_randomized_experiments_have_no_cautions(make_data):
    rng = np.random.default_rng(0)
    for _ in range(40):
        data = make_data(rng.normal(size=60), rng.integers(2, size=60), rng.normal(size=(60, 2)), propensity=None)
        assert find_cautions(data, compute_aipw_scores(data, 0)) == []


@pytest.mark.parametrize(("strength", "expected"), [(0.8, {Confounding}), (2.2, {Confounding, PoorOverlap})])
def test_cautions_under_confounding(make_data, strength, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 2))
    data = make_data(x[:, 0] + rng.normal(size=800), rng.random(800) < expit(strength * x[:, 0]), x, propensity=None)
    assert {type(caution) for caution in find_cautions(data, compute_aipw_scores(data, 0))} == expected


def test_unlike_controls_abstain_with_same_reason_for_every_seed():
    rng = np.random.default_rng(0)
    w = np.arange(1600) < 80
    x = rng.normal(size=(1600, 2))
    x[500:, 0] += rng.uniform(3, 8, 1100)
    y = x[:, 0] ** 2 + w + rng.normal(size=1600)
    reasons = set()
    for seed in range(3):
        model = CATE("zero", seed=seed).fit(y, w, x)
        with pytest.raises(CatebenchError, match=r"too little overlap.*column '0'") as caught:
            model.ate()
        reasons.add(str(caught.value))
        assert model.summary()[["ate", "ate_low", "p_value"]].isna().all(axis=None)
    assert len(reasons) == 1


def test_separation_in_small_randomized_site_is_fitted():
    rng = np.random.default_rng(0)
    site = np.repeat(["large", "small"], [400, 24])
    w = np.arange(424) % 2
    x = rng.normal(size=(424, 2))
    x[400:, 0] = 3 * w[400:] + rng.uniform(size=24)
    model = CATE("zero").fit(w + rng.normal(size=424), w, x, experiment=site, propensity="randomized")
    assert np.isfinite(model.ate_interval(experiment="small")).all()
