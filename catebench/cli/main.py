"""The entry point of the `catebench` command and of ``train.py``."""

import signal
import sys
import traceback
from pkgutil import resolve_name

from catebench.core.errors import CatebenchError
from catebench.runner.redaction import redact_credentials

# Import paths, so that a command imports only its own dependencies.
_SUBCOMMANDS = {
    "score": "catebench.cli.score:main",
    "adapt": "catebench.cli.adapt:main",
    "ui": "catebench.cli.ui:main",
}
_DEFAULT_COMMAND = "catebench.cli.hydra_adapter:main"


def main() -> None:
    """Run the subcommand that `sys.argv` names, or else a run or a sweep. Print an expected error as one line."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # handle a scheduler's termination like Ctrl-C
    arguments = sys.argv[1:]
    try:
        if arguments and arguments[0] in _SUBCOMMANDS:
            resolve_name(_SUBCOMMANDS[arguments[0]])(arguments[1:])
        else:
            resolve_name(_DEFAULT_COMMAND)(arguments)
    except BrokenPipeError:  # as in `catebench --help | head`
        sys.exit(1)
    except CatebenchError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {redact_credentials(str(error))}")
    except MemoryError:
        sys.exit("error: out of memory: use fewer rows, covariates, categories or workers")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
    except Exception:
        sys.exit(redact_credentials(traceback.format_exc()).rstrip())
