from numba.core import caching

from catebench.core.jit import compile_cached


def test_function_compiles_without_writable_cache(monkeypatch):
    # Numba uses the first locator whose directory is writable.
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])

    def double_value(value):
        return 2 * value

    compiled = compile_cached(double_value)
    assert compiled(21) == 42
    assert compiled.stats.cache_path is None
