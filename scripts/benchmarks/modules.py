"""Users' modules compared with a standard Lightning loop, and TARNet and DragonNet with those of CATENets."""

from collections.abc import Iterator
from importlib.util import find_spec

from torch import nn

from .networks import compare_with_catenets, compare_with_lightning
from .timing import BenchmarkResult, run_in_subprocess


def make_mlp(input_shape: tuple[int, ...], output_count: int) -> nn.Module:
    """Create an MLP that the fused backend cannot train."""
    layers = [nn.Linear(input_shape[0], 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(64, output_count))


def make_normalized_mlp(input_shape: tuple[int, ...], output_count: int) -> nn.Module:
    """Create an MLP with layer normalization and dropout in both hidden layers."""
    layers: list[nn.Module] = []
    for input_count in (input_shape[0], 64):
        layers += [nn.Linear(input_count, 64), nn.LayerNorm(64), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Linear(64, output_count))


def make_cnn(input_shape: tuple[int, ...], output_count: int) -> nn.Module:
    """Create a CNN with batch normalization, for images of 28 by 28 pixels."""
    layers: list[nn.Module] = []
    for input_count, channel_count in ((input_shape[0], 16), (16, 32)):
        layers += [nn.Conv2d(input_count, channel_count, 5, 2), nn.BatchNorm2d(channel_count), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, output_count))


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield the benchmark's results, from far fewer steps if `quick`."""
    step_count = 20 if quick else 1000
    cases = [
        ("68 MLPs with SiLU", (11,), 34, 2000, step_count, make_mlp),
        ("68 MLPs with layer norm and dropout", (11,), 34, 2000, step_count, make_normalized_mlp),
        ("2 MLPs with layer norm and dropout", (25,), 1, 600, step_count, make_normalized_mlp),
        ("4 CNNs with batch norm", (1, 28, 28), 2, 4000, step_count * 2 // 5, make_cnn),
    ]
    for *arguments, factory in cases:
        yield run_in_subprocess(compare_with_lightning, *arguments, "cpu", factory)[0]
    if find_spec("catenets"):
        for learner, peer in (("tarnet", "TARNet"), ("dragonnet", "DragonNet")):
            yield run_in_subprocess(compare_with_catenets, 1 if quick else 10, learner, peer)[0]
