"""Cholesky factorization, inversion and triangular solves of float64 matrices, without the GIL.

SciPy's Python wrappers hold the GIL, which would serialize a third of the work of fits in different threads. Its Cython
interface exports the same routines, and ctypes releases the GIL. LAPACK reads a C array as its transpose, so a lower
factor here is an upper factor there.
"""

from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, byref, c_char_p, c_double, c_int, c_void_p, py_object, pythonapi
from types import ModuleType

import numpy as np
from scipy.linalg import cython_blas, cython_lapack


def _load_routine(library: ModuleType, name: str, argument_count: int) -> Callable[..., None]:
    capsule = library.__pyx_capi__[name]
    signature = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))(capsule)
    address = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))(capsule, signature)
    return CFUNCTYPE(None, *[c_void_p] * argument_count)(address)


_POTRF = _load_routine(cython_lapack, "dpotrf", 5)
_POTRI = _load_routine(cython_lapack, "dpotri", 5)
_TRSM = _load_routine(cython_blas, "dtrsm", 11)


def _call_in_place(routine: Callable[..., None], matrix: np.ndarray) -> np.ndarray:
    matrix = np.require(matrix, np.float64, ["C", "W"])
    size = byref(c_int(len(matrix)))
    status = c_int()
    if matrix.size:
        routine(b"U", size, matrix.ctypes, size, byref(status))
    if status.value:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return matrix


def factorize_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Overwrite the lower triangle of `matrix` with L, where ``L L' = matrix``. The upper triangle is unchanged."""
    return _call_in_place(_POTRF, matrix)


def invert_cholesky(factor: np.ndarray) -> np.ndarray:
    """Overwrite the lower triangular `factor` L with the lower triangle of the inverse of ``L L'``."""
    return _call_in_place(_POTRI, factor)


def solve_triangular(factor: np.ndarray, right_hand_side: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Solve ``L x = b``, or ``L' x = b`` if `transposed`.

    Parameters
    ----------
    factor : ndarray of shape (size, size)
        L. Its upper triangle is ignored.
    right_hand_side : ndarray of shape (size,) or (size, column_count)
        b, which is not modified.
    transposed : bool
        Whether to solve with the transpose of L.
    """
    factor = np.ascontiguousarray(factor, np.float64)
    solution = np.array(right_hand_side, np.float64, order="C")
    if factor.shape != (len(solution), len(solution)):
        raise ValueError(f"a factor of shape {factor.shape} cannot solve a right-hand side of shape {solution.shape}")
    if solution.size:
        size = byref(c_int(len(solution)))
        column_count = byref(c_int(solution.size // len(solution)))
        flags = (b"R", b"U", b"T" if transposed else b"N", b"N")
        _TRSM(*flags, column_count, size, byref(c_double(1)), factor.ctypes, size, solution.ctypes, column_count)
    return solution
