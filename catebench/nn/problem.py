"""The input of a transfer method: one stage of a learner on some experiments."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from catebench.core import streams
from catebench.core.cache import compute_digest
from catebench.nn.architecture import Architecture
from catebench.nn.batches import BatchIndexSampler, oversample_minority_arm
from catebench.nn.config import Network
from catebench.nn.curves import get_or_compute_with_curves
from catebench.nn.hardware import TrainerConfig
from catebench.nn.modules.architecture import ModuleArchitecture
from catebench.nn.objective import Objective, describe_value
from catebench.nn.roles import Role, Stage, make_outcome_role
from catebench.nn.tensors import TensorData
from catebench.nn.weights import ALL, Weights


@dataclass(frozen=True)
class TrainingContext:
    """The data, settings and resources that all stages of one fit share.

    Parameters
    ----------
    data : TensorData
        The rows of all experiments.
    validation_mask : bool ndarray of shape (row_count,)
        The rows that are held out for early stopping.
    network : Network
        The training settings.
    architecture : Architecture or ModuleArchitecture
        The layers of every network.
    trainer : TrainerConfig
        The hardware settings.
    executor : Executor
        The thread pool of ``trainer.open_executor()``.
    logit_role_names : frozenset of str
        The roles of all stages that have the logit link.
    """

    data: TensorData
    validation_mask: np.ndarray
    network: Network
    architecture: Architecture | ModuleArchitecture
    trainer: TrainerConfig
    executor: Executor
    logit_role_names: frozenset[str] = frozenset()

    def make_problem(self, name: str, stage: Stage, row_mask: np.ndarray) -> "TrainingProblem":
        """Create the problem of training `stage` in every experiment, on the rows that `row_mask` selects."""
        train_rows = [self._get_role_rows(role, row_mask & ~self.validation_mask) for role in stage.roles]
        validation_rows = [self._get_role_rows(role, row_mask & self.validation_mask) for role in stage.roles]
        if stage.oversample_minority_arm:
            sample_count = self.network.steps * self.network.batch_size
            train_rows = [
                [oversample_minority_arm(rows, self.data.w[rows], sample_count) for rows in role_rows]
                for role_rows in train_rows
            ]
        return TrainingProblem(
            name=name,
            context=self,
            objective=Objective(stage, self.data.columns),
            row_mask=row_mask,
            train_sampler=BatchIndexSampler.from_member_rows(train_rows, self.data.device),
            validation_sampler=BatchIndexSampler.from_member_rows(validation_rows, self.data.device),
            experiment_indices=np.arange(self.data.source.experiment_count),
        )

    def _get_role_rows(self, role: Role, row_mask: np.ndarray) -> list[np.ndarray]:
        if role.arm is not None:
            row_mask = row_mask & (self.data.w == role.arm)
        return self.data.get_row_indices(row_mask)


@dataclass(frozen=True)
class TrainingProblem:
    """One network to train per role of a stage and per experiment.

    Parameters
    ----------
    name : str
        Labels progress bars and loss curves.
    context : TrainingContext
        The data and the settings.
    objective : Objective
        The stage and its targets.
    row_mask : bool ndarray of shape (row_count,)
        The training and validation rows. False for the fold that a cross-fitted stage will predict.
    train_sampler, validation_sampler : BatchIndexSampler
        Each member's rows.
    experiment_indices : int ndarray of shape (experiment_count,)
        The index in ``context.data`` of each of this problem's experiments.
    """

    name: str
    context: TrainingContext
    objective: Objective
    row_mask: np.ndarray
    train_sampler: BatchIndexSampler
    validation_sampler: BatchIndexSampler
    experiment_indices: np.ndarray

    @property
    def stage(self) -> Stage:
        """The roles to train."""
        return self.objective.stage

    @property
    def role_count(self) -> int:
        """The number of roles."""
        return len(self.stage.roles)

    @property
    def experiment_count(self) -> int:
        """The number of experiments."""
        return len(self.experiment_indices)

    @property
    def shape(self) -> tuple[int, int]:
        """The pair (role_count, experiment_count)."""
        return self.role_count, self.experiment_count

    @property
    def layer_count(self) -> int:
        """The number of layers per network, including the head."""
        return len(self.layer_names)

    @property
    def layer_names(self) -> list[str]:
        """The name of each entry of `Weights`."""
        return self.context.architecture.layer_names

    def replace_network_settings(self, **settings: Any) -> Self:
        """Return a copy that trains with other `settings` of `Network`, such as `optimizer` or `learning_rate`."""
        return replace(self, context=replace(self.context, network=replace(self.context.network, **settings)))

    def replace_trainer_settings(self, **settings: Any) -> Self:
        """Return a copy that trains with other `settings` of `TrainerConfig`, such as `gradient_clip_val`."""
        return replace(self, context=replace(self.context, trainer=replace(self.context.trainer, **settings)))

    def add_name_prefix(self, prefix: str) -> Self:
        """Return a copy whose name starts with `prefix`."""
        return replace(self, name=f"{prefix} {self.name}")

    def select_experiments(self, experiments: Sequence[int]) -> Self:
        """Return the problem of some `experiments`, which index this problem's experiment axis."""
        return replace(
            self,
            train_sampler=self.train_sampler.select_members(ALL, experiments),
            validation_sampler=self.validation_sampler.select_members(ALL, experiments),
            experiment_indices=self.experiment_indices[experiments],
        )

    def make_outcome_problem(self) -> "TrainingProblem":
        """Create the problem of regressing the outcome on the same rows, whatever this problem's roles.

        It has a single role, and its experiment axis has one task per experiment and arm.
        """
        arm_stage = Stage((make_outcome_role("mu0", arm=0), make_outcome_role("mu1", arm=1)))
        arm_problem = self.context.make_problem("outcomes", arm_stage, self.row_mask)
        outcome_stage = self.context.network.apply_loss(Stage((make_outcome_role("mu"),)))
        return replace(
            arm_problem,
            objective=Objective(outcome_stage, self.context.data.columns),
            train_sampler=arm_problem.train_sampler.flatten_members(),
            validation_sampler=arm_problem.validation_sampler.flatten_members(),
            experiment_indices=arm_problem.experiment_indices.repeat(2),
        )

    def initialize_weights(self, shared: bool = False) -> Weights:
        """Draw seeded random weights with a zero head: per role and experiment, or per role if `shared`."""
        data = self.context.data
        experiment_indices = self.experiment_indices[:1] if shared else self.experiment_indices
        member_weights = []
        for role in self.stage.roles:
            stream = streams.INITIAL_WEIGHTS.format(role=role.name)
            for experiment_index in experiment_indices:
                rng = data.source.make_rng(experiment_index, data.seed, stream)
                member_weights.append(self.context.architecture.initialize_weights(rng))
        layers = [data.to_tensor(np.stack(layer)) for layer in zip(*member_weights, strict=True)]
        return [layer.unflatten(0, (self.role_count, -1)) for layer in layers]

    def compute_digest(self) -> str:
        """Hash all that determines the result of training on this problem."""
        context = self.context
        return compute_digest(
            [role.name for role in self.stage.roles],
            describe_value(context.network.get_params()),
            context.architecture,
            context.trainer.get_result_settings(),
            context.data.digest,
            self.objective.compute_digest(),
            self.train_sampler.row_indices.cpu().numpy(),
            self.train_sampler.offsets,
            self.train_sampler.row_counts,
            context.validation_mask,
        )

    def get_or_compute_weights(self, method_key: object, compute: Callable[[], Weights]) -> Weights:
        """Return the result of `compute`, from the cache if another run applied the same method to this problem.

        Parameters
        ----------
        method_key : object
            Its `repr` identifies the method and all of its settings.
        compute : callable
            Trains and returns the weights.
        """
        if self.context.trainer.is_observed:  # callbacks must see the training, and may change its result
            return compute()
        layers = get_or_compute_with_curves(
            lambda: compute_digest(method_key, self.compute_digest()),
            lambda: [layer.cpu().numpy() for layer in compute()],
        )
        return [self.context.data.to_tensor(np.array(layer)) for layer in layers]
