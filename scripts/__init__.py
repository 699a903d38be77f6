"""Benchmarks and checks behind the figures in the docs."""
