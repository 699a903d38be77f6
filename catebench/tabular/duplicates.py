"""Detection of duplicated rows, which narrow every interval."""

import numpy as np

from catebench.core.errors import CatebenchError

# By coincidence, this many distinct rows all have even counts with probability 2**-30.
_MIN_DISTINCT_ROW_COUNT = 30
_SCREENING_ROW_COUNT = 5000
_MIN_REPEATED_ROW_COUNT = 20
_MIN_REPEATED_FRACTION = 0.02
_MAX_COLLISION_PROBABILITY = 0.2  # that two random rows have the same outcome
_MIN_AGREEMENT = 0.95  # the fraction of pairs with equal outcomes, among pairs of rows that are otherwise equal
_ADVICE = "Remove the copies or, if they are repeated records of one unit, name the unit's column as `cluster`"


def check_duplicate_rows(x: np.ndarray, y: np.ndarray, stratum: np.ndarray) -> list[str]:
    """Reject a table that is a multiple of a smaller one, and report other repetitions that coincidence cannot explain.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, ...)
        Encoded covariates.
    y : float64 ndarray of shape (row_count,)
        Outcomes.
    stratum : int ndarray of shape (row_count,)
        The index of each row's pair of experiment and arm.

    Returns
    -------
    list of str
        At most one notice.
    """
    row_count = len(y)
    min_repeated_count = max(_MIN_REPEATED_ROW_COUNT, _MIN_REPEATED_FRACTION * row_count)
    outcome_counts = _count_values(y)
    may_be_multiple = np.gcd.reduce(np.concatenate([outcome_counts, np.bincount(stratum)])) > 1
    may_have_copies = (
        row_count - len(outcome_counts) >= min_repeated_count
        and np.square(outcome_counts / row_count).sum() <= _MAX_COLLISION_PROBABILITY
    )
    if may_have_copies and row_count > _SCREENING_ROW_COUNT:
        # Copies share their outcome, so a sample by outcome keeps them together.
        sample_mask = y <= np.quantile(y[:: row_count // _SCREENING_ROW_COUNT], _SCREENING_ROW_COUNT / row_count)
        sample_hashes = _hash_table(x[sample_mask], y[sample_mask], stratum[sample_mask])[1]
        may_have_copies = _count_values(sample_hashes).max() > 1
    if not may_be_multiple and not may_have_copies:
        return []
    pattern_hashes, row_hashes = _hash_table(x, y, stratum)
    row_counts = _count_values(row_hashes)
    copy_count = np.gcd.reduce(row_counts)
    if copy_count > 1 and len(row_counts) >= _MIN_DISTINCT_ROW_COUNT:
        raise CatebenchError(
            f"the table is duplicated: its {row_count:,} rows are {copy_count} copies of the same "
            f"{row_count // copy_count:,}, which would narrow every interval. {_ADVICE}"
        )
    repeated_count = row_count - len(row_counts)
    if not may_have_copies or repeated_count < min_repeated_count:
        return []
    if _count_pairs(row_counts) < _MIN_AGREEMENT * _count_pairs(_count_values(pattern_hashes)):
        return []
    return [
        f"{repeated_count:,} of {row_count:,} rows duplicate another row in every column used, which narrows every "
        f"interval. {_ADVICE}"
    ]


def _count_values(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_counts=True)[1]


def _count_pairs(group_sizes: np.ndarray) -> int:
    return int(group_sizes @ (group_sizes - 1)) // 2


def _hash_table(x: np.ndarray, y: np.ndarray, stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash each row without its outcome, and with it."""
    pattern_hashes = _hash_rows(x.reshape(len(y), -1).view(np.uint32), stratum)
    outcome_bits = (y + 0.0).view(np.uint32).reshape(len(y), 2)  # adding zero converts -0.0 to 0.0
    return pattern_hashes, _hash_rows(outcome_bits, pattern_hashes, seed=1)


def _hash_rows(words: np.ndarray, initial_hashes: np.ndarray, seed: int = 0) -> np.ndarray:
    """Combine `initial_hashes` with the uint32 matrix `words`, by a random linear map modulo 2**64."""
    multipliers = np.random.default_rng(seed).integers(2**64, size=words.shape[1] + 1, dtype=np.uint64) | np.uint64(1)
    return np.einsum("ij,j->i", words, multipliers[1:]) + initial_hashes.astype(np.uint64) * multipliers[0]
