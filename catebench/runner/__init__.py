"""Execution of composed configs: single runs and sweeps, with their result cache and MLflow tracking."""
