import dataclasses

import numpy as np
import pytest

from catebench.api.methods import resolve_method


@pytest.mark.parametrize(("transfer", "expected"), [("mlrw", 1), ("mlrw_paper", 0)])
def test_only_default_form_transfers_effect_head(simulate, transfer, expected):
    """The target's two rows cannot pass early stopping, so its effects are those of the initial head."""
    settings = {"steps": 150, "hidden": [24, 24], "meta_steps": 40, "accelerator": "cpu"}
    sources, _ = simulate(sizes=(600, 600))
    target = dataclasses.replace(simulate(sizes=(2,), seed=1)[0], w=np.array([0, 1], np.int8))
    adapted = resolve_method("x", transfer, **settings).build_estimator(0).pretrain(sources).adapt(target)
    assert adapted.effect(sources.x, 0 * sources.experiment).mean() == pytest.approx(expected, abs=0.2)
