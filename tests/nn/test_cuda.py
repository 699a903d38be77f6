"""Tests of the CUDA path: those that need a GPU, and the preconditions that a CPU can verify."""

import dataclasses
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from catebench.api.methods import resolve_method
from catebench.core.progress import subscribe
from catebench.nn import graphs
from catebench.nn.fused import triton_mlp
from catebench.nn.fused.batched import BatchedNetworks
from catebench.nn.hardware import TrainerConfig

REPTILE_TRANSFERS = ["sf_reptile", "mlrw"]
TRANSFERS = ["none", "pooled", "warm", "frozen", "multi_head", "joint", *REPTILE_TRANSFERS]
ALL_CASES = [
    *((learner, transfer, "table") for learner in ("s", "y", "r") for transfer in TRANSFERS),
    ("s", "multi_head", "images"),
    ("y", "none", "images"),
    ("t", "mlrw", "images"),
]
REPRESENTATIVE_CASES = [
    ("r", "joint", "table"),
    ("y", "mlrw", "table"),
    ("dr", "frozen", "table"),
    ("s", "multi_head", "images"),
    ("y", "none", "images"),
]
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def estimate_effects(simulate):
    def estimate(learner, transfer, input_type, accelerator="cpu", **settings):
        data, _ = simulate()
        if input_type == "images":
            data = dataclasses.replace(data, x=np.tile(data.x.repeat(5, 1)[:, None, None], (1, 1, 15, 1)))
        if transfer in REPTILE_TRANSFERS:
            settings["meta_steps"] = 4
        settings = {"steps": 20, "early_stopping": False, "accelerator": accelerator} | settings
        method = resolve_method(learner, transfer, input_type, **settings)
        effects = method.build_estimator(0).fit(data).effect(data.x, data.experiment)
        assert effects.std() > 1e-3
        return effects

    return estimate


class KernelRecorder(TorchDispatchMode):
    """Records the operations that reach the device, with their arguments and results."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def replay_kernels(self):
        """Emulate a CUDA graph: the same memory and constants, without the Python code between the kernels."""
        for operation, args, kwargs, recorded_result in self.calls:
            result = operation(*args, **kwargs)
            for recorded, new in zip(to_tuple(recorded_result), to_tuple(result), strict=True):
                if isinstance(recorded, torch.Tensor) and recorded.data_ptr() != new.data_ptr():
                    recorded.copy_(new)


def to_tuple(result):
    return result if type(result) is tuple else (result,)


@pytest.fixture
def use_gpu_backend(monkeypatch):
    """Return a function after which the CPU runs the PyTorch operations of the GPU."""
    return lambda: monkeypatch.setattr("catebench.nn.fused.cpu.networks.CompiledNetworks", BatchedNetworks)


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_emulated_cuda_graphs_match_eager_steps(estimate_effects, use_gpu_backend, monkeypatch, case):
    operation_names = set()

    def capture_kernels(function):
        recorder = KernelRecorder()

        def launch():  # a real capture runs nothing, so the recording stands in for the first launch
            if recorder.calls:
                recorder.replay_kernels()
                return
            with recorder:
                function()
            operation_names.update(call[0].name().split(".")[0].removeprefix("aten::") for call in recorder.calls)

        return launch

    settings = {"steps": 20 if case[2] == "images" else 160, "hidden": [8, 8], "batch_size": 8}
    use_gpu_backend()
    expected = estimate_effects(*case, **settings)
    monkeypatch.setattr(TrainerConfig, "uses_cuda_graphs", True)
    monkeypatch.setattr(graphs, "_run_on_capture_stream", lambda function: function())
    monkeypatch.setattr(graphs, "capture_graph", capture_kernels)
    np.testing.assert_array_equal(estimate_effects(*case, **settings), expected)
    assert {"take", "bmm", "addcdiv_", "lerp_"} <= operation_names  # batch lookup, gradients, Adam, averaging
    assert not operation_names & {"_local_scalar_dense", "lift_fresh", "nonzero", "masked_select", "index"}


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_gpu_backend_matches_cpu_backend(estimate_effects, use_gpu_backend, case):
    settings = {"steps": 8, "hidden": [8, 8], "batch_size": 8, "early_stopping": case[1] != "mlrw"}
    expected = estimate_effects(*case, **settings)
    use_gpu_backend()
    np.testing.assert_allclose(estimate_effects(*case, **settings), expected, atol=1e-4)


@pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="runs in the next test's process, before any import")
def test_interpreted_triton_kernel_matches_cpu_backend(estimate_effects, monkeypatch):
    pytest.importorskip("triton")
    settings = {"steps": 3, "hidden": [37, 20], "batch_size": 50, "inner_steps": 2, "adapt_rate": 1.0}
    expected = estimate_effects("s", "mlrw", "table", **settings)
    monkeypatch.setattr("catebench.nn.fused.cpu.networks.CompiledNetworks", triton_mlp.TritonMLPs)
    np.testing.assert_allclose(estimate_effects("s", "mlrw", "table", **settings), expected, atol=1e-5)


def test_gpu_scripts_import_only_minimal_dependencies():
    allowed_packages = {"torch", "pytorch_lightning", "numpy", "pandas", "pyarrow", "sklearn", "catebench", "scripts"}
    allowed_packages |= {
        "yaml",
        "scipy",
        "joblib",
        "threadpoolctl",
        "numba",
        "llvmlite",
        "triton",
    }  # their dependencies
    script = f"""
import builtins, sys, pytest

def import_if_allowed(name, globals=None, locals=None, fromlist=(), level=0, original_import=builtins.__import__):
    if not level and (globals or {{}}).get("__name__", "").startswith(("catebench", "scripts")):
        assert name.split(".")[0] in {allowed_packages} | sys.stdlib_module_names, (name, globals["__name__"])
    return original_import(name, globals, locals, fromlist, level)

builtins.__import__ = import_if_allowed
from scripts import bench
from scripts.benchmarks import networks
print(networks.compare_with_lightning("4 CNNs", (1, 28, 28), 2, 300, 3))
sys.exit(pytest.main(["-q", {__file__!r}, "-k", "interpreted or gpu_backend and case1"]))
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert ("2 passed" if find_spec("triton") else "1 passed") in result.stdout
    assert "4 CNNs" in result.stdout


@requires_gpu
@pytest.mark.parametrize("case", ALL_CASES)
def test_gpu_matches_cpu(estimate_effects, case):
    np.testing.assert_allclose(estimate_effects(*case, "cuda"), estimate_effects(*case), atol=0.05)


@requires_gpu
@pytest.mark.parametrize("case", ALL_CASES)
def test_cuda_graphs_match_eager_steps_on_gpu(estimate_effects, monkeypatch, case):
    monkeypatch.setattr(triton_mlp, "_can_launch_kernels", lambda: False)
    expected = estimate_effects(*case, "cuda", steps=160, early_stopping=True, cuda_graphs=False)
    np.testing.assert_allclose(estimate_effects(*case, "cuda", steps=160, early_stopping=True), expected, atol=1e-5)


@requires_gpu
@pytest.mark.parametrize(
    ("learner", "transfer", "settings"),
    [
        ("t", "none", {}),
        ("s", "mlrw", {"hidden": [37, 20], "batch_size": 50}),
        ("r", "sf_reptile", {"hidden": [5, 64]}),
    ],
)
def test_triton_kernel_matches_pytorch_operations(estimate_effects, monkeypatch, learner, transfer, settings):
    if not triton_mlp._can_launch_kernels():
        pytest.skip("needs Triton")
    settings = settings | {"learning_rate": 0.002}
    with monkeypatch.context() as patch:
        patch.setattr(BatchedNetworks, "train_block", lambda *_: pytest.fail("the Triton kernel was not chosen"))
        actual = estimate_effects(learner, transfer, "table", "cuda", **settings)
    expected = estimate_effects(learner, transfer, "table", "cuda", cuda_graphs=False, **settings)
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.std())


@requires_gpu
@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_interrupted_gpu_fit_resumes_to_same_result(estimate_effects, tmp_path, case):
    def interrupt(update):
        if update.done >= (4 if case[1] in REPTILE_TRANSFERS else 30):
            raise MemoryError

    settings = {"steps": 100, "early_stopping": True}
    expected = estimate_effects(*case, "cuda", **settings)
    with subscribe(interrupt), pytest.raises(MemoryError):
        estimate_effects(*case, "cuda", checkpoint_directory=tmp_path, **settings)
    np.testing.assert_array_equal(estimate_effects(*case, "cuda", checkpoint_directory=tmp_path, **settings), expected)
