"""Benchmark data: the data-generating processes (DGPs) and the public data sets."""
