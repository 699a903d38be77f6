"""Record the seeded outputs of every method, and compare later code with them exactly.

python scripts/record_outputs.py record DIRECTORY [PATTERN...]     write one JSON file per case
python scripts/record_outputs.py compare DIRECTORY [PATTERN...]    exit with status 1 if any case differs
python scripts/record_outputs.py list [PATTERN...]                 print the case names

A PATTERN is an fnmatch pattern of case names, such as 'neural/*'. Recordings are valid only on the machine and with the
library versions that made them. The `command/` cases on IHDP, ACIC, Michigan and full MNIST need CATEBENCH_DATA.

Only the documented interface may be used here, so that the script runs unchanged on both sides of a refactoring.
"""

import argparse
import difflib
import html
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import catebench

Outputs = dict[str, Any]  # numbers, arrays, frames and text, by name
Recording = dict[str, list]  # flat lists of floats or of strings, by name
Dataset = dict[str, Any]  # keyword arguments of `CATE.fit`

TRAIN_SCRIPT = Path(__file__).resolve().parent.parent / "train.py"
COMMAND_TIMEOUT_SECONDS = 600
QUERY_ROW_COUNT = 12
MAX_PRINTED_DIFFERENCES = 8

NETWORK = {"hidden": [8, 8], "steps": 40}
REPTILE = NETWORK | {"meta_steps": 6, "inner_steps": 3}
CNN = {"channels": [3, 4], "hidden": [8], "steps": 10}
BART = {"trees": 10, "burn_in": 30, "draws": 30}
BCF = {"baseline_trees": 8, "effect_trees": 5, "own_trees": 3, "large_trees": 2, "burn_in": 30, "draws": 20}
GP = {"inducing": 12, "block": 60, "blocks": 2, "steps": 5}
BAYES_NET = {"steps": 20, "features": 6, "kinds": 4}
SMALL_MEMBERS = [
    {"learner": "terms", "transfer": "hierarchical", "settings": {"terms": 10}},
    {"learner": "bcf", "transfer": "hierarchical", "settings": BCF},
    {"learner": "index", "settings": {"steps": 5}},
    {"learner": "gp", "settings": GP},
]


def simulate_dataset(
    row_counts: tuple[int, ...] = (120, 90, 100),
    *,
    seed: int = 0,
    prefix: str = "site",
    outcome: str = "continuous",
    covariates: str = "array",
    propensity: str = "estimated",
    confounding: float = 0.3,
    clustered: bool = False,
    multi_arm: bool = False,
) -> Dataset:
    """Simulate one experiment per entry of `row_counts`, with nonlinear outcomes and propensities.

    `outcome` is "continuous", "binary", "heavy_tailed" or "zero_inflated". `covariates` is "array", "frame", "images"
    or "none". `propensity` is "estimated", "known", "constant" or "randomized".
    """
    rng = np.random.default_rng(seed)
    experiment_indices = np.repeat(np.arange(len(row_counts)), row_counts)
    row_count = len(experiment_indices)
    x = rng.normal(size=(row_count, 4))
    x[:, 3] = x[:, 3] > 0
    cluster_indices = np.arange(row_count) // (2 if clustered else 1)
    confounder = x[:, 0] + np.cos(2 * x[:, 1]) + 1.5 * (x[:, 0] * x[:, 2] > 0) - 0.9
    probability = (1 / (1 + np.exp(-confounding * confounder))).clip(0.1, 0.9)
    if propensity in ("constant", "randomized") or multi_arm:
        probability = np.full(row_count, 0.6)
    probability = probability[cluster_indices]  # constant within a cluster
    treated = (rng.random(row_count)[cluster_indices] < probability).astype(int)
    effect = 1 + x[:, 1] + 0.5 * x[:, 3] + 0.2 * experiment_indices
    noise = rng.standard_t(2, row_count) if outcome == "heavy_tailed" else rng.normal(size=row_count)
    y = 2 * confounder + treated * effect + 0.5 * noise

    dataset: Dataset = {"T": treated, "X": x}
    if multi_arm:
        # The second experiment lacks arm B.
        is_arm_b = (treated == 1) & (rng.random(row_count) < 0.5) & (experiment_indices != 1)
        y = y + is_arm_b * x[:, 2]
        dataset |= {"T": np.array(["control", "A", "B"])[treated + is_arm_b], "control": "control"}
    if outcome == "binary":
        y = (y + rng.logistic(size=row_count) > 0.5).astype(int)
    elif outcome == "zero_inflated":
        y = np.where(y > 1, np.exp(y / 3), 0)
    dataset["Y"] = y
    dataset["experiment"] = np.array([f"{prefix}{index}" for index in experiment_indices])
    if clustered:
        dataset["cluster"] = cluster_indices
    if propensity != "estimated":
        dataset["propensity"] = {"known": probability, "constant": 0.6, "randomized": "randomized"}[propensity]
    if covariates == "frame":
        dataset |= {"X": make_mixed_frame(x, rng), "categorical": ["postcode"]}
    elif covariates == "images":
        dataset["X"] = make_images(x, rng)
    elif covariates == "none":
        dataset["X"] = None
    return dataset


def make_mixed_frame(x: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Express `x` as numbers, dates, categories, booleans and yes/no text, with missing values."""
    row_count = len(x)
    frame = pd.DataFrame(
        {
            "income": 50_000 + 10_000 * x[:, 0],
            "joined": pd.Timestamp("2022-06-01") + pd.to_timedelta(np.round(200 * x[:, 1]), unit="D"),
            "region": np.array(["north", "east", "south"])[np.digitize(x[:, 2], [-0.5, 0.5])],
            "member": x[:, 3] > 0,
            "newsletter": rng.choice(["yes", "no"], row_count),
            "postcode": rng.choice([1010, 2020, 3030], row_count),
        }
    )
    for column in ("income", "joined", "region"):
        frame[column] = frame[column].mask(rng.random(row_count) < 0.08)
    return frame


def make_images(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return images [rows, 1, 16, 16] with one column of `x` as the mean of each quadrant."""
    quadrants = x.reshape(-1, 1, 2, 2).repeat(8, axis=2).repeat(8, axis=3)
    return quadrants + rng.normal(0, 0.2, quadrants.shape)


def query_model(model: Any, x: Any, prefix: str) -> Outputs:
    """Call every prediction method of a fitted `CATE`, for each experiment and arm."""
    summary = model.summary()
    outputs: Outputs = {"summary": summary, "interval_method": str(model.interval_method_)}
    for experiment, arm in zip(summary["experiment"], summary["arm"], strict=True):
        selection = {"experiment": experiment, "arm": arm}
        key = f"{experiment}/{arm}"
        outputs[f"{key}/effect"] = model.effect(x, **selection)
        outputs[f"{key}/ate"] = model.ate(**selection)
        outputs[f"{key}/ate_interval"] = model.ate_interval(**selection, alpha=0.2)
        if x is not None:
            outputs[f"{key}/mean_effect"] = model.ate(x, **selection)
        if model.interval_method_:
            outputs[f"{key}/effect_interval"] = model.effect_interval(x, **selection, alpha=0.2)
    for experiment in model.experiments_:
        outputs[f"{experiment}/effect_table"] = model.effect_table(x, experiment=experiment)
    return {f"{prefix}/{name}": value for name, value in outputs.items()}


def run_cate_case(learner: str, transfer: str, settings: dict[str, Any], **data_options: Any) -> Outputs:
    """Fit and query a model, query it after `save` and `load`, then adapt it and query it again."""
    dataset = simulate_dataset(**data_options)
    data_options["row_counts"] = (110,)
    new_dataset = simulate_dataset(seed=1, prefix="new", **data_options)
    new_dataset.pop("control", None)
    new_dataset.pop("categorical", None)
    x = None if new_dataset["X"] is None else new_dataset["X"][:QUERY_ROW_COUNT]
    model = catebench.CATE(learner, transfer, **{"seed": 3, "bootstrap": 2} | settings).fit(**dataset)
    outputs = query_model(model, x, "fitted")
    if not learner.startswith("econml"):  # external estimators cannot be saved
        with tempfile.TemporaryDirectory() as directory:
            model.save(Path(directory, "model.catebench"))
            outputs |= query_model(catebench.load(Path(directory, "model.catebench")), x, "loaded")
    try:
        model.adapt(**new_dataset)
    except catebench.CatebenchError:
        return outputs | {"adapted": "refused"}
    return outputs | query_model(model, x, "adapted")


def run_bart_case(settings: dict[str, Any], **data_options: Any) -> Outputs:
    """Fit `BART` with `settings`, and return its outputs."""
    dataset = simulate_dataset((200,), **data_options)
    model = catebench.BART(seed=3, **BART | settings).fit(dataset["X"], dataset["Y"])
    x = dataset["X"][:QUERY_ROW_COUNT] + 0.1
    outputs = {"predict": model.predict(x), "interval": model.predict_interval(x), "draws": model.predict_draws(x)}
    outputs["diagnostics"] = json.dumps(model.diagnostics_, default=float, sort_keys=True)
    if data_options.get("outcome") != "binary":
        outputs["sigma"] = model.sigma_
        outputs["noise_interval"] = model.predict_interval(x, alpha=0.2, noise=True)
    return outputs


def run_causal_bart_case(settings: dict[str, Any], stratified: bool = False, **data_options: Any) -> Outputs:
    """Fit `CausalBART` with `settings`, and return its outputs."""
    dataset = simulate_dataset((100, 100), **data_options)
    strata = dataset.pop("experiment")
    model = catebench.CausalBART(seed=3, **BART | settings).fit(**dataset)
    test = model.permutation_test(permutations=9, strata=strata if stratified else None)
    return {
        "effect": model.effect(),
        "effect_interval": model.effect_interval(),
        "effect_draws": model.effect_draws(dataset["X"][:QUERY_ROW_COUNT] + 0.1),
        "summary": model.summary().reset_index(),
        "permutation/p_value": test.p_value,
        "permutation/observed": test.observed,
        "permutation/null": test.null,
    }


def run_train_script(arguments: str, directory: Path) -> tuple[str, Path]:
    """Run train.py in `directory`, and return its standard output and the directory of its run or sweep."""
    environment = os.environ | {"CATEBENCH_OFFLINE": "1", "COLUMNS": "1000", "NO_COLOR": "1"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    command = [sys.executable, str(TRAIN_SCRIPT), *arguments.split(), f"output_dir={directory / 'outputs'}"]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
    )
    if process.returncode:
        raise RuntimeError(f"train.py {arguments} exited with status {process.returncode}: {process.stderr}")
    (run_directory,) = [*directory.glob("outputs/runs/*"), *directory.glob("outputs/sweeps/*")]
    return process.stdout, run_directory


def read_result_files(run_directory: Path) -> Outputs:
    """Read the CSV files, without `fit_seconds`, and the Markdown and LaTeX tables of a run or a sweep."""
    outputs: Outputs = {}
    for path in sorted(run_directory.glob("*.csv")):
        frame = pd.read_csv(path)
        outputs[path.name] = frame.drop(columns="fit_seconds", errors="ignore")
    for path in sorted([*run_directory.glob("*.md"), *run_directory.glob("*.tex")]):
        outputs[path.name] = path.read_text(encoding="utf-8")
    return outputs


def extract_visible_text(page: str) -> str:
    """Return the text of an HTML page, one line per heading, paragraph, caption or table row."""
    page = re.sub(r"<(head|style|script|svg)\b.*?</\1>", "", page, flags=re.DOTALL)
    blocks = re.split(r"</(?:h\d|p|tr|li|figcaption|caption)>", page)
    lines = [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", block)).split()) for block in blocks]
    return "\n".join(filter(None, lines))


def run_benchmark_case(arguments: str) -> Outputs:
    """Run a benchmark command with `arguments`, and return its output files."""
    with tempfile.TemporaryDirectory() as directory:
        return read_result_files(run_train_script(arguments, Path(directory))[1])


def run_table_case(arguments: str, **data_options: Any) -> Outputs:
    """Run `dgp=table` on a simulated CSV file, and collect its files, printed answers, report and model."""
    dataset = simulate_dataset(covariates="frame", **data_options)
    columns = {name: dataset[name] for name in ("Y", "T", "experiment", "cluster", "propensity") if name in dataset}
    frame = dataset["X"].assign(**columns, customer=np.arange(len(dataset["Y"])))
    arguments += " dgp=table dgp.path=input.csv dgp.outcome=Y dgp.treatment=T dgp.categorical=[postcode]"
    arguments += f" dgp.covariates=[{','.join(dataset['X'].columns)}]"
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "input.csv"), index=False)
        stdout, run_directory = run_train_script(arguments, Path(directory))
        outputs = read_result_files(run_directory)
        lines = [line.strip() for line in stdout.splitlines() if Path(directory).name not in line]
        outputs["stdout"] = "\n".join(filter(None, lines))
        outputs["report.html"] = extract_visible_text((run_directory / "report.html").read_text(encoding="utf-8"))
        model = catebench.load(run_directory / "model")
        x = dataset["X"][:QUERY_ROW_COUNT]
        outputs["model"] = model.effect_table(x, experiment=model.experiments_[0] or None)
    return outputs


def build_cases() -> dict[str, Callable[[], Outputs]]:
    """Return each case's function by the case's name."""
    cases: dict[str, Callable[[], Outputs]] = {}

    def add_cate_case(name: str, settings: dict[str, Any], **data_options: Any) -> None:
        """`name` is FAMILY/LEARNER-TRANSFER, optionally followed by -DESCRIPTION."""
        learner, transfer, *_ = name.split("/")[1].split("-")
        cases[name] = partial(run_cate_case, learner, transfer, settings, **data_options)

    add_cate_case("neural/s-none", NETWORK)
    add_cate_case("neural/s-multi_head-binary", NETWORK, outcome="binary")
    add_cate_case("neural/s-sf_reptile_paper", REPTILE)
    add_cate_case("neural/s-frozen", NETWORK | {"layers": 1})
    add_cate_case("neural/t-none-no_early_stopping", NETWORK | {"early_stopping": False, "averaging": False})
    add_cate_case("neural/t-pooled-binary", NETWORK, outcome="binary")
    add_cate_case("neural/t-warm", NETWORK | {"source": 2})
    add_cate_case("neural/t-joint-frame", NETWORK, covariates="frame")
    add_cate_case("neural/t-joint_paper", NETWORK)
    add_cate_case("neural/t-mlrw_paper", REPTILE | {"meta_batch": 1})
    add_cate_case("neural/t-sf_reptile_one_rate", REPTILE)
    add_cate_case("neural/t-multi_head-multi_arm", NETWORK, multi_arm=True)
    add_cate_case("neural/t-multi_head-images", CNN, covariates="images")
    add_cate_case("neural/x-none-known_propensity", NETWORK, propensity="known")
    add_cate_case("neural/x-frozen", NETWORK)
    add_cate_case("neural/x-sf_reptile-binary", REPTILE, outcome="binary")
    add_cate_case("neural/r-none", NETWORK | {"folds": 3})
    add_cate_case("neural/r-warm-clusters", NETWORK, clustered=True)
    add_cate_case("neural/r-joint-known_propensity", NETWORK, propensity="known")
    add_cate_case("neural/y-none-binary", NETWORK, outcome="binary")
    add_cate_case("neural/y-pooled", NETWORK)
    add_cate_case("neural/y-multi_head_paper", NETWORK)
    add_cate_case("neural/y-sf_reptile", REPTILE)
    add_cate_case("neural/y-mlrw-images", REPTILE | CNN, covariates="images")
    add_cate_case("neural/dr-none-known_propensity", NETWORK, propensity="known")
    add_cate_case("neural/dr-mlrw-clusters", REPTILE, clustered=True)
    add_cate_case("neural/dr-multi_head", NETWORK | {"layers": 1})

    bayesian_settings: dict[str, dict[str, Any]] = {"terms": {}, "index": {}, "gp": GP, "bayes_net": BAYES_NET}
    for learner, settings in bayesian_settings.items():
        add_cate_case(f"bayesian/{learner}-none", settings)
        add_cate_case(f"bayesian/{learner}-pooled-frame", settings, covariates="frame")
        add_cate_case(f"bayesian/{learner}-hierarchical", settings)
        add_cate_case(f"bayesian/{learner}-hierarchical-binary", settings, outcome="binary")
    add_cate_case("bayesian/terms-hierarchical-clusters", {}, clustered=True, propensity="known")
    add_cate_case("bayesian/terms-hierarchical-multi_arm", {}, multi_arm=True)
    add_cate_case("bayesian/terms-none-zero_inflated", {}, outcome="zero_inflated")
    add_cate_case("bayesian/index-hierarchical-heavy_tailed", {}, outcome="heavy_tailed")
    add_cate_case("bayesian/index-none-student", {"noise": "student"})
    add_cate_case("bayesian/gp-none-exact", GP | {"exact": True})
    add_cate_case("bayesian/gp-hierarchical-exact", GP | {"exact": True})
    add_cate_case("bayesian/bayes_net-hierarchical-images", BAYES_NET, covariates="images")

    add_cate_case("trees/bart-none", BART)
    add_cate_case("trees/bart-none-binary", BART | {"chains": 2}, outcome="binary", propensity="known")
    add_cate_case("trees/bart-pooled-frame", BART | {"sparsity": 2, "propensity": False}, covariates="frame")
    add_cate_case("trees/bcf-none", BCF)
    add_cate_case("trees/bcf-none-clusters", BCF, clustered=True, propensity="known")
    add_cate_case("trees/bcf-pooled", BCF | {"sparsity": None, "propensity": False})
    add_cate_case("trees/bcf-hierarchical", BCF, confounding=1.0)
    add_cate_case("trees/bcf-hierarchical-binary", BCF, outcome="binary")
    add_cate_case("trees/bcf-hierarchical-multi_arm", BCF, multi_arm=True)
    for learner in ("s_rf", "t_rf"):
        add_cate_case(f"trees/{learner}-none", {"trees": 8})
        add_cate_case(f"trees/{learner}-pooled-binary", {"trees": 8, "min_leaf": 3}, outcome="binary")
    cases["trees/BART-continuous"] = partial(run_bart_case, {"chains": 2, "thin": 2})
    cases["trees/BART-binary"] = partial(run_bart_case, {"sparsity": 2}, outcome="binary")
    cases["trees/CausalBART-confounded"] = partial(run_causal_bart_case, {"chains": 2}, confounding=1.0)
    cases["trees/CausalBART-binary-clusters-strata"] = partial(
        run_causal_bart_case, {}, stratified=True, outcome="binary", clustered=True, propensity="known"
    )

    members = {"members": SMALL_MEMBERS}
    add_cate_case("stacking/auto-auto-default_members", {}, row_counts=(110, 100))
    add_cate_case("stacking/auto-auto-binary", members, outcome="binary")
    add_cate_case("stacking/auto-auto-clusters", members | {"folds": 3}, clustered=True, propensity="known")
    add_cate_case("stacking/auto-auto-multi_arm", members, multi_arm=True, covariates="frame")
    add_cate_case("stacking/auto-auto-single_experiment", members, row_counts=(150,), outcome="heavy_tailed")
    add_cate_case("stacking/auto-none", members)
    add_cate_case("stacking/auto-pooled", members)
    image_member = {"learner": "bayes_net", "transfer": "hierarchical", "inputs": "images", "settings": BAYES_NET}
    add_cate_case("stacking/auto-auto-images", {"members": [image_member]}, covariates="images")

    for learner in ("zero", "constant", "t_lm"):
        add_cate_case(f"baseline/{learner}-none", {"bootstrap": 5})
        add_cate_case(f"baseline/{learner}-pooled-binary", {}, outcome="binary")
    add_cate_case("baseline/constant-none-images", {}, covariates="images")
    add_cate_case("baseline/t_lm-none-no_bootstrap", {"bootstrap": 0})

    for transfer in ("none", "pooled", "indicators"):
        add_cate_case(f"external/econml-{transfer}", {}, row_counts=(120, 90))
        add_cate_case(f"external/econml_x-{transfer}", {"bootstrap": 0}, row_counts=(120, 90))

    # From 200 rows per experiment, the nuisance models include curves and boosted trees.
    confounded: dict[str, Any] = {"row_counts": (2500, 400), "confounding": 1.2}
    add_cate_case("inference/t_lm-none-confounded", {}, **confounded)
    add_cate_case("inference/t_lm-none-confounded_binary", {}, outcome="binary", **confounded)
    add_cate_case("inference/t_lm-none-confounded_clusters", {}, clustered=True, **confounded)
    add_cate_case("inference/t_lm-none-known_propensity", {}, propensity="known", **confounded)
    add_cate_case("inference/t_lm-none-constant_propensity", {}, propensity="constant", **confounded)
    add_cate_case("inference/t_lm-none-randomized", {}, propensity="randomized", **confounded)
    add_cate_case("inference/t_lm-none-multi_arm", {}, multi_arm=True, row_counts=(900, 400))
    add_cate_case("inference/t_lm-none-small_experiments", {}, row_counts=(14, 20, 30))
    add_cate_case("inference/constant-none-no_covariates", {}, covariates="none")

    add_cate_case("tabular/t_lm-none-frame", {}, covariates="frame")
    add_cate_case("tabular/t_lm-pooled-frame_binary", {}, covariates="frame", outcome="binary", clustered=True)
    add_cate_case("tabular/t_rf-none-frame_multi_arm", {"trees": 5}, covariates="frame", multi_arm=True)

    network = "network.hidden=[8,8] network.steps=30"
    reptile = "transfer.meta_steps=4 transfer.inner_steps=2"
    sites = "dgp=sites dgp.experiments=4 dgp.rows=120 dgp.test_rows=50"
    new_experiment = "protocol=new_experiment protocol.sizes=[40,100] protocol.targets=2"
    mnist = "dgp=mnist dgp.experiments=3 dgp.rows=100 dgp.test_rows=30"
    benchmarks = {
        "mnist_5k-y-mlrw": f"{mnist} dgp.images=5k learner=y transfer=mlrw {network} {reptile} {new_experiment}",
        "mnist_full-constant": f"{mnist} dgp.images=full learner=constant protocol=all_experiments",
        "sites-bootstrap": f"{sites} learner=t transfer=multi_head {network} {new_experiment} bootstrap=2 repeats=2",
        "sites-holdout": f"{sites} dgp.outcome=binary dgp.effect=step dgp.confounding=1 learner=terms"
        " transfer=hierarchical protocol=all_experiments holdout=0.2 seed=4",
        "sites-sweep_new_experiment": f"-m {sites} {new_experiment} protocol.groups=2 repeats=2"
        " row=t_lm-none,t_lm-pooled,index-hierarchical,zero-none,t_lm-mlrw",
        "ihdp-bart": "dgp=ihdp dgp.realisations=1 learner=bart learner.trees=10 learner.burn_in=30 learner.draws=30"
        " learner.permutations=5",
        "ihdp-sweep_surfaces": "-m dgp=ihdp dgp.realisations=2 dgp.surface=standard,a,b learner=t_lm,constant",
        "acic-t_lm": "dgp=acic dgp.realisations=2 learner=t_lm",
        # Without `++`, a sweep over DGPs checks dgp.fraction against the default DGP, which has no such setting.
        "gotv-sweep_dgps": "-m dgp=gotv_lm,gotv_rf_unrelated,gotv_fitted_lm,gotv_fitted_rf ++dgp.fraction=0.01"
        " learner=t_lm",
        "gotv_michigan-t_lm": f"dgp=gotv_lm dgp.voters=michigan dgp.fraction=0.1 learner=t_lm {new_experiment}",
        "gotv_rft-sweep_verdicts": f"-m dgp=gotv_rft {network} repeats=2"
        " row=t_lm-none,s-none,t-none,y-none,t-warm,t-multi_head_paper",
    }
    for name, arguments in benchmarks.items():
        cases[f"command/{name}"] = partial(run_benchmark_case, arguments)

    cases["command/table-auto"] = partial(
        run_table_case,
        "learner=auto learner.members=[{learner:terms,transfer:hierarchical},{learner:index,settings:{steps:5}}]"
        " dgp.experiment=experiment dgp.id=[customer]",
        row_counts=(150, 120),
    )
    cases["command/table-confounded"] = partial(
        run_table_case, "learner=t_lm bootstrap=3 dgp.goal=decrease dgp.cost=0.2", row_counts=(1500,), confounding=1.2
    )
    cases["command/table-multi_arm_binary"] = partial(
        run_table_case,
        "learner=terms transfer=hierarchical dgp.experiment=experiment dgp.control=control dgp.propensity=randomized",
        row_counts=(400, 250, 300),
        multi_arm=True,
        outcome="binary",
    )
    cases["command/table-clusters_target"] = partial(
        run_table_case,
        f"learner=t transfer=multi_head {network} bootstrap=2 dgp.experiment=experiment dgp.target=site1"
        " dgp.cluster=cluster dgp.propensity=propensity dgp.folds=2 dgp.cost=1",
        clustered=True,
        propensity="known",
    )
    return cases


def flatten_outputs(outputs: Outputs) -> Recording:
    """Convert outputs to lists that JSON stores without loss: a frame by column, and text by line."""
    recording: Recording = {}
    for name, value in outputs.items():
        if isinstance(value, pd.DataFrame):
            recording[f"{name}:columns"] = [str(column) for column in value.columns]
            recording |= flatten_outputs({f"{name}[{column}]": value[column] for column in value.columns})
        elif isinstance(value, str):
            recording[name] = value.splitlines()
        elif (array := np.asarray(value)).dtype.kind in "biuf":
            recording[name] = array.astype(np.float64).ravel().tolist()
        else:
            recording[name] = [str(item) for item in array.ravel()]
    return recording


def find_differences(expected: Recording, actual: Recording) -> list[str]:
    """Describe each output that differs: numeric outputs first, by decreasing absolute difference."""
    numeric_differences = []
    other_differences = [f"{name}: missing" for name in expected if name not in actual]
    other_differences += [f"{name}: not in the recording" for name in actual if name not in expected]
    for name in filter(actual.__contains__, expected):
        if any(isinstance(item, str) for item in expected[name] + actual[name]):
            diff = difflib.ndiff([str(item) for item in expected[name]], [str(item) for item in actual[name]])
            if changed_lines := [line for line in diff if line[0] in "+-"]:
                other_differences.append(f"{name}: {len(changed_lines)} changed lines, first {changed_lines[:2]}")
        elif len(expected[name]) != len(actual[name]):
            other_differences.append(f"{name}: {len(actual[name])} values, expected {len(expected[name])}")
        else:
            expected_values = np.array(expected[name])
            actual_values = np.array(actual[name])
            unequal = ~np.isclose(actual_values, expected_values, rtol=0, atol=0, equal_nan=True)
            if unequal.any():
                errors = np.abs(actual_values[unequal] - expected_values[unequal])
                numeric_differences.append((np.where(np.isnan(errors), np.inf, errors).max(), name))
    descriptions = [f"{name}: differs by {error:.3g}" for error, name in sorted(numeric_differences, reverse=True)]
    return descriptions + other_differences


def process_case(action: str, run_case: Callable[[], Outputs], path: Path) -> list[str]:
    """Record one case to `path` or compare it with `path`, and return the differences or the error."""
    if action == "compare" and not path.is_file():
        return [f"no recording at {path}"]
    try:
        recording = flatten_outputs(run_case())
    except Exception as error:  # one failed case must not hide the results of the others
        traceback.print_exc()
        return [f"failed with {type(error).__name__}: {error}"]
    if action == "compare":
        return find_differences(json.loads(path.read_text()), recording)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(recording, indent=1) + "\n")
    return []


def main() -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(dest="action", required=True)
    for action in ("record", "compare", "list"):
        subparser = subparsers.add_parser(action)
        if action != "list":
            subparser.add_argument("directory", type=Path)
        subparser.add_argument("patterns", nargs="*", default=["*"], metavar="pattern")
    options = parser.parse_args()

    cases = build_cases()
    for pattern in options.patterns:
        if not any(fnmatchcase(name, pattern) for name in cases):
            parser.error(f"pattern {pattern!r} matches no case; `list` prints the case names")
    names = [name for name in cases if any(fnmatchcase(name, pattern) for pattern in options.patterns)]
    if options.action == "list":
        print("\n".join(names))
        return 0

    success_status = "recorded" if options.action == "record" else "same"
    failure_count = 0
    for name in names:
        start_time = time.perf_counter()
        differences = process_case(options.action, cases[name], options.directory / f"{name}.json")
        status = "\n    ".join(differences[:MAX_PRINTED_DIFFERENCES]) or success_status
        if len(differences) > MAX_PRINTED_DIFFERENCES:
            status += f"\n    and {len(differences) - MAX_PRINTED_DIFFERENCES} more"
        print(f"{name:52} {time.perf_counter() - start_time:5.1f} s  {status}", flush=True)
        if differences:
            failure_count += 1
    print(f"{len(names) - failure_count} of {len(names)} cases {success_status}")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
