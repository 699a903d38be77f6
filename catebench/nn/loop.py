"""The Lightning module that runs one training phase: its steps, logged losses, callbacks and checkpoints."""

import logging
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment

from catebench.core.cache import compute_digest
from catebench.core.errors import CatebenchError
from catebench.core.files import write_atomically
from catebench.core.progress import report_progress
from catebench.nn.hardware import to_list
from catebench.nn.problem import TrainingProblem
from catebench.nn.stopping import check_divergence, get_validation_steps
from catebench.nn.weights import Weights

_CHECKPOINT_VERSION = 1  # part of each file's name, so that a file with another layout is never opened
# Phases of concurrent fits take turns on a GPU: a Trainer frees cuBLAS's workspaces, to which a CUDA graph refers.
_cuda_lock = RLock()


class MemberLosses(NamedTuple):
    """Losses of shape (role_count, member_count), masked for the members that have none."""

    batch: np.ma.MaskedArray
    held_out: np.ma.MaskedArray


class TrainingLoop(LightningModule, ABC):
    """One training phase, such as the meta-training or the fine-tuning of a stage.

    A Lightning batch is a run of optimizer steps of all networks, and an epoch ends with each validation.
    ``trainer.global_step`` counts the optimizer steps, or the meta-steps of a meta-training.

    Parameters
    ----------
    problem : TrainingProblem
        The roles, their rows and the settings. Its name is that of the phase.
    step_count : int
        The maximum number of steps.
    initial_weights : Weights
        The weights before the first step.
    settings : object
        Its `repr` identifies all else that determines the result.

    Attributes
    ----------
    step : int
        The number of completed steps.
    """

    def __init__(self, problem: TrainingProblem, step_count: int, initial_weights: Weights, settings: object) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.problem = problem
        self.step_count = step_count
        self.initial_weights = initial_weights
        self.settings_key = settings
        self.step = 0
        self._config = problem.context.trainer
        self._validation_steps = get_validation_steps(step_count)
        self._curve: list[tuple[int, dict[str, float]]] = []

    @abstractmethod
    def run_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        """Take the steps from `step` to `stop_step`, and then update the best weights if `validate`."""

    @abstractmethod
    def has_converged(self) -> bool:
        """Return whether early stopping has ended the training of every member."""

    @abstractmethod
    def get_best_weights(self) -> Weights:
        """Return all layers of the networks that the phase would return if it had ended at the latest validation."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return all that later steps depend on, as tensors and plain values in lists and dicts."""

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, whose tensors may be on another device. `step` is already restored."""

    def fit(self) -> Weights:
        """Run the phase, from its checkpoint if there is one, and return the best weights."""
        config = self._config
        callbacks = [_reset_callback(callback) for callback in to_list(config.callbacks)]
        checkpoint_path = self._get_checkpoint_path()
        if checkpoint_path is not None:
            callbacks.append(_ResumeCheckpoint(checkpoint_path))
        with _cuda_lock if config.device.type == "cuda" else nullcontext(), suppress_lightning_output():
            trainer = Trainer(
                accelerator=config.device.type,
                devices=1,
                precision=config.precision,  # type: ignore[arg-type]
                callbacks=callbacks,
                logger=to_list(config.logger) or False,
                max_epochs=-1,
                max_time=config.max_time,
                enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
                enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
                enable_model_summary=False,
                plugins=[LightningEnvironment()],  # a fit is one process, also under Slurm
            )
            resume_path = checkpoint_path if checkpoint_path is not None and checkpoint_path.exists() else None
            if resume_path is not None:
                _check_checkpoint(resume_path)
            try:
                trainer.fit(self, train_dataloaders=_StopSteps(self), ckpt_path=resume_path)
            except SystemExit as error:  # Lightning converts SIGINT and SIGTERM to SystemExit
                raise KeyboardInterrupt from error
        if self.step not in self._validation_steps:  # a callback stopped the phase
            self.run_steps(self.step, validate=True)
        return self.get_best_weights()

    def list_stop_steps(self) -> list[int]:
        """List the last step of each remaining batch of the current epoch."""
        validation_step = next((step for step in self._validation_steps if step > self.step), None)
        if validation_step is None:
            return []
        interval = self._config.log_every_n_steps if self._config.is_observed else self.step_count
        return [*range((self.step // interval + 1) * interval, validation_step, interval), validation_step]

    def configure_optimizers(self) -> None:
        """Return no optimizer, because each `NetworkBatch` holds its own."""

    def training_step(self, stop_step: int) -> dict[str, torch.Tensor]:
        """Train up to `stop_step`, then log and return the losses."""
        validate = stop_step in self._validation_steps
        metrics = self._compute_metrics(self.run_steps(stop_step, validate))
        self.step = stop_step
        # `global_step` reads this counter, which Lightning increments only for the optimizers that it wraps.
        self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = stop_step
        check_divergence(metrics["loss"], self.problem.name, self.problem.context.network)
        if validate:
            self._curve.append((stop_step, metrics))
            report_progress(self.problem.name, stop_step, self.step_count, **metrics)
        if self._config.callbacks:
            self.log_dict(metrics, prog_bar=True, logger=False, batch_size=1)
        for logger in self.loggers:
            logger.log_metrics({f"{name}/{self.problem.name}": value for name, value in metrics.items()}, stop_step)
        if stop_step == self.step_count or self.has_converged():
            self.trainer.should_stop = True
        return {name: torch.tensor(value) for name, value in metrics.items()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the state of the networks to `checkpoint`."""
        checkpoint["phase"] = {
            "name": self.problem.name,
            "step": self.step,
            "is_finished": self.trainer.should_stop,
            "curve": self._curve,
            "state": self.get_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the state of the networks, and report the losses of the completed steps again."""
        phase = checkpoint["phase"]
        self.step = phase["step"]
        self.trainer.should_stop = phase["is_finished"]
        self._curve = phase["curve"]
        self.set_state(phase["state"])
        for step, metrics in self._curve:
            report_progress(self.problem.name, step, self.step_count, **metrics)

    def _compute_metrics(self, losses: MemberLosses) -> dict[str, float]:
        """Average each kind of loss over all members, and over those of each role."""
        metrics = {"loss": 0.0}  # if no member has rows
        for name, member_losses in (("loss", losses.batch), ("held_out_loss", losses.held_out)):
            sums = member_losses.filled(0).sum(1, dtype=np.float64)
            counts = member_losses.count(1)
            if counts.any():
                metrics[name] = float(sums.sum() / counts.sum())
            for role, loss_sum, count in zip(self.problem.stage.roles, sums, counts, strict=True):
                if count:
                    metrics[f"{name}_{role.name}"] = float(loss_sum / count)
        return metrics

    def _get_checkpoint_path(self) -> Path | None:
        """Name the file by all inputs of the phase, so that a fit with other data or settings does not open it."""
        if self._config.checkpoint_directory is None:
            return None
        digest = compute_digest(
            _CHECKPOINT_VERSION,
            type(self).__name__,
            self.settings_key,
            self.problem.compute_digest(),
            [callback.state_key for callback in to_list(self._config.callbacks)],
            self._config.max_time,
            *(layer.cpu().numpy() for layer in self.initial_weights),
        )
        return Path(self._config.checkpoint_directory).expanduser() / f"{digest}.ckpt"


class _StopSteps:
    """The training data of a `TrainingLoop`: each batch is the step at which it ends."""

    def __init__(self, loop: TrainingLoop) -> None:
        self._loop = loop

    def __iter__(self) -> Iterator[int]:
        yield from self._loop.list_stop_steps()


class _ResumeCheckpoint(Checkpoint):
    """Replaces the file at `path` after every epoch. Lightning calls a `Checkpoint` after all other callbacks."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with write_atomically(self._path) as temporary_path:
            trainer.save_checkpoint(temporary_path, weights_only=False)


def _check_checkpoint(path: Path) -> None:
    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise CatebenchError(
            f"the checkpoint {path} is damaged, or holds more than tensors and plain values: delete it"
        ) from error


def _reset_callback(callback: Callback) -> Callback:
    """Restore the state before the first phase: one phase's best loss, for example, must not stop the next phase."""
    initial_state = vars(callback).setdefault("_initial_state_dict", deepcopy(callback.state_dict()))
    if initial_state:
        callback.load_state_dict(deepcopy(initial_state))
    return callback


@contextmanager
def suppress_lightning_output() -> Iterator[None]:
    """Suppress Lightning's warnings, and its log records below ERROR, within the block."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    previous_levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, previous_levels, strict=True):
                logger.setLevel(level)
