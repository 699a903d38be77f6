"""The settings of the Lightning Trainer, the device and the threads. Importing this module does not load PyTorch."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from catebench.core.errors import CatebenchError
from catebench.core.parallel import get_thread_count
from catebench.core.params import Parameterized

if TYPE_CHECKING:
    import torch


@dataclass
class TrainerConfig(Parameterized):
    """The settings of the Lightning Trainer that runs each training phase of a fit.

    Parameters
    ----------
    accelerator : {"auto", "cpu", "cuda"}
        The device. ``"auto"`` selects CUDA if it is available.
    cuda_graphs : bool
        Whether blocks of steps are launched as CUDA graphs, and may use a Triton kernel. It has no effect on a CPU.
    precision : {"32-true", "bf16-mixed"}
        With ``"bf16-mixed"``, the forward pass of training runs under bfloat16 autocast. Weights stay float32.
    gradient_clip_val : float, optional
        The limit of the gradient of each network, or of each set of networks that share a layer.
    gradient_clip_algorithm : {"norm", "value"}
        Whether `gradient_clip_val` limits the Euclidean norm or each element.
    callbacks : pytorch_lightning.Callback or sequence of them, optional
        Called in every phase, each time starting from the ``state_dict()`` that they had before their first use.
    logger : pytorch_lightning.loggers.Logger or sequence of them, optional
        Receives each loss under the name ``metric/phase``.
    log_every_n_steps : int
        The maximum number of optimizer steps between two calls of the `callbacks` or the `logger`.
    max_time : str, optional
        The time limit of each phase, as ``"DD:HH:MM:SS"``.
    checkpoint_directory : str or path, optional
        Where each phase saves its state after every validation. A repeated fit resumes from these files.
    """

    accelerator: str = "auto"
    cuda_graphs: bool = True
    precision: str = "32-true"
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str = "norm"
    callbacks: Any = None
    logger: Any = None
    log_every_n_steps: int = 50
    max_time: str | None = None
    checkpoint_directory: str | os.PathLike | None = None

    parameter_constraints: ClassVar = {
        "accelerator": "one of auto, cpu, cuda",
        "cuda_graphs": "boolean",
        "precision": "one of 32-true, bf16-mixed",
        "gradient_clip_val": "null or number > 0",
        "gradient_clip_algorithm": "one of norm, value",
        "log_every_n_steps": "integer >= 1",
        "max_time": "null or text",
    }

    def validate_params(self, prefix: str = "") -> None:
        """Raise `CatebenchError` if a parameter is not valid. `prefix` precedes its name in the message."""
        super().validate_params(prefix)
        if self.max_time is not None and not re.fullmatch(r"\d+(:\d+){3}", self.max_time):
            raise CatebenchError(f"{prefix}max_time={self.max_time} is not valid: expected DD:HH:MM:SS")
        if not isinstance(self.checkpoint_directory, str | os.PathLike | None):
            raise CatebenchError(
                f"{prefix}checkpoint_directory={self.checkpoint_directory} is not valid: expected a path"
            )
        if self.is_observed:
            from pytorch_lightning import Callback
            from pytorch_lightning.loggers import Logger

            for name, base_class in (("callbacks", Callback), ("logger", Logger)):
                if not all(isinstance(item, base_class) for item in to_list(getattr(self, name))):
                    raise CatebenchError(
                        f"{prefix}{name}={getattr(self, name)!r} is not valid: "
                        f"expected instances of Lightning's {base_class.__name__}"
                    )

    @property
    def is_observed(self) -> bool:
        """Whether `callbacks`, a `logger` or `max_time` act between the steps."""
        return bool(self.callbacks or self.logger or self.max_time)

    @cached_property
    def device(self) -> "torch.device":
        """The device that `accelerator` selects."""
        import torch

        if self.accelerator == "cpu":
            return torch.device("cpu")
        if self.accelerator == "cuda" and not torch.cuda.is_available():
            raise CatebenchError("trainer.accelerator=cuda, but PyTorch finds no GPU: choose from auto, cpu")
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @property
    def uses_cuda_graphs(self) -> bool:
        """Whether `cuda_graphs` applies on `device`."""
        return self.cuda_graphs and self.device.type == "cuda"

    def get_result_settings(self) -> tuple[str, float | None, str]:
        """Return the settings that change a step's result, for cache keys."""
        return self.precision, self.gradient_clip_val, self.gradient_clip_algorithm

    def autocast(self) -> AbstractContextManager:
        """Apply `precision` in the calling thread. Lightning's own autocast does not reach the worker threads."""
        import torch

        if self.precision == "32-true":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    @contextmanager
    def open_executor(self) -> Iterator[Executor]:
        """Provide a thread pool in which every PyTorch operation is single-threaded and deterministic.

        Intra-op parallelism would make rounding depend on the thread count. Fixed shards of the networks do not.
        """
        import torch

        cudnn: Any = torch.backends.cudnn
        # `cudnn.flags` reads `allow_tf32`, which raises once the user has set `fp32_precision`.
        previous_cudnn_settings = (cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision)
        previous_thread_count = torch.get_num_threads()
        worker_count = get_thread_count() if self.device.type == "cpu" else 1
        executor = ThreadPoolExecutor(worker_count, initializer=_initialize_worker)
        try:
            torch.set_num_threads(1)
            cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision = (True, False, "ieee")
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)
            cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision = previous_cudnn_settings
            torch.set_num_threads(previous_thread_count)


def to_list(value: Any) -> list:
    """Convert the value of `TrainerConfig.callbacks` or `TrainerConfig.logger` to a new list."""
    if not value:
        return []
    return list(value) if isinstance(value, Sequence) else [value]


def _initialize_worker() -> None:
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for dead ReLUs decay to denormals, which are slow
