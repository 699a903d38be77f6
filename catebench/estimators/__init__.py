"""The fit/effect interface, and the estimators behind it."""
