"""The preloaded module of the fork server from which `train_command` starts ``train.py``.

Imports and the creation of MLflow's database are most of a short run's time, and happen here only once.
"""

import atexit
import logging
import os
import signal
import sys
import threading
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from catebench.cli.main import main
from catebench.core.files import write_file
from catebench.runner.tracking import embedded_store

PRELOADED_MODULES = [
    *("catebench.cli.hydra_adapter", "catebench.runner.sweep", "catebench.runner.sweep_job"),
    *("catebench.runner.table_job", "catebench.reporting.sweep_report", "catebench.analysis.mlflow_model"),
    *("catebench.estimators.neural.estimator", "matplotlib.backends.backend_agg", "matplotlib.figure", "scipy.stats"),
]

os.environ["COLUMNS"] = "150"
for module_name in PRELOADED_MODULES:
    import_module(module_name)
logging.getLogger("mlflow").setLevel(logging.ERROR)
with TemporaryDirectory() as template_directory:
    embedded_store.create_database(Path(template_directory))
    EMPTY_DATABASE = Path(template_directory, embedded_store.DATABASE_FILE_NAME).read_bytes()


def copy_database(output_directory):
    write_file(output_directory / embedded_store.DATABASE_FILE_NAME, EMPTY_DATABASE)


def run_command(arguments, directory, environment, stdout, stderr_path, initializer):
    """Run ``train.py`` in this forked process, as if it had been started with these arguments and streams."""
    os.dup2(stdout.fileno(), sys.stdout.fileno())
    stdout.close()
    with open(stderr_path, "w") as stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = ["train.py", *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit._clear()  # those of the fork server
    embedded_store.create_database = copy_database
    if initializer is not None:
        initializer()
    try:
        main()
    finally:
        # The interpreter's own exit sequence, which stops joblib's workers. `multiprocessing` would wait for them.
        threading._shutdown()
        atexit._run_exitfuncs()
