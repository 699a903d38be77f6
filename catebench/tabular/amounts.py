"""Splitting of amounts, such as USD 1500, ($35.20) and 12 kg, into a number and a unit.

Only a currency may precede the number: any other prefix, as in "Store 17", marks a label.
"""

import re
import unicodedata
from typing import NamedTuple

_CURRENCY_NAME_PATTERN = re.compile(
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|ETB|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|KWD|"
    "KZT|LKR|MAD|MWK|MXN|MYR|NGN|NOK|NPR|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|RWF|SAR|SEK|SGD|THB|TRY|TWD|TZS|UAH|"
    r"UGX|USD|UYU|VND|XAF|XOF|ZAR|ZMW|usd|eur|gbp|(?:Fr|Ft|Kč|KSh|Ksh|Kr|kr|Rp|Rs|zł)\.?"
)
_POINT_CURRENCIES = frozenset({"$", "US$", "USD", "£", "GBP", "¥", "JPY", "CNY", "₹", "INR"})
_MULTIPLIER_PATTERN = re.compile(r"(?:.* )?(?:[%‰kmb]|mn|bn|pct|percent|thousand|million|billion)", re.IGNORECASE)
_AMOUNT_PATTERN = re.compile(
    r"(?P<outer_sign>[-+(]?) ?(?P<prefix>[^-+(\d]{0,5}?) ?(?P<inner_sign>[-(]?)"
    r"(?P<number>(?:(?<![^\W\d])[.,])?\d(?:[\d.,' \u2019]*\d)?) ?(?P<suffix>[^-+()\d.,:/][^()\d]{0,11})?(?P<close>\)?)"
)


class Amount(NamedTuple):
    """The signed `number` of a cell, with its separators, and its `unit`, which may be empty."""

    number: str
    unit: str


def split_amount(text: str) -> Amount | None:
    """Split `text`, whose whitespace is normalized. Return None if it is not an amount."""
    match = _AMOUNT_PATTERN.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if match is None or (match["prefix"] and not is_currency(match["prefix"])):
        return None
    sign = match["outer_sign"] + match["inner_sign"] + match["close"]
    if sign not in ("", "+", "-", "()"):
        return None
    suffix = (match["suffix"] or "").strip()
    if len(suffix) > 3:
        suffix = suffix.removesuffix("s")  # "1 year" and "2 years" have one unit
    return Amount(("-" if sign in ("-", "()") else "") + match["number"], f"{match['prefix']} {suffix}".strip())


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency's name, or its symbol after at most three letters."""
    if unit and unicodedata.category(unit[-1]) == "Sc":
        return len(unit) == 1 or (len(unit) <= 4 and unit[:-1].isalpha())
    return bool(_CURRENCY_NAME_PATTERN.fullmatch(unit))


def implies_decimal_point(unit: str) -> bool:
    """Return whether `unit` is a currency that is conventionally written with a decimal point."""
    return unit in _POINT_CURRENCIES


def is_multiplier(unit: str) -> bool:
    """Return whether `unit` scales its number, so that 12% may equal either of the plain numbers 12 and 0.12."""
    return bool(_MULTIPLIER_PATTERN.fullmatch(unit))
