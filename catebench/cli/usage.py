"""The text of ``catebench --help``."""

import textwrap

from catebench.config.options import list_options

CONFIG_GROUPS = ("dgp", "learner", "transfer", "protocol", "network", "regressor", "preset")
ROW_SYNTAX = "LEARNER-TRANSFER, such as y-mlrw"

_USAGE_TEMPLATE = """\
catebench estimates who benefits from a treatment by borrowing strength from related experiments.

  catebench learner=y transfer=mlrw dgp=mnist                one run (or: python train.py ...)
  catebench -m learner=s,t transfer=none,mlrw dgp=gotv_rf    a sweep
  catebench preset=table1                                    a table or figure of the paper
  catebench dgp=table dgp.path=tests.csv ...                 your own experiments
  catebench score --help                                     effects for new rows, from a saved model
  catebench adapt --help                                     a saved model on a new experiment
  catebench ui                                               the MLflow UI

Choose with group=name:

{choices}

Set any of these with key=value, such as network.steps=500:
"""


def format_usage() -> str:
    """Return the example commands and the options of each config group."""
    choices = {group: ", ".join(list_options(group)) for group in CONFIG_GROUPS}
    choices["row"] = f"{ROW_SYNTAX}, to sweep chosen pairs"
    wrapper = textwrap.TextWrapper(width=118, initial_indent="  ", subsequent_indent=" " * 12)
    lines = [wrapper.fill(f"{group + ':':10}{options}") for group, options in choices.items()]
    return _USAGE_TEMPLATE.format(choices="\n".join(lines))
