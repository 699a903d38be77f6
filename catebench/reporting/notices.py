"""The notices that accompany the answers: what was left out, and what weakens the estimates."""

from catebench.analysis.findings import Analysis, TreatmentFindings
from catebench.api.held_out import MIN_ARM_UNITS
from catebench.tabular.missing import describe_dropped_rows
from catebench.tabular.values import format_values


def build_input_notices(analysis: Analysis) -> list[str]:
    """Describe the rows that were dropped from the table, what else reading it changed, and a missing policy."""
    notices = [_format_sentence(notice) for notice in analysis.input_notices]
    if analysis.dropped_rows:
        notices.append(
            f"{_format_sentence(describe_dropped_rows(analysis.dropped_rows))} The estimates are biased if the "
            "treatment affects which rows are missing."
        )
    if analysis.decision.policy_error:
        notices.append(f"No rule was fitted: {analysis.decision.policy_error.removesuffix('.')}.")
    return notices


def build_treatment_notices(treatment: TreatmentFindings) -> list[str]:
    """Describe the experiments that the findings on `treatment` leave out, and the cautions about its design."""
    scope = treatment.scope
    reasons = treatment.refusal_reasons
    notices = [_format_sentence(reason) for reason in reasons[:1]]
    if reasons and len(scope.requested) > 1:
        labels = _format_experiments(treatment, set(scope.requested.indices) - set(scope.identified.indices))
        notices.append(f"Left out of every answer for lack of overlap: {labels}.")
    if len(scope.identified) > max(len(scope.held_out), 1):
        small_count = len(scope.identified) - len(scope.held_out)
        small_row_count = scope.identified.row_count - scope.held_out.row_count
        notices.append(
            f"In {small_count} of the {len(scope.requested)} experiments ({small_row_count:,} of "
            f"{scope.requested.row_count:,} rows), an arm has fewer than {MIN_ARM_UNITS} rows or clusters. Their rows "
            "count in the average effect and train the model, but are not held out to score it."
        )
    return notices + [caution.describe() for caution in treatment.design.cautions]


def _format_sentence(message: str) -> str:
    """Capitalize an error or warning `message`, and end it with a period."""
    return f"{message[0].upper()}{message[1:].removesuffix('.')}."


def _format_experiments(treatment: TreatmentFindings, indices: set[int]) -> str:
    return format_values(treatment.averages[index].experiment for index in sorted(indices))
