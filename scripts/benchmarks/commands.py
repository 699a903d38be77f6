"""The overhead of one command per DGP: start-up, simulation, scoring, files and MLflow, with a trivial learner.

The baseline is a script that imports Lightning and logs one metric to a new MLflow database.
"""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from .timing import BenchmarkResult, measure_train_command, time_python_command

BASELINE_SCRIPT = (
    "import mlflow, pytorch_lightning; mlflow.set_tracking_uri('sqlite:///{directory}/db'); mlflow.log_metric('a', 1)"
)
DGPS = ["sites", "ihdp", "acic", "mnist", "gotv_lm", "gotv_rf", "gotv_fitted_rf", "gotv_rf dgp.voters=michigan"]


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield one result per DGP, or only the first if `quick`."""
    with TemporaryDirectory() as directory:
        script = BASELINE_SCRIPT.format(directory=directory)
        baseline_seconds = time_python_command(["-c", script], MLFLOW_DISABLE_TELEMETRY="true")
    for dgp in DGPS[:1] if quick else DGPS:
        arguments = f"learner=constant dgp={dgp}"
        seconds, peak_megabytes = measure_train_command(arguments)
        yield BenchmarkResult(
            f"`{arguments}`", "a script that logs one number", seconds, baseline_seconds, "", peak_megabytes
        )
