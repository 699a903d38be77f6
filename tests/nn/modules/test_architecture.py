"""The layers that are found in a module, and the modules that are rejected."""

import numpy as np
import pytest
import torch
from torch import nn

from catebench.core.errors import CatebenchError
from catebench.nn.config import ModuleNetwork
from catebench.nn.modules.stack import predict_module_outputs


def build_architecture(factory, input_shape=(3,)):
    return ModuleNetwork(factory).build_architecture(input_shape, uses_treatment_input=False)


def list_tensor_names(factory):
    return [
        [spec.name.removeprefix("network.") for spec in layer.parameters + layer.state]
        for layer in build_architecture(factory).module_layers
    ]


class FunctionModule(nn.Module):
    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x):
        return self.function(self, x)


def test_layers_follow_forward_order():
    def make_network(input_shape, output_count):
        children = {"head": nn.Linear(4, 1), "middle": nn.Linear(4, 4), "first": nn.Linear(3, 4)}
        return FunctionModule(lambda self, x: self.head(self.middle(self.first(x).tanh())), **children)

    assert build_architecture(make_network).layer_names == ["first", "middle", "head"]


def test_normalization_joins_preceding_layer():
    names = list_tensor_names(lambda *_: nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)))
    assert names == [
        ["0.weight", "0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var"],
        ["2.weight", "2.bias"],
    ]


def test_head_includes_parallel_branches():
    def make_network(input_shape, output_count):
        deep = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        return FunctionModule(lambda self, x: self.wide(x) + self.deep(x), wide=nn.Linear(3, 1), deep=deep)

    assert list_tensor_names(make_network)[-1] == ["wide.weight", "wide.bias", "deep.2.weight", "deep.2.bias"]


def test_head_of_product_keeps_one_factor_nonzero():
    def make_network(input_shape, output_count):
        children = {"gate": nn.Linear(3, 1), "value": nn.Linear(3, 1)}
        return FunctionModule(lambda self, x: self.gate(x) * self.value(x), **children)

    assert build_architecture(make_network).layer_names == ["gate", "value"]


def test_initial_output_is_zero_for_lazy_double_module():
    architecture = build_architecture(lambda *_: nn.Sequential(nn.LazyLinear(4), nn.Tanh(), nn.Linear(4, 1).double()))
    weights = [torch.tensor(layer)[None, None] for layer in architecture.initialize_weights(np.random.default_rng(0))]
    assert weights[0].abs().min() > 0
    assert not predict_module_outputs(architecture, weights, torch.ones(5, 3), torch.ones(5)).any()


def test_building_leaves_global_generator_and_user_module_unchanged():
    module = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 1))
    expected_head = module[2].weight.clone()
    expected_state = torch.get_rng_state()
    build_architecture(lambda *_: module).initialize_weights(np.random.default_rng(0))
    assert torch.equal(torch.get_rng_state(), expected_state)
    assert torch.equal(module[2].weight, expected_head)


def make_function_network(function):
    return lambda *_: FunctionModule(function, linear=nn.Linear(3, 1))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: nn.Linear(3, 1), "cannot be built: TypeError"),
        (lambda *_: "linear", "returns a str: expected a torch.nn.Module"),
        (lambda *_: nn.Linear(5, 1), r"fails on inputs of shape \[6, 3\]"),
        (lambda *_: nn.Linear(3, 2), r"returns shape \[6, 2\]"),
        (lambda *_: nn.LSTM(3, 1), "returns a tuple"),
        (lambda *_: nn.Linear(3, 1).requires_grad_(False), "cannot be trained"),
        (lambda *_: nn.Sequential(nn.Linear(3, 1), nn.Hardshrink(1e-6)), "end the module with a plain linear layer"),
        (lambda *_: nn.DataParallel(nn.Linear(3, 1)), "contains a DataParallel"),
        (make_function_network(lambda self, x: self.linear(x).detach()), "cannot be trained"),
        (make_function_network(lambda self, x: self.linear(x.log())), "not finite"),
        (make_function_network(lambda self, x: self.linear(x - x.mean(0))), "depends on the other rows"),
        (make_function_network(lambda self, x: self.linear(nn.functional.dropout(x))), "is random"),
    ],
)
def test_unsupported_module_raises_one_line_error(factory, message):
    with pytest.raises(CatebenchError, match=message) as error:
        build_architecture(factory)
    assert "\n" not in str(error.value)


def test_factory_with_varying_shapes_raises():
    widths = iter([4, 5])

    def make_network(input_shape, output_count):
        width = next(widths)
        return nn.Sequential(nn.Linear(3, width), nn.Linear(width, 1))

    with pytest.raises(CatebenchError, match="different shapes"):
        build_architecture(make_network).initialize_weights(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "factory=None is not valid"),
        ({"factory": "os"}, "factory=os is not valid"),
        ({"factory": "missing_package.make_network"}, "cannot be imported"),
        ({"factory": nn.Linear(3, 1)}, "is a Linear object"),
        ({"factory": nn.Linear, "factory_arguments": 3}, "expected a dict"),
        ({"factory": nn.Linear, "loss": "hinge"}, "expected squared, cross_entropy, a function"),
        ({"factory": nn.Linear, "scheduler": 3}, "expected cosine, linear, constant, a function"),
    ],
)
def test_invalid_function_setting_raises(settings, message):
    with pytest.raises(CatebenchError, match=message):
        ModuleNetwork(**settings).validate_params()
