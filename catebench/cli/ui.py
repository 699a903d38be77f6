"""``catebench ui``: serves the MLflow UI of the embedded store on the loopback interface."""

import argparse
import os
import sys
from pathlib import Path

from catebench.core.errors import CatebenchError
from catebench.runner.tracking.embedded_store import DATABASE_FILE_NAME, get_embedded_uri
from catebench.runner.tracking.server import connect_to_store, get_experiment_name, translate_mlflow_errors

_HOST = "127.0.0.1"


def main(arguments: list[str]) -> None:
    """Parse the command-line `arguments`, print the URL of the runs, and replace this process with MLflow's server."""
    parser = argparse.ArgumentParser("catebench ui", description=f"Open the MLflow UI on {_HOST}.")
    parser.add_argument("output_dir", nargs="?", default="outputs", type=Path, help="default: %(default)s")
    parser.add_argument("--port", default=5000, type=int, help="default: %(default)s")
    options = parser.parse_args(arguments)
    output_directory = options.output_dir.expanduser().resolve()
    if not (output_directory / DATABASE_FILE_NAME).exists():
        raise CatebenchError(
            f"{output_directory} contains no {DATABASE_FILE_NAME}: start a run first, or pass the output_dir of one"
        )
    uri = get_embedded_uri(output_directory)
    experiment_id = find_experiment_id(output_directory)
    # MLflow's home page links to language model traces, not to runs.
    route = f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    print(f"MLflow UI: http://{_HOST}:{options.port}/{route}", flush=True)
    # MLflow's job workers serve its GenAI features, and would start a dozen processes.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    server_options = ["--backend-store-uri", uri, "--host", _HOST, "--port", str(options.port), "--workers", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *server_options])


def find_experiment_id(output_directory: Path) -> str:
    """Return the ID of the experiment to which a new run would log, or if it does not exist of the newest one."""
    client = connect_to_store(output_directory, None)
    with translate_mlflow_errors(output_directory, None):
        experiments = client.search_experiments(order_by=["creation_time DESC"])
    experiment_ids = {experiment.name: experiment.experiment_id for experiment in experiments}
    return experiment_ids.get(get_experiment_name()) or next(iter(experiment_ids.values()), "0")
