"""``catebench adapt MODEL FILE``: add a new experiment to a saved model, without the earlier experiments' rows."""

import argparse
from pathlib import Path

from catebench.api.loading import load
from catebench.cli.model_commands import create_model_parser, print_notes, print_warnings_as_notes, validate_output_path
from catebench.runner.table_inputs import (
    create_dialect,
    list_label_columns,
    list_number_columns,
    list_setting_columns,
    resolve_setting_columns,
)
from catebench.tabular.files import TableFiles, get_file_labels
from catebench.tabular.missing import MISSING_POLICIES
from catebench.tabular.values import parse_number

_OVERRIDABLE_ROLES = ("outcome", "treatment", "cluster")
_ROLES = (*_OVERRIDABLE_ROLES, "weight", "received")
_PRINTED_COLUMNS = ["experiment", "arm", "n_treated", "n_control", "ate", "ate_low", "ate_high"]


def main(arguments: list[str]) -> None:
    """Run the command with the `arguments` that follow its name."""
    options = _parse_arguments(arguments)
    model = load(options.model, trusted=options.trust)
    schema = model.encoder_.schema
    overrides = {role: getattr(options, role) for role in _ROLES if getattr(options, role)}
    columns_by_role = model.encoder_.column_roles | overrides
    files = TableFiles(options.files, [*columns_by_role.values(), *schema.names], create_dialect(vars(options)))
    validate_output_path(options.output, files.paths)
    if options.experiment is not None or not files.has_column(columns_by_role.get("experiment", "")):
        columns_by_role.pop("experiment", None)
    label_columns = [name for name in list_label_columns(columns_by_role) if name not in schema.names]
    frame = files.read_columns(
        [*columns_by_role.values(), *schema.names, *list_setting_columns(options.propensity)],
        label_columns + schema.categorical_names,
        list_number_columns(columns_by_role, model.encoder_.success_label) + schema.names,
    )
    print_notes(files.notices)

    columns = {role: frame[name] for role, name in columns_by_role.items()}
    default_experiment = get_file_labels(frame) if options.experiment is None else options.experiment
    previous_experiments = model.experiments_
    with print_warnings_as_notes():
        model.adapt(
            columns["outcome"],
            columns["treatment"],
            frame[schema.names],
            experiment=columns.get("experiment", default_experiment),
            propensity=resolve_setting_columns(options.propensity, frame),
            cluster=columns.get("cluster"),
            sample_weight=columns.get("weight"),
            received=columns.get("received"),
            missing=options.missing,
        )
    model.save(options.output)
    summary = model.summary()
    new_summary = summary[~summary["experiment"].isin(previous_experiments)]
    print(new_summary[_PRINTED_COLUMNS].to_string(index=False))
    print(f"Saved the model to {options.output}")


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = create_model_parser("adapt", "Add a new experiment to a saved model, and save the result.")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the model file to write")
    for role in _OVERRIDABLE_ROLES:
        parser.add_argument(f"--{role}", metavar="COLUMN", help="(default: the column that the model was fitted with)")
    parser.add_argument(
        "--propensity", type=_parse_propensity, help="a number, a column or 'randomized' (default: estimated)"
    )
    parser.add_argument("--weight", metavar="COLUMN", help="of sampling weights")
    parser.add_argument("--received", metavar="COLUMN", help="that says whether each row took the treatment")
    parser.add_argument(
        "--missing", choices=MISSING_POLICIES, default="error", help="for rows without a treatment or an outcome"
    )
    return parser.parse_args(arguments)


def _parse_propensity(text: str) -> float | str:
    number = parse_number(text)
    return text if number is None else number
