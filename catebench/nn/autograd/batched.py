"""Many modules trained as one, with autograd and `torch.optim`."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, optim

from catebench.nn.autograd.loss import LossEvaluator
from catebench.nn.batches import BatchIndexSampler, StepBlock
from catebench.nn.clipping import clip_gradients
from catebench.nn.config import Network
from catebench.nn.modules.stack import LayerValues
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights


class AutogradNetworks:
    """The `NetworkBatch` of the autograd backend. The parameters are those of `create_network_batch`."""

    supports_cuda_graphs = False

    def __init__(
        self,
        problem: TrainingProblem,
        roles: slice,
        frozen_layers: Weights,
        trainable_layers: Weights,
        rate_multipliers: Sequence[float],
        momentum: float | None,
    ) -> None:
        self._problem = problem
        self._evaluator = LossEvaluator(problem, roles, len(frozen_layers))
        self._step_count = 0
        self._shapes = [layer.shape for layer in trainable_layers]
        layers = self._evaluator.stack.split_weights(frozen_layers + trainable_layers)
        self._frozen_layers = layers[: len(frozen_layers)]
        self._layers = _copy_layers(layers[len(frozen_layers) :])
        self._averaged_layers = _copy_layers(self._layers)
        self._parameters = [layer.parameters.requires_grad_() for layer in self._layers]
        parameter_groups = [
            {"params": [parameters for _, parameters in group], "rate_multiplier": multiplier}
            for multiplier, group in groupby(zip(rate_multipliers, self._parameters, strict=True), itemgetter(0))
        ]
        self._optimizer = _create_optimizer(problem.context.network, parameter_groups, momentum)

    @torch.no_grad()
    def load_weights(self, weights: Weights) -> None:
        """Overwrite the trainable layers with `weights`, and keep the optimizer state."""
        for layer, layer_weights in zip(self._layers, weights, strict=True):
            parts = layer_weights.flatten(2).split([tensor.shape[2] for tensor in layer], 2)
            for tensor, values in zip(layer, parts, strict=True):
                tensor.copy_(values)

    @torch.no_grad()
    def get_weights(self, averaged: bool = False) -> Weights:
        """Copy the trainable layers, or their moving average."""
        layers = self._averaged_layers if averaged else self._layers
        return [torch.cat(layer, 2).view(shape) for layer, shape in zip(layers, self._shapes, strict=True)]

    def train_block(self, block: StepBlock) -> Tensor:
        """Take the optimizer steps of `block`, and return each member's loss on the last batch."""
        tensor_pairs = zip(_list_tensors(self._averaged_layers), _list_tensors(self._layers), strict=True)
        averaged_pairs = [(average, tensor.detach()) for average, tensor in tensor_pairs if tensor.numel()]
        decay_rates = self._evaluator.compute_decay_rates(self._layers, block.row_indices[0], block.loss_weights)
        for index, learning_rate in enumerate(block.learning_rates.tolist()):
            losses = self._step(block.row_indices[index], block.loss_weights, learning_rate, decay_rates)
            if block.averaging_rates is not None:
                averaging_rate = block.averaging_rates[index]
                for average, tensor in averaged_pairs:
                    average.lerp_(tensor, averaging_rate)
        self._optimizer.zero_grad()
        return losses

    def compute_row_losses(self, sampler: BatchIndexSampler, averaged: bool = False) -> Tensor:
        """Return the loss of every row of `sampler`, of shape (role_count, experiment_count, max_row_count)."""
        layers = self._averaged_layers if averaged else self._layers
        return self._evaluator.evaluate_rows(self._frozen_layers + layers, sampler.get_all_rows())

    def state_dict(self) -> dict[str, Any]:
        """Return the weights, their average, the module's counters, the optimizer state and the step."""
        return {"tensors": self._list_state(), "optimizer": self._optimizer.state_dict(), "step": self._step_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        for tensor, values in zip(self._list_state(), state["tensors"], strict=True):
            tensor.copy_(values)
        self._optimizer.load_state_dict(deepcopy(state["optimizer"]))
        self._step_count = state["step"]

    def _list_state(self) -> list[Tensor]:
        tensors = [*_list_tensors(self._layers + self._averaged_layers), *self._evaluator.stack.module.buffers()]
        return [tensor.detach() for tensor in tensors]

    @torch.enable_grad()
    def _step(
        self, row_indices: Tensor, loss_weights: Tensor, learning_rate: float, decay_rates: list[Tensor]
    ) -> Tensor:
        layers = self._frozen_layers + self._layers
        losses, buffers = self._evaluator.compute_batch_losses(layers, row_indices, self._step_count)
        self._step_count += 1
        gradients = torch.autograd.grad(losses, self._parameters, loss_weights, materialize_grads=True)
        gradients = tuple(gradient.contiguous() for gradient in gradients)
        for gradient, rates, parameters in zip(gradients, decay_rates, self._parameters, strict=False):
            gradient.addcmul_(rates, parameters.detach())
        clip_gradients(self._problem, [gradient[:, :, None] for gradient in gradients])
        for parameters, gradient in zip(self._parameters, gradients, strict=True):
            parameters.grad = gradient
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_multiplier"]
        self._optimizer.step()
        self._evaluator.stack.store_buffers(layers, buffers, loss_weights)
        return losses.detach()


def _create_optimizer(network: Network, parameter_groups: list[dict], momentum: float | None) -> optim.Optimizer:
    """Every choice is elementwise, so that members in one tensor do not affect each other's updates."""
    settings: dict[str, Any] = {"weight_decay": network.weight_decay}
    beta1 = 0.9 if momentum is None else momentum
    match network.optimizer:
        case "sgd":
            return optim.SGD(parameter_groups, **settings)
        case "momentum":
            return optim.SGD(parameter_groups, momentum=beta1, **settings)
        case "rmsprop":
            return optim.RMSprop(parameter_groups, **settings)
        case "radam":
            return optim.RAdam(parameter_groups, betas=(beta1, 0.999), **settings)
    adam = optim.AdamW if network.optimizer == "adamw" else optim.Adam
    return adam(parameter_groups, betas=(beta1, 0.999), fused=True, **settings)


def _copy_layers(layers: Sequence[LayerValues]) -> list[LayerValues]:
    return [
        LayerValues(*(tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in layer))
        for layer in layers
    ]


def _list_tensors(layers: Sequence[LayerValues]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in layer]
