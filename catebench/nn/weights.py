"""The weights of a stage's networks.

`Weights` holds one tensor per layer, in forward order and ending with the head. A built-in layer has shape
(role_count, experiment_count, output_count, input_count + 1), with the bias in the last column. A module's layer is a
named group of flattened parameters and buffers, of shape (role_count, experiment_count, 1, size). As in broadcasting,
a leading axis of length 1 is shared: a layer of shape (role_count, 1, ...) is a trunk that all experiments train
together.
"""

from collections.abc import Sequence

from torch import Tensor

Weights = list[Tensor]
ALL = slice(None)


def select_weights(weights: Weights, roles: slice = ALL, experiments: Sequence[int] | slice = ALL) -> Weights:
    """Index every layer by `roles` and `experiments`. A shared axis stays shared."""
    role_weights = [layer if len(layer) == 1 else layer[roles] for layer in weights]
    return [layer if layer.shape[1] == 1 else layer[:, experiments] for layer in role_weights]


def expand_weights(weights: Weights, role_count: int, experiment_count: int) -> Weights:
    """Expand the shared axes, so that training gives each role and experiment a separate copy of every layer."""
    return [layer.expand(role_count, experiment_count, -1, -1) for layer in weights]
