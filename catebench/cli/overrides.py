"""Rewriting of command-line overrides that Hydra would misread or reject."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString

from catebench.config.options import LABEL_MAPPING_KEYS, TABLE_TEXT_KEYS, list_options
from catebench.core.errors import CatebenchError

_TABLE_OVERRIDE_PATTERN = re.compile(r"(\+{0,2}dgp\.(\w+))=(.+)", re.DOTALL)
_QUOTED_PATTERN = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\"""", re.DOTALL)
_ESCAPE_PATTERN = re.compile(r"\\([\\()\[\]{}:=, \t])")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SWEEP_FUNCTION_PATTERN = re.compile(r"(choice|range|interval|tag|sort|shuffle|int|float|str)\((.*)\)", re.DOTALL)


def quote_labels(arguments: list[str]) -> list[str]:
    """Quote the labels, column names and paths in the `arguments` of ``dgp=table``, so that they stay as typed.

    Hydra reads ``1.10`` as 1.1 and rejects non-ASCII text. It also has no quoted dictionary keys, so a mapping by
    label becomes a list of pairs.
    """
    dgp_choices = [argument for argument in arguments if argument.startswith("dgp=")]
    if dgp_choices and "table" not in re.split(r"\W", dgp_choices[-1]):  # a plugin's DGP may have the same keys
        return arguments
    return [_quote_override(argument) for argument in arguments]


def insert_first_sweep_values(arguments: list[str]) -> list[str]:
    """Precede each sweep in `arguments` by an override with its first value.

    Hydra composes a sweep's own config without the swept overrides. That config would lack the settings of a swept
    option, such as ``dgp.fraction``, and required values, such as ``dgp.path``. `remove_shadowed_overrides` is the
    inverse.
    """
    return [override for argument in arguments for override in (*_list_first_value(argument), argument)]


def remove_shadowed_overrides(overrides: list[str]) -> list[str]:
    """Remove each of `overrides` that `insert_first_sweep_values` inserted."""
    successors = [*overrides[1:], ""]
    pairs = zip(overrides, successors, strict=False)
    return [override for override, successor in pairs if [override] != _list_first_value(successor)]


def list_swept_keys(overrides: list[str]) -> list[str]:
    """List the keys to which `overrides` give several values."""
    parsed_overrides = OverridesParser.create().parse_overrides(overrides)
    return [override.key_or_group for override in parsed_overrides if override.is_sweep_override()]


def _list_first_value(argument: str) -> list[str]:
    """Return the override with the first value of `argument`, if that is a discrete sweep of the job's config."""
    if not re.match(r"(?!hydra[./]|preset=)[+\w][^=]*=.*[,(]", argument, re.DOTALL):
        return []
    override = OverridesParser.create().parse_overrides([argument])[0]
    if not (override.is_sweep_override() and override.is_discrete_sweep()):
        return []
    sweep: Any = override.value()  # its declared types omit `Glob`
    is_glob = isinstance(sweep, Glob)
    values = sweep.filter(list_options(override.key_or_group)) if is_glob else override.sweep_string_iterator()
    if getattr(sweep, "shuffle", False):  # the value must be the same on each call
        values = sorted(values)
    return [f"{override.get_key_element()}={value}" for value in islice(values, 1)]


def _quote_override(argument: str) -> str:
    match = _TABLE_OVERRIDE_PATTERN.fullmatch(argument)
    if match is None or match[2] not in TABLE_TEXT_KEYS | LABEL_MAPPING_KEYS:
        return argument
    return f"{match[1]}={_quote_items(match[3], is_numeric=match[2] in LABEL_MAPPING_KEYS)}"


def _quote_items(text: str, is_numeric: bool) -> str:
    return ",".join(_quote_value(item, is_numeric) for item in _split_items(text, ","))


def _quote_value(text: str, is_numeric: bool) -> str:
    """Quote each scalar in `text`, except ``null`` and, if `is_numeric`, a number."""
    if text.startswith("[") and text.endswith("]"):
        return f"[{_quote_items(text[1:-1], is_numeric)}]"
    if text.startswith("{") and text.endswith("}"):
        return f"[{','.join(_quote_pair(item, is_numeric) for item in _split_items(text[1:-1], ',') if item)}]"
    if match := _SWEEP_FUNCTION_PATTERN.fullmatch(text):
        # Hydra's `choice` would remove the quotes again.
        return _quote_items(match[2], is_numeric) if match[1] == "choice" else text
    if text in ("", "null") or (is_numeric and _NUMBER_PATTERN.fullmatch(text)):
        return text
    return _quote_scalar(text)


def _quote_pair(text: str, is_numeric: bool) -> str:
    label, *values = _split_items(text, ":")
    if len(values) != 1:
        raise CatebenchError(f"cannot read {text!r}: write label: value, and quote a label that contains , or :")
    return f"[{_quote_scalar(label)},{_quote_value(values[0], is_numeric)}]"


def _quote_scalar(text: str) -> str:
    if _QUOTED_PATTERN.fullmatch(text):
        return text
    return QuotedString(_ESCAPE_PATTERN.sub(r"\1", text), Quote.single).with_quotes()


def _split_items(text: str, separator: str) -> Iterator[str]:
    """Split `text` at each `separator` that is not escaped, quoted or within brackets, and strip the items."""
    start = 0
    depth = 0
    # A quote opens a string only at the start of an item, so an apostrophe within a label does not.
    for token in re.finditer(rf"(?:^|(?<=[,:(\[{{]))\s*(?:{_QUOTED_PATTERN.pattern})|\\.|.", text, re.DOTALL):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token[0] == separator and depth == 0:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()
