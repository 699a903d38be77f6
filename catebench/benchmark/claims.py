"""Verdicts on the claims of Künzel et al. (2018), computed from a sweep's results.

Only methods in the paper's forms are compared. Each seed redraws the response functions, and contributes one value per
comparison: the log ratio of mean MSEs, averaged over the DGPs. The intervals are over seeds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

import pandas as pd

from catebench.benchmark.paired import Interval, compute_log_mse, compute_mean_interval
from catebench.benchmark.paper import (
    BASELINES,
    FOREST_BASELINES,
    METHOD_KEY_COLUMNS,
    MLRW,
    NETWORK_BASELINES,
    PAPER_METHODS,
    TRANSFER_LEARNERS,
    TRANSFER_METHODS,
    MethodKey,
    select_paper_forms,
)

ALPHA = 0.05


class Claim(Enum):
    """A claim of the paper."""

    MLRW_IS_BEST = auto()
    TRANSFER_GAINS_TENFOLD = auto()
    FROZEN_IMPROVES = auto()
    MULTI_HEAD_IMPROVES = auto()
    SF_REPTILE_IMPROVES = auto()
    WARM_START_OFTEN_WORSE = auto()
    Y_OUTPERFORMS_X = auto()
    NETWORKS_OUTPERFORM_FORESTS = auto()
    LAYER_RATES_OUTPERFORM_SINGLE_RATE = auto()


class Verdict(StrEnum):
    """The decision on a claim. ``verdicts.csv`` contains the value."""

    HOLDS = "holds"
    FAILS = "fails"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class ClaimResult:
    """The comparison of a claim's statistic with its threshold.

    Parameters
    ----------
    claim : Claim
        The claim.
    interval : Interval
        The statistic, with its 95% interval.
    methods, references : sequence of MethodKey
        The methods that the claim is about, and those that they are compared with.
    threshold : float
        The value of the statistic that separates the verdicts.
    holds_below : bool
        Whether the claim holds below `threshold`, or else above it.
    """

    claim: Claim
    interval: Interval
    methods: Sequence[MethodKey]
    references: Sequence[MethodKey]
    threshold: float = 1
    holds_below: bool = True

    @property
    def verdict(self) -> Verdict:
        """The verdict, which is undecided unless the interval excludes the threshold."""
        if self.interval.high < self.threshold:
            return Verdict.HOLDS if self.holds_below else Verdict.FAILS
        if self.interval.low > self.threshold:
            return Verdict.FAILS if self.holds_below else Verdict.HOLDS
        return Verdict.UNDECIDED


@dataclass(frozen=True)
class ClaimEvaluation:
    """The claims' results on one subset of a sweep's results.

    Parameters
    ----------
    data_name, setting : str
        The subset's ``data`` and ``setting`` labels.
    dgps : list of str
        The subset's DGPs.
    is_overall : bool
        Whether `dgps` are all the DGPs with these labels.
    seed_count : int
        The number of draws of the response functions.
    claim_results : list of ClaimResult
        One per claim that could be evaluated.
    """

    data_name: str
    setting: str
    dgps: list[str]
    is_overall: bool
    seed_count: int
    claim_results: list[ClaimResult]


def evaluate_claims_by_setting(results: pd.DataFrame) -> Iterator[ClaimEvaluation]:
    """Evaluate the claims per data source, setting and protocol: over all DGPs, then per DGP if there are several."""
    for (data_name, setting, _), group in results.groupby(["data", "setting", "protocol"], sort=False):
        subsets = [group]
        if group["dgp"].nunique() > 1:
            subsets += [subset for _, subset in group.groupby("dgp", sort=False)]
        for subset in subsets:
            yield ClaimEvaluation(
                data_name=data_name,
                setting=setting,
                dgps=list(subset["dgp"].unique()),
                is_overall=subset is group,
                seed_count=subset["seed"].nunique(),
                claim_results=list(evaluate_claims(subset)),
            )


def evaluate_claims(results: pd.DataFrame) -> Iterator[ClaimResult]:
    """Evaluate each claim whose methods all have results for every DGP and seed of `results`."""
    index_columns = ["seed", "dgp", "experiment", "n_train"]
    mse = select_paper_forms(results).pivot_table("mse", index_columns, METHOD_KEY_COLUMNS).dropna(axis=1)
    if mse.empty:
        return
    mse.columns = [MethodKey(*values) for values in mse.columns]
    log_mse = compute_log_mse(mse.groupby(["seed", "dgp"]).mean()).groupby("seed").mean()
    available = set(mse.columns)

    if available >= {MLRW, MethodKey("t", "multi_head"), MethodKey("t", "sf_reptile"), *NETWORK_BASELINES}:
        references = [method for method in PAPER_METHODS if method != MLRW and method in available]
        yield _compare_best(Claim.MLRW_IS_BEST, log_mse, [MLRW], references, threshold=1)

    transfer_methods = [method for method in TRANSFER_METHODS if method in available]
    if transfer_methods and available >= set(BASELINES):
        yield _compare_best(Claim.TRANSFER_GAINS_TENFOLD, log_mse, transfer_methods, BASELINES, threshold=0.1)

    for claim, transfer in (
        (Claim.FROZEN_IMPROVES, "frozen"),
        (Claim.MULTI_HEAD_IMPROVES, "multi_head"),
        (Claim.SF_REPTILE_IMPROVES, "sf_reptile"),
    ):
        methods, references = _pair_with_no_transfer(transfer, available)
        if methods:
            yield _compare_means(claim, log_mse, methods, references)

    methods, references = _pair_with_no_transfer("warm", available)
    if methods:
        interval = _compute_worse_fraction(mse, methods, references)
        yield ClaimResult(Claim.WARM_START_OFTEN_WORSE, interval, methods, references, 1 / 3, holds_below=False)

    if available >= {MethodKey("y"), MethodKey("x")}:
        yield _compare_means(Claim.Y_OUTPERFORMS_X, log_mse, [MethodKey("y")], [MethodKey("x")])

    if available >= set(BASELINES):
        yield _compare_means(Claim.NETWORKS_OUTPERFORM_FORESTS, log_mse, NETWORK_BASELINES, FOREST_BASELINES)

    methods = [
        method
        for method in mse.columns
        if not method.single_outer_rate and replace(method, single_outer_rate=True) in available
    ]
    if methods:
        references = [replace(method, single_outer_rate=True) for method in methods]
        yield _compare_means(Claim.LAYER_RATES_OUTPERFORM_SINGLE_RATE, log_mse, methods, references)


def _pair_with_no_transfer(transfer: str, available: set[MethodKey]) -> tuple[list[MethodKey], list[MethodKey]]:
    learners = [name for name in TRANSFER_LEARNERS if available >= {MethodKey(name, transfer), MethodKey(name)}]
    return [MethodKey(name, transfer) for name in learners], [MethodKey(name) for name in learners]


def _compute_ratio(
    log_mse: pd.DataFrame, methods: Sequence[MethodKey], references: Sequence[MethodKey], alpha: float
) -> Interval:
    log_ratio = log_mse[list(methods)].mean(axis=1) - log_mse[list(references)].mean(axis=1)
    return compute_mean_interval(log_ratio, alpha).exp()


def _compare_means(
    claim: Claim, log_mse: pd.DataFrame, methods: Sequence[MethodKey], references: Sequence[MethodKey]
) -> ClaimResult:
    return ClaimResult(claim, _compute_ratio(log_mse, methods, references, ALPHA), methods, references)


def _compare_best(
    claim: Claim, log_mse: pd.DataFrame, methods: Sequence[MethodKey], references: Sequence[MethodKey], threshold: float
) -> ClaimResult:
    """Compare the best of `methods` with the best of `references`, with Bonferroni's correction for selecting them."""

    def compute_ratio_grid(alpha: float) -> list[list[Interval]]:
        return [[_compute_ratio(log_mse, [method], [other], alpha) for other in references] for method in methods]

    interval = Interval(
        value=min(max(ratio.value for ratio in row) for row in compute_ratio_grid(ALPHA)),
        low=min(max(ratio.low for ratio in row) for row in compute_ratio_grid(ALPHA / len(references))),
        high=min(max(ratio.high for ratio in row) for row in compute_ratio_grid(ALPHA / len(methods))),
    )
    return ClaimResult(claim, interval, methods, references, threshold)


def _compute_worse_fraction(mse: pd.DataFrame, methods: list[MethodKey], references: list[MethodKey]) -> Interval:
    is_worse = mse[methods].to_numpy() > mse[references].to_numpy()
    return compute_mean_interval(pd.Series(is_worse.mean(axis=1), mse.index).groupby("seed").mean())
