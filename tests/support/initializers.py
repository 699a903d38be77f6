"""Functions that run in a forked ``train.py`` process before the command."""

from contextlib import ExitStack

from train_command import get_fork_context

from catebench.core import progress

_process_stack = ExitStack()  # its contexts last as long as the process


def announce_training():
    """Print a line at each report of a training loss."""

    def print_line(update):
        if update.metrics:
            print("training", flush=True)

    _process_stack.enter_context(progress.subscribe(print_line))


def fork_joblib_workers():
    """Start joblib's workers from a fork server of their own, so that they share one import of the libraries."""
    from multiprocessing import forkserver

    from joblib.externals.loky.backend.context import set_start_method

    forkserver._forkserver.__init__()  # forget the server from which this process was forked
    get_fork_context()
    set_start_method("forkserver")
