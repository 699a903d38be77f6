"""Parsing of dates that are not in ISO format, such as 31/01/2024 and Jan 31, 2024."""

import re
from datetime import UTC, datetime

from catebench.tabular.values import SECONDS_PER_DAY

DATE_ORDERS = ("day_first", "month_first")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_BY_NAME = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))
}
# A two-digit year does not match, because its century is unknown.
_DATE_PATTERN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?P<leading_year>[12]\d{3})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"|(?P<first>\d\d?(?!\d)|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{0,2}"
    r"(?P<second>\d\d?(?!\d)|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{0,2}(?P<year>[12]\d{3}))"
    r"(?:,? (?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))? ?(?P<meridiem>[ap]m)?)?"
)


def parse_date(text: str, date_order: str | None) -> float | None:
    """Parse `text` as days since 1970, or return None if it is not a valid date.

    Parameters
    ----------
    text : str
        A date with a four-digit year, and optionally a time. Month names are English.
    date_order : {"day_first", "month_first"} or None
        The order of a numeric day and month before the year. With None, such dates are invalid.
    """
    match = _DATE_PATTERN.fullmatch(text.casefold())
    if match is None:
        return None
    if match["leading_year"]:
        month, day = match.group("month", "day")
    elif match["first"].isalpha() or (match["second"].isdigit() and date_order == "month_first"):
        month, day = match.group("first", "second")
    elif match["second"].isalpha() or date_order == "day_first":
        day, month = match.group("first", "second")
    else:
        return None
    hours, minutes, seconds = (int(match[name] or 0) for name in ("hours", "minutes", "seconds"))
    if match["meridiem"]:
        hours = hours % 12 + (12 if match["meridiem"] == "pm" else 0)
    year = int(match["leading_year"] or match["year"])
    try:
        parsed = datetime(year, _MONTH_BY_NAME.get(month) or int(month), int(day), hours, minutes, seconds, tzinfo=UTC)
    except ValueError:
        return None
    return parsed.timestamp() / SECONDS_PER_DAY
