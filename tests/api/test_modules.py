"""Users' modules through `CATE`: every transfer method, and model files."""

import json
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from catebench import CATE, CatebenchError, load
from catebench.core import registry

TRANSFERS = ["none", "pooled", *registry.list_names("transfer")]

rng = np.random.default_rng(0)
X = rng.normal(size=(160, 3))
W = rng.integers(2, size=160)
Y = X[:, 0] + 2 * W + rng.normal(0, 0.1, 160)
SITE = np.repeat(["a", "b"], 80)


@pytest.fixture
def my_networks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "plugin")
    return import_module("my_networks")


def make_batch_norm_network(input_shape, output_count):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, output_count))


def fit_sites(learner, transfer="none", x=X, **settings):
    defaults = {"bootstrap": 0, "steps": 4, "batch_size": 16, "early_stopping": False}
    if transfer in ("maml", "mlrw", "sf_reptile"):
        defaults |= {"meta_steps": 2, "inner_steps": 2}
    return CATE(learner, transfer, **defaults | settings).fit(Y, W, x, experiment=SITE)


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_module_trains_under_transfer(my_networks, transfer):
    """The transfer methods cover every pair of a module and a learner. scripts/check_modules.py runs all triples."""
    module_index, learner_index = divmod(TRANSFERS.index(transfer) % 9, 3)
    factory = [my_networks.make_network, my_networks.ColumnTransformer, make_batch_norm_network][module_index]
    model = fit_sites(["t", "y", "dr"][learner_index], transfer, network=factory)
    assert model.effect(X, experiment=SITE).mean() > 0


def test_resnet_trains_on_images(my_networks):
    images = rng.normal(size=(160, 1, 4, 4))
    model = fit_sites("s", "pooled", images, network=my_networks.make_resnet, steps=2, batch_size=4)
    assert model.effect(images[:4], experiment="a").all()


@pytest.mark.parametrize("learner", ["t", "dragonnet"])
def test_module_loads_only_when_trusted(my_networks, tmp_path, learner):
    settings = {"factory_arguments": {"width": 5}, "loss": "my_networks.compute_huber_loss"}
    model = fit_sites(learner, "multi_head", network=my_networks.make_network, **settings)
    model.save(tmp_path / "model")
    with pytest.raises(CatebenchError, match=r"my_networks\.make_network.*trusted"):
        load(tmp_path / "model", trusted=my_networks.compute_huber_loss)
    with pytest.raises(CatebenchError, match=r"my_networks\.compute_huber_loss.*trusted"):
        load(tmp_path / "model", trusted="my_networks.make_network")
    loaded = load(tmp_path / "model", trusted=[my_networks.compute_huber_loss, "my_networks.make_network"])
    np.testing.assert_array_equal(loaded.effect(X, experiment=SITE), model.effect(X, experiment=SITE))
    actual, expected = (fitted.adapt(Y[:60], W[:60], X[:60], experiment="c") for fitted in (loaded, model))
    np.testing.assert_array_equal(actual.effect(X, experiment="c"), expected.effect(X, experiment="c"))


def test_cross_entropy_model_loads_without_trust(tmp_path):
    model = CATE("x", loss="cross_entropy", steps=10, hidden=[4], bootstrap=0).fit(Y > 1, W, X)
    model.save(tmp_path / "model")
    assert model.effect(X).mean() > 0
    np.testing.assert_array_equal(load(tmp_path / "model").effect(X), model.effect(X))


def test_loading_does_not_import_untrusted_setting(tmp_path, monkeypatch):
    (tmp_path / "untrusted_scheduler.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    fit_sites("t", hidden=[4]).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as original, zipfile.ZipFile(tmp_path / "edited", "w") as edited:
        for name in original.namelist():
            edited.writestr(
                name, original.read(name).replace(b'"cosine"', json.dumps("untrusted_scheduler.f").encode())
            )
    with pytest.raises(CatebenchError, match="If you trust that code"):
        load(tmp_path / "edited")


def test_changed_factory_is_rejected(my_networks, tmp_path, monkeypatch):
    fit_sites("t", network=my_networks.make_network).save(tmp_path / "model")
    monkeypatch.setattr(my_networks, "make_network", make_batch_norm_network)
    with pytest.raises(CatebenchError, match="differ from those in the saved model"):
        load(tmp_path / "model", trusted="my_networks.make_network").effect(X, experiment=SITE)


def test_factory_without_import_path_cannot_be_saved(tmp_path):
    model = fit_sites("t", network=lambda input_shape, output_count: nn.Linear(input_shape[0], output_count))
    with pytest.raises(CatebenchError, match="its factory has no import path"):
        model.save(tmp_path / "model")


def test_module_object_as_network_raises():
    with pytest.raises(CatebenchError, match="expected a function of"):
        fit_sites("t", network=nn.Linear(3, 1))
