"""Config errors are reported before PyTorch loads, so the classes that hold constraints must not import it."""

import subprocess
import sys

MODULES = [
    *(f"catebench.estimators.neural.learners.{name}" for name in ("s", "t", "x", "y", "r", "dr")),
    "catebench.estimators.neural.transfers.base",
    "catebench.nn.config",
    "catebench.nn.hardware",
    "catebench.nn.roles",
]


def test_declarative_modules_do_not_import_torch():
    script = f"import sys, {', '.join(MODULES)}; assert 'torch' not in sys.modules"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
