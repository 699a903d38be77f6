"""The measurements that docs/tables.md quotes.

python scripts/table_checks.py shuffles hillstrom michigan    false positives when the treatment is permuted
python scripts/table_checks.py nulls tiny_sites/binary        false positives in simulated sites (default: every case)
python scripts/table_checks.py scale 200000 2000000           time and memory of one command on that many rows
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from catebench.api.cate import CATE
from catebench.api.methods import resolve_method
from catebench.config.options import load_config_option
from catebench.datasets.download import get_data_directory
from catebench.inference.cautions import DesignWarning
from catebench.runner.table_inputs import read_table_input, sort_by_content

FIRST_SIMULATION_SEED = 1000
DATASETS: dict[str, dict[str, Any]] = {
    "hillstrom": {
        "path": "hillstrom/hillstrom.csv",
        "outcome": "visit",
        "treatment": "segment",
        "control": "No E-Mail",
        "covariates": ["recency", "history*", "mens", "womens", "zip_code", "newbie", "channel"],
    },
    "michigan": {
        "path": "gotv/GerberGreenLarimer_APSR_2008_social_pressure.csv*",
        "outcome": "voted",
        "treatment": "treatment",
        "control": "Control",
        "cluster": "hh_id",
        "covariates": ["sex", "yob", "g200?", "p200?", "hh_size"],
    },
}
# The number of sites, the treated and the control units per site, and the rows per unit.
NULL_DESIGNS = {
    "one_site": (1, 300, 300, 1),
    "unequal_arms": (3, 380, 20, 1),
    "clusters": (3, 8, 8, 10),
    "tiny_sites": (40, 24, 6, 1),
    "tiny_clustered_sites": (30, 3, 2, 6),
}
# Each draws an outcome per row, given a linear predictor.
NULL_OUTCOMES: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "normal": lambda rng, index: rng.normal(index),
    "binary": lambda rng, index: rng.logistic(index) > 0.9,
    "rare": lambda rng, index: rng.logistic(index) > 4,
    "skewed": lambda rng, index: rng.lognormal(index, 1.2),
    "zero_inflated": lambda rng, index: rng.lognormal(index) * (rng.random(len(index)) < 0.1),
    "heavy_tailed": lambda rng, index: index + rng.standard_t(2.2, len(index)),
}


def count_false_positives(dataset_name: str, repeat_count: int = 100) -> None:
    """Print how often `CATE.analyze` reports a finding after the treatment is permuted among the assigned units."""
    settings = DATASETS[dataset_name]
    dgp = load_config_option("dgp", "table") | settings | {"path": str(get_data_directory() / settings["path"])}
    table = read_table_input(dgp).table
    method = resolve_method("t_lm")
    print(CATE().fit_encoded(sort_by_content(table), method).summary()[["arm", "ate", "ate_low", "ate_high"]])
    unit = np.arange(len(table)) if table.cluster is None else table.cluster
    unit_arms = table.arm[np.unique(unit, return_index=True)[1]]
    effect_count = 0
    variation_count = 0
    for seed in range(repeat_count):
        permuted = replace(table, arm=np.random.default_rng(seed).permutation(unit_arms)[unit])
        treatments = CATE(seed=seed).fit_encoded(sort_by_content(permuted), method).analyze().treatments
        effect_count += any(treatment.has_effect for treatment in treatments)
        variation_count += any(treatment.has_variation for treatment in treatments)
    print(
        f"{dataset_name}: in {repeat_count} shuffles, some arm showed an effect {effect_count} times and variation "
        f"{variation_count} times"
    )


def simulate_null_design(design: str, rng: np.random.Generator) -> dict[str, Any]:
    """Draw `CATE.fit`'s arguments other than the outcome, for one of `NULL_DESIGNS`."""
    site_count, treated_count, control_count, cluster_size = NULL_DESIGNS[design]
    unit_count = treated_count + control_count
    unit = np.arange(site_count * unit_count).repeat(cluster_size)
    return {
        "T": (unit % unit_count < treated_count).astype(int),
        "X": rng.normal(size=(len(unit), 3)),
        "experiment": unit // unit_count,
        "cluster": unit if cluster_size > 1 else None,
    }


def count_null_findings(design: str, outcome: str, repeat_count: int = 100) -> None:
    """Print how often `CATE.analyze` finds something in randomized sites in which the treatment has no effect."""
    counts: Counter[str] = Counter()
    for seed in range(FIRST_SIMULATION_SEED, FIRST_SIMULATION_SEED + repeat_count):
        rng = np.random.default_rng([seed, *f"{design}/{outcome}".encode()])
        arguments = simulate_null_design(design, rng)
        index = arguments["X"][:, 0].copy()
        for group in (arguments["experiment"], arguments["cluster"]):
            if group is not None:
                index += rng.normal(size=group.max() + 1)[group]
        y = NULL_OUTCOMES[outcome](rng, index / 2).astype(float)
        model = CATE("t_lm", bootstrap=0).fit(y, **arguments, propensity="randomized")
        (treatment,) = model.analyze().treatments
        counts["an effect"] += treatment.has_effect
        counts["variation with covariates"] += treatment.has_covariate_variation
        counts["variation between sites"] += treatment.overall.variation.varies_between_experiments
        counts["anything"] += treatment.has_effect or treatment.has_variation
    findings = ", ".join(f"{name} {count}" for name, count in counts.items())
    print(f"{design}/{outcome}, of {repeat_count} reports: {findings}", flush=True)


def simulate_table(row_count: int, experiment_count: int = 200) -> pd.DataFrame:
    """Simulate randomized experiments with 20 covariates."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 20)).round(4)).add_prefix("x")
    table["site"] = rng.integers(experiment_count, size=row_count)
    table["treated"] = rng.integers(2, size=row_count)
    effect = np.where(table["x1"] > 0, 1, 0)
    return table.assign(y=table["x0"] + table["treated"] * effect + rng.normal(size=row_count))


def measure_scaling(row_count: int, overrides: list[str]) -> None:
    """Print the time and peak memory of ``dgp=table`` on `row_count` rows, with the given Hydra `overrides`."""
    scripts_directory = Path(__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        # Another process writes the file, because a child's peak memory includes that of its parent.
        code = f"import table_checks; table_checks.simulate_table({row_count}).to_csv({str(path)!r}, index=False)"
        subprocess.run([sys.executable, "-c", code], cwd=scripts_directory, check=True)
        command = [
            sys.executable,
            str(scripts_directory.parent / "train.py"),
            "dgp=table",
            f"dgp.path={path}",
            "dgp.outcome=y",
            "dgp.treatment=treated",
            "dgp.experiment=site",
            "dgp.covariates=x*",
            f"output_dir={directory}",
            "learner=t",
            "transfer=multi_head",
            *overrides,
        ]
        start_time = time.perf_counter()
        process = subprocess.Popen(command)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        print(
            f"{row_count:,} rows: {wall_seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
            f"{usage.ru_maxrss / 2**20:.2f} GB, exit status {status}"
        )


def main() -> None:
    """Run the check that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["shuffles", "nulls", "scale"])
    parser.add_argument("cases", nargs="*", help="for scale, also overrides such as bootstrap=2")
    parser.add_argument("--repeats", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", DesignWarning)
    repeat_arguments = {"repeat_count": options.repeats} if options.repeats else {}
    if options.check == "shuffles":
        for dataset_name in options.cases or DATASETS:
            count_false_positives(dataset_name, **repeat_arguments)
    elif options.check == "nulls":
        for case in options.cases or map("/".join, product(NULL_DESIGNS, NULL_OUTCOMES)):
            design, outcome = case.split("/")
            count_null_findings(design, outcome, **repeat_arguments)
    else:
        overrides = [case for case in options.cases if "=" in case]
        for row_count in filter(str.isdigit, options.cases):
            measure_scaling(int(row_count), overrides)


if __name__ == "__main__":
    main()
