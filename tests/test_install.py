import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def test_installed_wheel_runs_outside_checkout(tmp_path):
    site_directory = tmp_path / "site"
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([*install, "--target", site_directory, ROOT], check=True)
    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site_directory)}, "text": True}

    script = "from catebench.config.options import CONFIG_DIRECTORY; print(CONFIG_DIRECTORY)"
    assert subprocess.check_output([sys.executable, "-c", script], **options).startswith(str(site_directory))
    command = [site_directory / "bin" / "catebench", "-m", "learner=t_lm", "dgp=gotv_rft"]
    assert "1 finished" in subprocess.check_output(command, **options)
    assert len(list(working_directory.glob("outputs/sweeps/*/report.html"))) == 1
