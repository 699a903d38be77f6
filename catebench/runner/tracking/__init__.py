"""MLflow tracking: the connection, the runs, and the provenance that they record."""
