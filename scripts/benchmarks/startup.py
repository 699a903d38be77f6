"""The latency of `--help` and of argument errors, against the time to import Lightning."""

from collections.abc import Iterator

from .timing import TRAIN_SCRIPT, BenchmarkResult, time_python_command


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield one result per argument, from a single repeat if `quick`."""
    repeat_count = 1 if quick else 5
    import_seconds = time_python_command(["-c", "import pytorch_lightning"], repeat_count)
    for argument in ("--help", "learner=nobody", "network.steps=0"):
        seconds = time_python_command([TRAIN_SCRIPT, argument], repeat_count, check=False)
        yield BenchmarkResult(f"`train.py {argument}`", "importing Lightning", seconds, import_seconds)
