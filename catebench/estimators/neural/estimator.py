"""The estimator that combines a neural learner with a transfer method."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from catebench.core.data import ExperimentData, get_group_indices
from catebench.core.errors import CatebenchError, DivergedError, IncompatibleConfigError
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.neural.learners.base import Learner
from catebench.estimators.neural.prediction import ExperimentNetworks
from catebench.estimators.neural.splits import draw_validation_mask
from catebench.estimators.neural.stages import FitProblem, fit_stages
from catebench.estimators.neural.transfers.base import Transfer
from catebench.nn.architecture import Architecture
from catebench.nn.config import Network
from catebench.nn.hardware import TrainerConfig
from catebench.nn.modules.architecture import ModuleArchitecture
from catebench.nn.problem import TrainingContext, TrainingProblem
from catebench.nn.roles import BuildsModule, Stage
from catebench.nn.tensors import Standardizer, TensorData
from catebench.nn.weights import Weights

_MAX_COVARIATE_VALUES_PER_JOB = 2**20


class NeuralEstimator(Estimator):
    """Trains the roles of a neural learner with a transfer method.

    Parameters
    ----------
    learner : Learner
        Declares the networks, and computes the effect from them.
    transfer : Transfer
        Determines which weights the experiments share.
    network : Network
        The architecture and the training settings of every network.
    trainer : TrainerConfig, optional
        The hardware settings, which are not stored in a model file.
    seed : int
        Seeds the initial weights, the batch order and the sample splits.

    Attributes
    ----------
    role_weights_ : dict of Weights
        Every experiment's networks, by role name. Cross-fitted roles are not kept.
    pretrained_weights_ : list of Weights
        The weights that `adapt` starts from, per stage and fold in training order.
    standardizers_ : list of Standardizer
        One per experiment.
    treated_fractions_ : list of float
        One per experiment.
    input_shape_ : list of int
        The shape of one row's covariates.
    known_propensity_ : bool
        Whether the stages were built for a known propensity.
    module_tensors_ : list of list of str, or None
        The names and shapes of the tensors in each layer of a module. None for the built-in layers.
    """

    storage_schema = StorageSchema(
        "neural/estimator",
        1,
        params=("learner", "transfer", "network", "seed"),
        state={
            "input_shape": "input_shape_",
            "known_propensity": "known_propensity_",
            "module_tensors": "module_tensors_",
            "treated_fractions": "treated_fractions_",
            "pretrained_weights": "_pretrained_arrays",
            "role_weights": "_role_arrays",
        },
        children={"standardizers": "standardizers_"},
    )

    def __init__(
        self,
        learner: Learner,
        transfer: Transfer,
        network: Network,
        trainer: TrainerConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self.learner = learner
        self.transfer = transfer
        self.network = network
        self.trainer = trainer or TrainerConfig()
        self._architecture: Architecture | ModuleArchitecture | None = None

    def get_tags(self) -> EstimatorTags:
        """Combine the learner's input types with the transfer method's capabilities."""
        return replace(
            self.learner.get_tags(), transfers=("native",), independent=self.transfer.independent, supports_adapt=True
        )

    def fit(self, data: ExperimentData) -> Self:
        """Train the networks of every experiment in `data`, each of which is both a source and a target."""

        def fit_problem(problem: TrainingProblem, previous_weights: Weights | None, _: bool) -> tuple[Weights, Weights]:
            return self.transfer.fit(problem, previous_weights)

        return self._fit_from_scratch(data, fit_problem)

    def pretrain(self, sources: ExperimentData) -> Self:
        """Like `fit`, but without fine-tuning the last stage, which `adapt` does not need."""
        if self.transfer.independent:
            return self

        def fit_problem(
            problem: TrainingProblem, previous_weights: Weights | None, is_last_stage: bool
        ) -> tuple[Weights, Weights]:
            if is_last_stage:
                return self.transfer.pretrain(problem, previous_weights), []
            return self.transfer.fit(problem, previous_weights)

        return self._fit_from_scratch(sources, fit_problem)

    def adapt(self, data: ExperimentData) -> Estimator:
        """Return a new estimator whose networks are fine-tuned on `data` from `pretrained_weights_`."""
        if self.transfer.independent:
            return super().adapt(data)
        remaining_weights = iter(self.pretrained_weights_)

        def fit_problem(problem: TrainingProblem, *_: object) -> tuple[Weights, Weights]:
            pretrained_weights = next(remaining_weights)
            return pretrained_weights, self.transfer.finetune(problem, pretrained_weights)

        standardizers = self.standardizers_[:1] * data.experiment_count
        self._get_architecture()  # checks the module of a loaded model, and lets the copy reuse it
        return copy(self)._fit_stages(data, standardizers, fit_problem)

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Evaluate the learner's effect formula with each row's experiment's networks, in the outcome's units."""
        effects = np.empty(len(x))
        architecture = self._get_architecture()
        logit_role_names = _list_logit_roles(self._make_stages())

        def predict_chunk(experiment_index: int, row_indices: np.ndarray) -> None:
            standardizer = self.standardizers_[experiment_index]
            features = standardizer.transform_covariates(x.take(row_indices, axis=0))
            networks = ExperimentNetworks(
                architecture,
                logit_role_names,
                self.role_weights_,
                experiment_index,
                torch.as_tensor(features, device=self.trainer.device),
                self.treated_fractions_[experiment_index],
                torch.tensor([standardizer.y_center, standardizer.y_scale], device=self.trainer.device),
            )
            standardized_effects = self.learner.effect(networks).cpu().numpy().astype(np.float64)
            effects[row_indices] = standardized_effects * standardizer.y_scale

        chunk_size = max(256, _MAX_COVARIATE_VALUES_PER_JOB // max(1, x[:1].size))
        jobs = [
            (experiment_index, row_indices[start : start + chunk_size])
            for experiment_index, row_indices in enumerate(get_group_indices(experiment))
            for start in range(0, len(row_indices), chunk_size)
        ]
        with self.trainer.open_executor() as executor:
            list(executor.map(lambda job: predict_chunk(*job), jobs))
        if not np.isfinite(effects).all():
            raise DivergedError("the networks predict effects that are not finite: lower network.learning_rate")
        return effects

    def _build_architecture(self) -> Architecture | ModuleArchitecture:
        if isinstance(self.learner, BuildsModule):
            return self.network.build_learner_architecture(self.learner, self.input_shape_)
        return self.network.build_architecture(self.input_shape_, self.learner.uses_treatment_input)

    def _get_architecture(self) -> Architecture | ModuleArchitecture:
        """Return the layers of the fitted networks, which a loaded model builds on first use."""
        if self._architecture is None:
            architecture = self._build_architecture()
            if _describe_module_tensors(architecture) != self.module_tensors_:
                raise CatebenchError(
                    "the module's parameters differ from those in the saved model: restore the code of network.factory"
                )
            self._architecture = architecture
        return self._architecture

    def _make_stages(self) -> list[Stage]:
        return [self.network.apply_loss(stage) for stage in self.learner.make_stages(self.known_propensity_)]

    def _fit_from_scratch(self, data: ExperimentData, fit_problem: FitProblem) -> Self:
        self.known_propensity_ = data.propensity is not None
        self.input_shape_ = list(data.x.shape[1:])
        self._architecture = self._build_architecture()
        self.module_tensors_ = _describe_module_tensors(self._architecture)
        return self._fit_stages(data, self._fit_standardizers(data), fit_problem)

    def _fit_standardizers(self, data: ExperimentData) -> list[Standardizer]:
        """Experiments that share weights must share their standardization."""
        if not self.transfer.independent:
            return [Standardizer.from_data(data.x, data.y)] * data.experiment_count
        return [
            Standardizer.from_data(data.x.take(row_indices, axis=0), data.y[row_indices])
            for row_indices in data.experiment_rows
        ]

    def _fit_stages(self, data: ExperimentData, standardizers: list[Standardizer], fit_problem: FitProblem) -> Self:
        stages = self._make_stages()
        logit_role_names = _list_logit_roles(stages)
        if logit_role_names and not 0 <= data.y.min() <= data.y.max() <= 1:
            raise IncompatibleConfigError(
                "the logit link of network.loss=cross_entropy needs a binary outcome: choose network.loss=squared"
            )
        tensor_data = TensorData(data, standardizers, self.seed, self.trainer.device)
        if self.known_propensity_:  # a target without propensities is assumed to be randomized, like its sources
            tensor_data.columns.setdefault("propensity", tensor_data.columns["treated_fraction"])
        self.standardizers_ = standardizers
        self.treated_fractions_ = tensor_data.treated_fractions

        validation_mask = draw_validation_mask(tensor_data, self.network)
        architecture = self._get_architecture()
        with self.trainer.open_executor() as executor:
            context = TrainingContext(
                tensor_data, validation_mask, self.network, architecture, self.trainer, executor, logit_role_names
            )
            weights = fit_stages(context, stages, fit_problem)
        self.pretrained_weights_ = weights.pretrained
        self.role_weights_ = weights.by_role
        return self

    @property
    def _pretrained_arrays(self) -> list[list[np.ndarray]]:
        return [_to_arrays(weights) for weights in self.pretrained_weights_]

    @_pretrained_arrays.setter
    def _pretrained_arrays(self, arrays: list[list[np.ndarray]]) -> None:
        self.pretrained_weights_ = [self._to_tensors(layers) for layers in arrays]

    @property
    def _role_arrays(self) -> dict[str, list[np.ndarray]]:
        return {name: _to_arrays(weights) for name, weights in self.role_weights_.items()}

    @_role_arrays.setter
    def _role_arrays(self, arrays: dict[str, list[np.ndarray]]) -> None:
        self.role_weights_ = {name: self._to_tensors(layers) for name, layers in arrays.items()}

    def _to_tensors(self, arrays: list[np.ndarray]) -> Weights:
        return [torch.tensor(layer, device=self.trainer.device) for layer in arrays]


def _list_logit_roles(stages: list[Stage]) -> frozenset[str]:
    return frozenset(role.name for stage in stages for role in stage.roles if role.link == "logit")


def _describe_module_tensors(architecture: Architecture | ModuleArchitecture) -> list[list[str]] | None:
    return architecture.describe_tensors() if isinstance(architecture, ModuleArchitecture) else None


def _to_arrays(weights: Weights) -> list[np.ndarray]:
    return [layer.cpu().contiguous().numpy() for layer in weights]
