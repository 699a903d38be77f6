"""Simulations of the average effect's coverage, false positive rate, error and power. See docs/validity.md."""
