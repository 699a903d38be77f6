"""The wording and the tables of the verdicts on the paper's claims."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from catebench.benchmark.claims import Claim, ClaimEvaluation, ClaimResult
from catebench.benchmark.paired import Interval


class _ClaimText(NamedTuple):
    statement: str
    measure: str  # a format string, with the fields `learners` and `reference_count`


_TRANSFER_MEASURE = "MSE with it over without, for {learners}"
_CLAIM_TEXTS = {
    Claim.MLRW_IS_BEST: _ClaimText("MLRW is best", "MSE of MLRW over the best of {reference_count} other rows"),
    Claim.TRANSFER_GAINS_TENFOLD: _ClaimText(
        "Transfer gains an order of magnitude",
        "MSE of the best transfer row over the best of S and T, as forests or networks, without transfer",
    ),
    Claim.FROZEN_IMPROVES: _ClaimText("Frozen features improves on its baselines", _TRANSFER_MEASURE),
    Claim.MULTI_HEAD_IMPROVES: _ClaimText("Multi-head improves on its baselines", _TRANSFER_MEASURE),
    Claim.SF_REPTILE_IMPROVES: _ClaimText("SF Reptile improves on its baselines", _TRANSFER_MEASURE),
    Claim.WARM_START_OFTEN_WORSE: _ClaimText(
        "Warm start often hurts", "share of learners and experiments where it is worse than no transfer"
    ),
    Claim.Y_OUTPERFORMS_X: _ClaimText("Y beats X", "MSE of Y over X, without transfer"),
    Claim.NETWORKS_OUTPERFORM_FORESTS: _ClaimText(
        "Networks beat forests", "MSE of S and T as networks over S and T as forests"
    ),
    Claim.LAYER_RATES_OUTPERFORM_SINGLE_RATE: _ClaimText(
        "Slow-fast rates beat one rate", "MSE with a rate a layer over one rate"
    ),
}


class VerdictCell(NamedTuple):
    """A cell of a `VerdictGrid`. Both fields are empty where the claim was not evaluated."""

    verdict: str = ""
    interval: str = ""


class VerdictGrid(NamedTuple):
    """Verdicts with one row per claim, and one column per subset of the results."""

    headers: list[str]
    cells_by_claim: dict[str, list[VerdictCell]]


def build_verdict_table(evaluations: Iterable[ClaimEvaluation]) -> pd.DataFrame:
    """Build the rows of ``verdicts.csv``: one per evaluation and claim."""
    records = [
        {
            "data": evaluation.data_name,
            "setting": evaluation.setting,
            "dgp": ", ".join(evaluation.dgps),
            "overall": evaluation.is_overall,
            "draws": evaluation.seed_count,
            "claim": _CLAIM_TEXTS[result.claim].statement,
            "verdict": result.verdict.value,
            **result.interval._asdict(),
            "measure": _describe_measure(result),
        }
        for evaluation in evaluations
        for result in evaluation.claim_results
    ]
    return pd.DataFrame(records)


def build_verdict_grid(verdicts: pd.DataFrame) -> VerdictGrid:
    """Arrange rows of the output of `build_verdict_table` for display."""
    claims = verdicts["claim"].unique()
    cells_by_header: dict[str, dict[str, VerdictCell]] = {}
    for row in verdicts.itertuples():
        header = f"{row.dgp} {row.setting}, {row.data}, draws: {row.draws}"
        cell = VerdictCell(row.verdict, str(Interval(row.value, row.low, row.high)))
        cells_by_header.setdefault(header, {}).setdefault(row.claim, cell)
    cells_by_claim = {
        claim: [column.get(claim, VerdictCell()) for column in cells_by_header.values()] for claim in claims
    }
    return VerdictGrid(list(cells_by_header), cells_by_claim)


def _describe_measure(result: ClaimResult) -> str:
    learners = ", ".join(method.learner.upper() for method in result.methods)
    measure = _CLAIM_TEXTS[result.claim].measure.format(learners=learners, reference_count=len(result.references))
    direction = "below" if result.holds_below else "above"
    return f"{measure}; holds {direction} {result.threshold:.2g}"
