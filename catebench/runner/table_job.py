"""``dgp=table``: from a user's files to effects, a report and a saved model."""

import hashlib
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from catebench.analysis.findings import Analysis
from catebench.api.cate import CATE
from catebench.api.methods import instantiate_method
from catebench.api.routing import EXTRAPOLATED_COLUMN, ContrastRouter
from catebench.api.scores import get_table
from catebench.benchmark.results import SCHEMA_VERSION
from catebench.config.options import Config
from catebench.core.errors import NotSerializableError
from catebench.inference.cautions import DesignWarning
from catebench.reporting.csv import write_csv
from catebench.reporting.score_table import build_policy_table, build_score_table, build_weight_table, collect_scores
from catebench.reporting.summary_text import print_analysis
from catebench.reporting.table_report import write_table_report
from catebench.runner.table_inputs import TableInput, get_table_order, join_row_keys, read_table_input, sort_by_content
from catebench.tabular.encoder import EncodedTable
from catebench.tabular.values import Labels

if TYPE_CHECKING:
    from catebench.runner.tracking.runs import TrackedRun

_MAX_DATA_TAG_LENGTH = 1000
_ANALYSIS_KEYS = ("target", "goal", "budget", "max_depth", "subgroups", "estimand", "folds")
_GROUND_TRUTH_COLUMNS = ("mse", "mse_zero", "ate_error", "coverage")


def run_table_job(config: Config, directory: Path, run: "TrackedRun", console: Console) -> float | None:
    """Read, fit, analyze and write.

    Parameters
    ----------
    config : dict
        The run's config, whose ``dgp`` section is that of ``dgp=table``.
    directory : Path
        The existing output directory.
    run : TrackedRun
        Receives the tags, metrics and artifacts.
    console : Console
        Receives the answers.

    Returns
    -------
    float or None
        `Analysis.observed_loss`, the objective of a hyperparameter search.
    """
    dgp = config["dgp"]
    table_input = read_table_input(dgp)
    input_paths = table_input.paths
    file_names = ", ".join(path.name for path in input_paths)
    run.set_tags({"data": file_names[:_MAX_DATA_TAG_LENGTH], "data_digest": _hash_files(input_paths)})
    model, fit_seconds = fit_table_model(table_input.table, config)
    order = get_table_order(table_input.table)
    with warnings.catch_warnings(action="ignore", category=DesignWarning):  # they are printed with the answers
        cost = _take_costs(table_input.cost, order)
        analysis = model.analyze(cost=cost, **{key: dgp[key] for key in _ANALYSIS_KEYS})
        results = _build_result_table(model, dgp["name"], input_paths, fit_seconds)

    # The answers come first, because the rows' intervals may need a slow bootstrap.
    scores = build_score_table(analysis)
    output_paths = [
        write_table_report(analysis, directory / "report.html", input_paths),
        write_csv(scores, directory / "scores.csv"),
        write_csv(results, directory / "results.csv"),
    ]
    for name, table in (("policy.csv", build_policy_table(analysis)), ("weights.csv", build_weight_table(analysis))):
        if not table.empty:
            output_paths.append(write_csv(table, directory / name))
    run.log_files(*output_paths)
    run.log_table(scores, "scores")
    run.log_table(results, "average_effects")
    run.log_metrics({"fit_seconds": fit_seconds} | _collect_metrics(analysis))
    print_analysis(analysis, console)

    # Not logged to MLflow, whose server others may read: this file has one line per person.
    model.policy_ = analysis.decision.policy
    effects = _build_effect_table(model, table_input, order)
    output_paths.append(write_csv(effects, directory / "effects.csv"))
    model_directory = directory / "model"
    try:
        model.save_mlflow(model_directory)
        run.log_directory(model_directory, "model")
        output_paths.append(model_directory)
    except NotSerializableError as error:
        console.print(Text(f"No model was saved: {error}"))
    if model.interval_method_:
        console.print(f"The intervals in effects.csv are {model.interval_method_} intervals.", highlight=False)
    if extrapolated_count := int(effects[EXTRAPOLATED_COLUMN].sum()):
        console.print(
            Text(
                f"The column {EXTRAPOLATED_COLUMN} of effects.csv flags {extrapolated_count:,} of {len(effects):,} "
                "rows, whose covariates are far from the others' or all blank."
            )
        )
    console.print(Text(f"Wrote {', '.join(path.name for path in output_paths)} in {directory}"), soft_wrap=True)
    return analysis.observed_loss


def fit_table_model(table: EncodedTable, config: Config) -> tuple[CATE, float]:
    """Fit the method of `config` to `table`, whatever its row order. Return the model and the seconds of the fit."""
    model = CATE(config["learner"]["name"], config["transfer"]["name"], seed=config["seed"])
    if not config["dgp"]["intervals"]:
        model.set_params(bootstrap=0)
    elif config.get("bootstrap"):
        model.set_params(bootstrap=config["bootstrap"])
    sorted_table = sort_by_content(table)
    start_time = time.perf_counter()
    model.fit_encoded(sorted_table, instantiate_method(config))
    return model, time.perf_counter() - start_time


def _hash_files(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def _build_result_table(model: CATE, dgp_name: str, input_paths: list[Path], fit_seconds: float) -> pd.DataFrame:
    """Join the columns of a benchmark's results.csv, empty where they need true effects, to the model's summary."""
    summary = model.summary().replace([-np.inf, np.inf], np.nan)  # the cells of a missing interval are empty
    data_name = input_paths[0].name
    if len(input_paths) > 1:
        data_name += f" and {len(input_paths) - 1} more"
    benchmark_columns = {
        "dgp": dgp_name,
        "learner": model.learner,
        "transfer": model.transfer,
        "experiment": summary.pop("experiment"),
        "n_train": summary["n_treated"] + summary["n_control"],
        "seed": model.seed,
        "data": data_name,
        **dict.fromkeys(_GROUND_TRUTH_COLUMNS, np.nan),
        "fit_seconds": fit_seconds,
    }
    return pd.concat([pd.DataFrame(benchmark_columns), summary], axis=1).assign(schema_version=SCHEMA_VERSION)


def _build_effect_table(model: CATE, table_input: TableInput, order: np.ndarray) -> pd.DataFrame:
    """Build effects.csv. `order` is the permutation of the input's rows that `model` was fitted to."""
    table = table_input.table
    keys = table_input.row_keys
    if table.experiments != [""]:
        keys = keys.assign(experiment=pd.Categorical.from_codes(table.experiment, table.experiments))
    router = ContrastRouter(model.contrasts_, model.encoder_)
    effects = router.build_effect_table(table.x, Labels(table.experiment, table.experiments), is_blank=table.is_blank)
    inverse_order = np.argsort(order)
    if model.policy_ is not None:
        sorted_table = get_table(model.contrasts_[0])
        actions = model.policy_.predict_table(sorted_table, _take_costs(table_input.cost, order))
        effects["action"] = actions[inverse_order]
    scores = model.get_scores().drop(columns="experiment", errors="ignore").take(inverse_order)
    return join_row_keys(keys, pd.concat([effects, scores.reset_index(drop=True)], axis=1))


def _take_costs(cost: Any, order: np.ndarray) -> Any:
    if isinstance(cost, dict):
        return {arm: _take_costs(value, order) for arm, value in cost.items()}
    return cost.take(order) if isinstance(cost, pd.Series) else cost


def _collect_metrics(analysis: Analysis) -> dict[str, float]:
    metrics = {} if analysis.observed_loss is None else {"observed_loss": analysis.observed_loss}
    # A user's labels may be invalid in a metric name, so the treatments are numbered in the order of scores.csv.
    for arm_number, treatment in enumerate(analysis.treatments, 1):
        prefix = f"arm{arm_number}/" if len(analysis.treatments) > 1 else ""
        metrics |= {prefix + name: estimate.value for name, estimate in collect_scores(treatment.overall).items()}
    return metrics
