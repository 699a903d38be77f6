"""The trunk that model files store for ``bayes_net``."""

import dataclasses

import numpy as np

from catebench.estimators.neural.trunk import compute_trunk_features, train_trunk


def test_trunk_keeps_stored_keys(simulate):
    data, _ = simulate(sizes=(20, 20))
    images = np.random.default_rng(0).normal(size=(len(data), 1, 14, 13)).astype(np.float32)
    trunk, heads = train_trunk(dataclasses.replace(data, x=images), 0, 2)
    assert trunk.keys() == {"scaling", "layers", "weights"}
    assert trunk["scaling"].keys() == {"centre", "gain", "y_centre", "y_spread"}
    assert trunk["layers"][0] == {
        "convolution": True,
        "sizes": {"height": 14, "width": 13, "channels": 1, "outputs": 16, "kernel": 5, "stride": 2},
    }
    assert trunk["layers"][-1] == {"convolution": False, "sizes": {"inputs": 32, "outputs": 64}}
    assert heads.shape == (4, 64)
    assert compute_trunk_features(trunk, images).shape == (len(data), 64)
