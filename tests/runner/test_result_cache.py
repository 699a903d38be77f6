from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catebench.core.cache import compute_digest
from catebench.runner.result_cache import ResultCache

LEAVES = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary())
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner), max_leaves=8)


@given(VALUES)
def test_cached_value_round_trips(tmp_path_factory, value):
    directory = tmp_path_factory.mktemp("outputs")
    array = np.arange(6, dtype=np.float32).reshape(2, 3).T
    ResultCache(directory, "digest").get_or_compute("key", lambda: [value, array])
    cached_value, cached_array = ResultCache(directory, "digest").get_or_compute("key", pytest.fail)
    assert cached_value == value
    assert compute_digest(cached_array) == compute_digest(array) != compute_digest(array.T)


def test_concurrent_workers_compute_value_once(tmp_path):
    caches = [ResultCache(tmp_path, "digest") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda cache: cache.get_or_compute("key", lambda: np.arange(10**6)).sum(), caches))
    assert len(set(sums)) == 1
    assert sum(len(cache.computed_keys) for cache in caches) == 1


def test_failed_computation_is_not_cached(tmp_path):
    cache = ResultCache(tmp_path, "digest")
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("key", lambda: 1 / 0)
    assert cache.get_or_compute("key", lambda: 1) == 1


def test_truncated_entry_is_recomputed(tmp_path):
    cache = ResultCache(tmp_path, "digest")
    cache.get_or_compute("key", lambda: 1)
    path = cache.directory / "key.npz"
    path.write_bytes(path.read_bytes()[:-30])
    assert cache.get_or_compute("key", lambda: 2) == 2
