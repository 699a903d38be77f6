"""Adapters for other packages' estimators. The packages are optional, and their fits cannot be saved."""
