"""``catebench score MODEL FILE``: the effects of new rows, from a saved model."""

import argparse
from pathlib import Path

from catebench.api.cate import CATE
from catebench.api.loading import load
from catebench.cli.model_commands import create_model_parser, print_notes, print_warnings_as_notes, validate_output_path
from catebench.core.errors import CatebenchError
from catebench.persistence.archive import MLFLOW_MODEL_PATH
from catebench.reporting.csv import write_csv
from catebench.runner.table_inputs import build_row_keys, create_dialect, join_row_keys
from catebench.tabular.files import TableFiles
from catebench.tabular.values import format_values


def main(arguments: list[str]) -> None:
    """Run the command with the `arguments` that follow its name."""
    options = _parse_arguments(arguments)
    output_path = options.output or Path("effects.csv")
    if options.output is None and output_path.exists():
        raise CatebenchError(f"{output_path} exists: name the file to write with --output")

    model = load(options.model, trusted=options.trust)
    schema = model.encoder_.schema
    cost_columns = [options.cost] if options.cost else []
    if model.policy_ is None and (cost_columns or options.budget is not None):
        raise CatebenchError("--budget and --cost need a model that was saved with a policy")
    files = TableFiles(options.files, schema.names + options.id + cost_columns, create_dialect(vars(options)))
    validate_output_path(output_path, [*files.paths, options.model, options.model / MLFLOW_MODEL_PATH])
    experiment_column = _find_experiment_column(model, files) if options.experiment is None else None
    key_columns = options.id if experiment_column is None else [experiment_column, *options.id]
    text_columns = [name for name in key_columns if name not in schema.names] + schema.categorical_names
    frame = files.read_columns(schema.names + key_columns + cost_columns, text_columns, schema.names + cost_columns)
    print_notes(files.notices)

    experiment = options.experiment if experiment_column is None else frame[experiment_column]
    with print_warnings_as_notes():
        effects = model.effect_table(frame[schema.names], experiment=experiment, alpha=options.alpha)
        if (policy := model.policy_) is not None:
            cost = frame[options.cost] if options.cost else None
            if cost is None and policy.costs is None and policy.tree is None and options.budget is None:
                print_notes(["there is no action column, because the policy needs each row's cost: pass --cost"])
            else:
                effects["action"] = policy.predict(
                    frame[schema.names], experiment=experiment, cost=cost, budget=options.budget
                )
    write_csv(join_row_keys(build_row_keys(frame, options.id), effects), output_path)
    interval_clause = ""
    if model.interval_method_:
        interval_clause = f", with {100 * (1 - options.alpha):g}% {model.interval_method_} intervals,"
    print(f"Wrote the effects of {len(frame):,} rows{interval_clause} to {output_path}")


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = create_model_parser("score", "Write each row's estimated effect, with an interval, from a saved model.")
    parser.add_argument("-o", "--output", type=Path, help="the CSV file to write (default: a new effects.csv)")
    parser.add_argument("--id", action="append", default=[], metavar="COLUMN", help="a column to copy to the output")
    parser.add_argument("--alpha", type=float, default=0.05, help="intervals have level 1 - alpha (default: 0.05)")
    parser.add_argument("--budget", type=float, help="the most that the costs of the rows' actions may total")
    parser.add_argument("--cost", metavar="COLUMN", help="the cost of treating each row (default: the fitted costs)")
    return parser.parse_args(arguments)


def _find_experiment_column(model: CATE, files: TableFiles) -> str | None:
    """Return the model's experiment column, or None if `files` lack it and the model has a default experiment."""
    column = model.encoder_.column_roles.get("experiment")
    if column and files.has_column(column):
        return column
    if len(model.experiments_) > 1 and "" not in model.experiments_:
        raise CatebenchError(
            f"the rows have no column {column!r}: say with --experiment which of "
            f"{format_values(model.experiments_)} to use"
        )
    return None
