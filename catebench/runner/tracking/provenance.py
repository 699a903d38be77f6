"""Identification of the code that computed a result."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from catebench.config.options import CONFIG_DIRECTORY, Config
from catebench.core.cache import compute_digest

_DISTRIBUTIONS = (
    "catebench", "torch", "pytorch-lightning", "numpy", "scipy", "pandas", "numba", "scikit-learn", "econml",
    "lightgbm", "stochtree", "torchvision", "hydra-core", "mlflow",
)  # fmt: skip
# Keys whose value may be an import path.
_TARGET_KEYS = ("_target_", "factory", "job", "loss", "optimizer", "scheduler")


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can affect a run, by name."""
    versions = {"python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@cache
def get_git_commit() -> str | None:
    """Return the checkout's commit hash, with ``-dirty`` if it has changes. An installed package has none."""
    repository = CONFIG_DIRECTORY.parent
    if not (repository / ".git").exists():
        return None
    command = ["git", "-C", str(repository), "--no-optional-locks", "describe"]
    command += ["--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def compute_code_digest(config: Config) -> str:
    """Hash this package, its YAML files, the library versions, and every package that `config` names as a target."""
    package_names = ["catebench", *sorted(_find_target_packages(config) - set(_DISTRIBUTIONS))]
    config_digest = _compute_files_digest(CONFIG_DIRECTORY, "**/*.yaml")
    return compute_digest(get_library_versions(), config_digest, *map(_compute_package_digest, package_names))


def _find_target_packages(config: Config) -> set[str]:
    targets = [config[key].replace(":", ".") for key in _TARGET_KEYS if isinstance(config.get(key), str)]
    package_names = {target.split(".")[0] for target in targets if "." in target}
    for value in config.values():
        if isinstance(value, dict):
            package_names |= _find_target_packages(value)
    return package_names


@cache
def _compute_package_digest(name: str) -> str:
    spec = find_spec(name) if name.isidentifier() else None
    if spec is None:
        return name
    if directories := spec.submodule_search_locations:
        return compute_digest(*(_compute_files_digest(Path(directory), "**/*.py") for directory in directories))
    # A top-level module may import the other modules in its directory.
    return _compute_files_digest(Path(spec.origin or "").parent, "*.py")


@cache
def _compute_files_digest(directory: Path, pattern: str) -> str:
    paths = sorted(directory.glob(pattern))
    return compute_digest([(str(path.relative_to(directory)), path.read_bytes()) for path in paths])
