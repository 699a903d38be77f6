"""Single-threaded linear algebra.

The matrices are small, NumPy's and SciPy's thread pools oversubscribe the cores, and a factorization's rounding would
depend on the thread count. Whole fits run in parallel instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # its BLAS must be loaded before the controller scans for libraries

    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block or the decorated function."""
    with _get_controller().limit(limits=1, user_api="blas"):
        yield
