import pytest

from catebench.runner.table_inputs import read_table_input
from catebench.runner.table_job import fit_table_model


@pytest.fixture
def analyze_table(make_table_config):
    """Return a function that fits and analyzes a table as `dgp=table` does. It takes the arguments of `configure`."""

    def analyze(table, *arguments, **settings):
        config = make_table_config(table, *arguments, **settings)
        dgp = config["dgp"]
        model, _ = fit_table_model(read_table_input(dgp).table, config)
        return model.analyze(target=dgp["target"], goal=dgp["goal"], cost=dgp["cost"], folds=dgp["folds"])

    return analyze
