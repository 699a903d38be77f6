from dataclasses import replace

import numpy as np
import pytest

from catebench.api.methods import resolve_method
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.estimators.external import base
from catebench.persistence.nodes import encode_node

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("learner", ["econml", "econml_x", "stochtree"])
def test_indicators_distinguish_experiments(learner, simulate):
    pytest.importorskip(learner.removesuffix("_x"))
    data, true_effect = simulate(sizes=(400, 400))
    data = replace(data, y=data.y + 3 * data.w * data.experiment)
    true_effect = true_effect + 3 * data.experiment
    model = resolve_method(learner, "indicators").build_estimator(0).fit(data)
    assert np.mean((model.effect(data.x, data.experiment) - true_effect) ** 2) < 0.25
    with pytest.raises(CatebenchError, match="cannot be saved"):
        encode_node(model)


def test_econml_config_matches_direct_fit(simulate):
    dml = pytest.importorskip("econml.dml")
    data = simulate(sizes=(200,))[0]
    settings = {"discrete_treatment": True, "model_y": "linear", "model_t": "linear"}
    method = resolve_method("econml", estimator={"_target_": "econml.dml.LinearDML"} | settings)
    actual = method.build_estimator(7).fit(data).effect_interval(data.x, data.experiment, 0.1)
    reference = dml.LinearDML(**settings, random_state=7).fit(data.y, data.w, X=data.x.astype(float))
    assert np.allclose(actual, reference.effect_interval(data.x.astype(float), alpha=0.1))
    with pytest.raises(CatebenchError, match="cannot be built"):
        resolve_method("econml", estimator={"_target_": "econml.dml.Nothing"}).build_estimator(0).fit(data)


def test_missing_package_raises_incompatible_config(simulate, monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda name: None)
    with pytest.raises(IncompatibleConfigError, match="pip install econml"):
        resolve_method("econml").build_estimator(0).fit(simulate()[0])


def test_other_target_ignores_default_forest_settings(simulate):
    pytest.importorskip("econml.dml")
    data = simulate(sizes=(100,))[0]
    config = resolve_method("econml").learner.estimator | {"_target_": "econml.dml.LinearDML"}
    fitted = resolve_method("econml", estimator=config).build_estimator(0).fit(data)
    assert type(fitted.get_experiment_estimator(0).model_).__name__ == "LinearDML"
    with pytest.raises(CatebenchError, match="n_estimators"):
        resolve_method("econml", estimator=config | {"n_estimators": 8}).build_estimator(0).fit(data)


def test_econml_interval_width_depends_on_cluster_count(simulate):
    pytest.importorskip("econml.dml")
    original = simulate(sizes=(200,))[0]
    cluster = np.arange(1800) // 9
    config = {"_target_": "econml.dml.LinearDML", "discrete_treatment": True, "model_y": "linear", "model_t": "linear"}
    widths = []
    for data in (original, replace(original[cluster], cluster=cluster)):
        fitted = resolve_method("econml", estimator=config).build_estimator(0).fit(data)
        widths.append(np.ptp(fitted.effect_interval(original.x, original.experiment, 0.05), axis=0).mean())
    assert widths[1] == pytest.approx(widths[0], rel=0.25)
