"""``python train.py`` for tests: a process that is forked from `warm_process`, or a new interpreter."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Timer

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 500


def get_fork_context():
    """Return the context whose processes are forks of one that has imported `warm_process`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm_process"])
    # Python 3.11's fork server does not inherit `sys.path`.
    search_path = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, search_path)))
    return context


def _run_command(*arguments):
    import warm_process

    warm_process.run_command(*arguments)


class ForkedProcess:
    """The part of `subprocess.Popen`'s interface that the tests use."""

    def __init__(self, arguments, directory, environment, initializer):
        context = get_fork_context()
        reader, writer = context.Pipe(duplex=False)
        self._stderr = NamedTemporaryFile("r")  # noqa: SIM115
        with reader, writer:
            self.stdout = os.fdopen(os.dup(reader.fileno()))
            process_arguments = (arguments, directory, environment, writer, self._stderr.name, initializer)
            self._process = context.Process(target=_run_command, args=process_arguments)
            self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self._process.pid, signal_number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=TIMEOUT_SECONDS):
        timer = Timer(timeout, self.kill)
        timer.start()
        with self.stdout, self._stderr:
            try:
                stdout = self.stdout.read()
                self._process.join()
            finally:
                timer.cancel()
            return stdout, self._stderr.read()


class TrainCommand:
    """``python train.py`` with the ``output_dir`` `output_directory`, whose parent is the working directory."""

    def __init__(self, output_directory):
        self.output_directory = output_directory

    def start(self, *arguments, env=None, initializer=None, fork=True):
        """Start the command.

        `env` extends the environment. With `fork`, `initializer` runs first in the process. Without it, the process is
        a new interpreter, which does its own imports and creates its own database.
        """
        directory = self.output_directory.parent
        arguments = [*arguments, f"output_dir='{self.output_directory.name}'"]
        environment = os.environ | {"COLUMNS": "150"} | (env or {})
        if fork:
            return ForkedProcess(arguments, directory, environment, initializer)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, ROOT / "train.py", *arguments]
        return subprocess.Popen(command, cwd=directory, env=environment, **streams)

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == status, stdout + stderr
        return stdout, stderr

    @property
    def run_directory(self):
        """The directory of the latest run or sweep."""
        return max(self.output_directory.glob("*/2*-*_*"), key=lambda path: path.name)

    def read_results(self):
        return pd.read_csv(self.run_directory / "results.csv", keep_default_na=False, na_values=[""])

    def search_runs(self, uri=None, experiment_name="catebench"):
        from mlflow import MlflowClient

        from catebench.runner.tracking.embedded_store import get_embedded_uri

        self.client = MlflowClient(uri or get_embedded_uri(self.output_directory))
        return self.client.search_runs([self.client.get_experiment_by_name(experiment_name).experiment_id])
