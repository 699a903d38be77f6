"""The Lightning Trainer of a fit: callbacks, loggers, checkpoints and loss curves."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from catebench import CATE, CatebenchError
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.core.cache import use_cache
from catebench.core.progress import subscribe
from catebench.nn.loop import TrainingLoop

SETTINGS = {"hidden": [8], "steps": 40, "batch_size": 32, "accelerator": "cpu"}
REPTILE_SETTINGS = {"meta_steps": 12, "inner_steps": 4}


class Recorder(Callback):
    def __init__(self):
        self.metrics = defaultdict(dict)  # by phase and step

    def on_train_batch_end(self, trainer, module, *_):
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.metrics[module.problem.name][trainer.global_step] = metrics


class DictCache(dict):
    def get_or_compute(self, key, compute):
        if key not in self:
            self[key] = compute()
        return self[key]


@pytest.fixture
def fit(simulate):
    """Return a function that gives a fit's effects and progress updates. `listener` also receives the updates."""

    def fit_and_predict(learner="t", transfer="none", listener=lambda update: None, data_seed=0, **settings):
        data, _ = simulate(seed=data_seed)
        defaults = SETTINGS | (REPTILE_SETTINGS if transfer in ("mlrw", "sf_reptile") else {})
        model = CATE(learner, transfer, **defaults | settings)
        updates = []
        with subscribe(updates.append), subscribe(listener):
            model.fit(data.y, data.w, X=data.x, experiment=data.experiment)
        return model.effect(data.x, experiment=data.experiment), [update for update in updates if update.metrics]

    return fit_and_predict


def test_callback_sees_optimizer_steps_and_role_losses(fit):
    recorder = Recorder()
    _, updates = fit(callbacks=[recorder], log_every_n_steps=10)
    metrics = recorder.metrics["mu0 mu1"]
    assert {10, 20, 30, 40} <= set(metrics)
    assert list(metrics) == sorted(metrics)
    assert metrics[40] == pytest.approx(updates[-1].metrics)
    assert set(metrics[40]) == {f"{kind}{role}" for kind in ("loss", "held_out_loss") for role in ("", "_mu0", "_mu1")}
    assert metrics[40]["held_out_loss_mu1"] < metrics[2]["held_out_loss_mu1"] / 1.5


@pytest.mark.parametrize("batch_size", [4, 128])  # without and with early stopping
def test_passive_callback_keeps_result(fit, batch_size):
    recorder = Recorder()
    actual, _ = fit("y", "mlrw", callbacks=recorder, log_every_n_steps=3, batch_size=batch_size)
    np.testing.assert_array_equal(actual, fit("y", "mlrw", batch_size=batch_size)[0])
    assert "held_out_loss" in recorder.metrics["meta outcomes"][12]


def test_lightning_early_stopping_restarts_in_each_phase(fit):
    # No change reaches `min_delta`, so only a phase's first check is an improvement.
    _, updates = fit("x", callbacks=[EarlyStopping("held_out_loss", min_delta=100, patience=2)])
    assert [(update.phase, update.done) for update in updates] == [
        (phase, step) for phase in ("mu0 mu1", "tau0 tau1") for step in (2, 4, 7)
    ]


def test_callback_stop_between_validations_keeps_latest_weights(fit):
    class StopAtStep(Callback):
        def __init__(self, last_step):
            self.last_step = last_step

        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == self.last_step

    effects = [fit(callbacks=StopAtStep(step), log_every_n_steps=1, early_stopping=False)[0] for step in (4, 5)]
    assert np.abs(effects[0] - effects[1]).max() > 1e-3


def test_lightning_model_checkpoint_saves_every_n_steps(fit, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=20, save_top_k=-1)
    fit(callbacks=[checkpoint], log_every_n_steps=10)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step=20.ckpt", "step=40.ckpt"]


def test_logger_receives_losses_by_phase(fit, tmp_path):
    _, updates = fit("x", logger=CSVLogger(tmp_path, "", ""))
    table = pd.read_csv(tmp_path / "metrics.csv").dropna(subset="loss_tau1/tau0 tau1")
    expected = {update.done: update.metrics["loss_tau1"] for update in updates if update.phase == "tau0 tau1"}
    assert dict(zip(table["step"], table["loss_tau1/tau0 tau1"], strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("learner", "transfer", "phase", "step", "settings"),
    [
        ("x", "multi_head", "shared tau0 tau1", 12, {}),
        ("y", "mlrw", "meta outcomes", 7, {"batch_size": 128}),
        ("t", "none", "mu0 mu1", 100, {"steps": 300, "learning_rate": 0.1}),
    ],
)
def test_killed_fit_resumes_to_same_result(fit, tmp_path, monkeypatch, learner, transfer, phase, step, settings):
    expected_effects, expected_updates = fit(learner, transfer, **settings)
    settings = settings | {"checkpoint_directory": tmp_path}
    completed = []

    def kill(update):
        if update.phase == phase and update.done >= step:
            raise MemoryError
        completed.append(update)

    with pytest.raises(MemoryError):
        fit(learner, transfer, kill, **settings)

    trained_steps = []
    training_step = TrainingLoop.training_step
    monkeypatch.setattr(
        TrainingLoop, "training_step", lambda loop, batch: trained_steps.append(batch) or training_step(loop, batch)
    )
    for _ in range(2):  # the second fit finds every phase complete
        effects, updates = fit(learner, transfer, **settings)
        np.testing.assert_array_equal(effects, expected_effects)
        assert updates == expected_updates
        assert trained_steps == [update.done for update in expected_updates[len(completed) :]]


@pytest.mark.parametrize("change", [{"data_seed": 1}, {"learning_rate": 0.02}, {"seed": 1}])
def test_checkpoint_of_other_fit_is_not_used(fit, tmp_path, change):
    fit(checkpoint_directory=tmp_path, steps=4)
    np.testing.assert_array_equal(fit(checkpoint_directory=tmp_path, steps=4, **change)[0], fit(steps=4, **change)[0])


def test_damaged_checkpoint_raises(fit, tmp_path):
    fit(checkpoint_directory=tmp_path, steps=4)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(CatebenchError, match=f"{path.name} is damaged"):
        fit(checkpoint_directory=tmp_path, steps=4)


def test_cached_pretraining_reports_its_curves(fit):
    cache = DictCache()
    with use_cache(cache):
        _, expected = fit("t", "sf_reptile")
        (record,) = cache.values()
        record["value"] = [layer * 0 for layer in record["value"]]
        effects, actual = fit("t", "sf_reptile")
    assert np.ptp(effects[:100]) == 0  # the cached weights were used
    curve = [update for update in expected if update.phase == "meta mu0 mu1"]
    assert {"loss_mu0", "loss_mu1"} <= set(curve[-1].metrics)
    assert actual[: len(curve)] == curve


def test_callback_sees_pretraining_despite_cache(fit):
    recorder = Recorder()
    with use_cache(DictCache()):
        fit("t", "mlrw")
        fit("t", "mlrw", callbacks=[recorder])
    assert "meta outcomes" in recorder.metrics


def test_bf16_precision_rounds_but_keeps_effects(fit):
    expected, _ = fit(early_stopping=False)
    actual, _ = fit(early_stopping=False, precision="bf16-mixed")
    assert 1e-4 < np.abs(actual - expected).max() < 0.1 * np.ptp(expected)


def test_gradient_clipping_bounds_sgd_steps(fit):
    # From a zero head, the effect grows in proportion to the length of the steps.
    effects = [fit(optimizer="sgd", early_stopping=False, gradient_clip_val=limit)[0] for limit in (1e-3, 2e-3)]
    np.testing.assert_allclose(effects[1], 2 * effects[0], rtol=0.02, atol=1e-5)


def test_yaml_instantiates_callbacks():
    callbacks = [{"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "held_out_loss"}]
    trainer = instantiate(load_config_option("trainer", "default") | {"callbacks": callbacks}, "trainer")
    trainer.validate_params()
    assert [callback.monitor for callback in trainer.callbacks] == ["held_out_loss"]


@pytest.mark.parametrize(
    "settings",
    [
        {"callbacks": [Recorder]},
        {"logger": "csv"},
        {"precision": "64-true"},
        {"gradient_clip_val": -1},
        {"max_time": "1h"},
        {"checkpoint_directory": 3},
    ],
)
def test_invalid_setting_raises(fit, settings):
    with pytest.raises(CatebenchError, match=rf"trainer\.{next(iter(settings))}=.* is not valid"):
        fit(**settings)


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_fit_accepts_and_restores_cudnn_precision(fit, precision):
    convolutions = torch.backends.cudnn.conv
    original_precision = convolutions.fp32_precision
    convolutions.fp32_precision = precision
    try:
        fit(steps=2)
        assert convolutions.fp32_precision == precision
    finally:
        convolutions.fp32_precision = original_precision
