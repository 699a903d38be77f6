"""Tabular input: file readers, column validation, and encoding for estimators."""
