"""The contexts in which users' modules run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from catebench.core.errors import CatebenchError

_GENERATOR_LOCK = threading.RLock()


@contextmanager
def seed_default_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's global generators of the CPU and of `device` within the block, and then restore them.

    Initializers and dropout accept no other generator. Only one thread at a time enters such a block, so its random
    numbers do not depend on the other threads.
    """
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    with _GENERATOR_LOCK:
        previous_states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, previous_states, strict=True):
                generator.set_state(state)


@contextmanager
def convert_errors(context: str) -> Iterator[None]:
    """Convert an exception of user code to a one-line `CatebenchError` that starts with `context`."""
    try:
        yield
    except CatebenchError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise CatebenchError(f"{context}: {type(error).__name__}: {first_line}") from error
