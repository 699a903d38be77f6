"""How effects, contrasts and covariate groups are displayed."""

import math
from dataclasses import dataclass
from typing import Self

from catebench.inference.estimate import Estimate
from catebench.tabular.encoder import TableEncoder
from catebench.tabular.values import get_label_key


def format_signed_number(value: float, digits: int = 3) -> str:
    """Format `value` with its sign and `digits` significant digits, using an exponent only at extreme magnitudes."""
    if value == 0:
        return "0"
    if not math.isfinite(value) or not 1e-5 <= abs(value) < 1e12:
        return f"{value:+.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, decimals):+,.{max(decimals, 0)}f}"


def format_p_value(p_value: float) -> str:
    """Format `p_value` as an equation or an inequality."""
    if math.isnan(p_value):
        return "too few rows for a test"
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


@dataclass(frozen=True)
class EffectFormatter:
    """Formats effects in display units.

    Parameters
    ----------
    outcome_name : str
        The name of the outcome column.
    control : str
        The control's label.
    is_rate : bool
        Whether the outcome is 0/1, so that effects are displayed in percentage points.
    """

    outcome_name: str
    control: str
    is_rate: bool

    @classmethod
    def from_encoder(cls, encoder: TableEncoder) -> Self:
        """Create the formatter for the outcome that `encoder` describes."""
        scaler = encoder.outcome_scaler
        is_rate = scaler.is_binary and scaler.center == 0 and scaler.scale == 1
        return cls(encoder.column_roles["outcome"], encoder.control_label, is_rate)

    @property
    def scale(self) -> int:
        """The factor from the outcome's units to display units."""
        return 100 if self.is_rate else 1

    @property
    def unit(self) -> str:
        """The name of the display unit."""
        return "percentage points" if self.is_rate else "outcome units"

    def format_value(self, value: float) -> str:
        """Format a `value` that is in the outcome's units."""
        return format_signed_number(value * self.scale)

    def format_amount(self, value: float) -> str:
        """Format a cost or a threshold that is in the outcome's units, and name the unit if it is converted."""
        text = f"{value * self.scale:g}"
        return f"{text} {self.unit}" if self.is_rate and value else text

    def format_estimate(self, estimate: Estimate, unit_power: int = 1) -> str:
        """Format `estimate` with its 95% interval. Its unit is the outcome's, raised to `unit_power`."""
        scaled = estimate.rescale(self.scale**unit_power)
        if math.isnan(scaled.value):
            return "no estimate"
        if math.isinf(scaled.standard_error):
            return f"{format_signed_number(scaled.value)} (no interval)"
        lower, upper = scaled.get_interval()
        return f"{format_signed_number(scaled.value)} ({format_signed_number(lower)} to {format_signed_number(upper)})"

    def is_unnamed_treatment(self, arm: str) -> bool:
        """Return whether `arm` is the treatment of a 0/1 or boolean column."""
        return (get_label_key(arm), get_label_key(self.control)) == ("1", "0")

    def format_contrast(self, arm: str) -> str:
        """Name the comparison of `arm` with the control."""
        if self.is_unnamed_treatment(arm):
            return "Treatment against control"
        return f"{arm} against {self.control}"
