"""Removal of credentials and of a table's contents from the text that is stored or logged."""

import base64
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes

from catebench.config.options import Config, is_table_config
from catebench.core.errors import CatebenchError

TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"

_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_SECRET_QUERY_KEY_PATTERN = re.compile(r"pass|pwd|token|secret|key|odbc", re.IGNORECASE)
# The credentials extend to the last "@", because an unescaped password may contain any character.
_CREDENTIALS_PATTERN = re.compile(r"(?P<scheme>[\w+.-]+://)(?P<user>[^:/]*)(?::(?P<password>.*))?@", re.DOTALL)
# The `repr` of a string, with or without its closing quote. An apostrophe within or after a word starts none.
_QUOTED_PATTERN = re.compile(r"""(?<!\w)b?(['"])((?:\\.|(?!\1)[^\\])*)(?:\1|$)""", re.DOTALL)


def escape_credentials(uri: str) -> str:
    """Percent-encode the user and password of `uri`, so that no parser takes a part of them for the host or path."""
    match = _CREDENTIALS_PATTERN.match(uri)
    if match is None:
        return uri
    parts = [quote(unquote_to_bytes(part), safe="") for part in match.group("user", "password") if part is not None]
    return f"{match['scheme']}{':'.join(parts)}@{uri[match.end() :]}"


def redact_uri(uri: str) -> str:
    """Remove the credentials and the query string from `uri`."""
    if match := _CREDENTIALS_PATTERN.match(uri):
        uri = match["scheme"] + uri[match.end() :]
    return uri.split("?")[0]


def redact_credentials(text: str) -> str:
    """Remove the credentials in MLflow's environment variables from `text`, in each encoding that a request uses."""
    uri = os.environ.get(TRACKING_URI_VARIABLE, "")
    for spelling in {uri, escape_credentials(uri)} - {""}:
        text = text.replace(spelling, redact_uri(uri))
    secrets = {spelling for secret in _list_secrets(uri) for spelling in (secret, quote(secret, safe=""))}
    for secret in sorted(secrets - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def format_error(error: BaseException, config: Config) -> str:
    """Describe `error`, which the job of `config` raised, without credentials and without a table's contents.

    This package's messages quote whatever they read from a table, so each quoted string is omitted unless `config`
    contains it. Another library's message has no such convention, and is omitted entirely.
    """
    type_name = type(error).__name__
    if isinstance(error, CatebenchError):
        return _redact_quoted_values(str(error), config) if is_table_config(config) else str(error)
    if isinstance(error, OSError) and error.errno is not None:  # the operating system's message, and a path
        return redact_credentials(str(error))
    if is_table_config(config) or not str(error):
        return type_name
    return f"{type_name}: {redact_credentials(str(error))}"


def format_traceback(error: BaseException, config: Config) -> str:
    """Format the traceback of `error` and of its causes, with the messages of `format_error`."""
    tracebacks = {}
    current: BaseException | None = error
    while current is not None and id(current) not in tracebacks:
        frames = "".join(traceback.format_tb(current.__traceback__))
        tracebacks[id(current)] = f"Traceback (most recent call last):\n{frames}{format_error(current, config)}\n"
        current = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
    return "\nThe exception above led to this one:\n\n".join(reversed(tracebacks.values()))


@contextmanager
def redact_warnings(config: Config) -> Iterator[None]:
    """Print the warnings of the block without the quoted strings that `config` lacks."""

    def print_warning(message: Warning | str, category: type[Warning], *_: Any) -> None:
        print(f"{category.__name__}: {_redact_quoted_values(str(message), config)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning  # type: ignore[assignment]
        yield


def _list_secrets(uri: str) -> list[str]:
    secrets = [os.environ.get(name, "") for name in _SECRET_VARIABLES]
    logins = [(os.environ.get("MLFLOW_TRACKING_USERNAME", ""), secrets[0])]
    if match := _CREDENTIALS_PATTERN.match(uri):
        password = match["password"] or match["user"]  # a token may be the only credential
        secrets += [password, unquote(password)]
        logins.append((unquote(match["user"]), unquote(match["password"] or "")))
        uri = uri[match.end() :]
    secrets += [value for key, value in parse_qsl(uri.partition("?")[2]) if _SECRET_QUERY_KEY_PATTERN.search(key)]
    # A server or proxy may echo the header of HTTP's basic authentication.
    return secrets + [base64.b64encode(os.fsencode(":".join(login))).decode() for login in logins if any(login)]


def _redact_quoted_values(message: str, config: Config) -> str:
    configured_strings = set(_iter_strings(config))
    return _QUOTED_PATTERN.sub(lambda match: match[0] if match[2] in configured_strings else "'...'", message)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _iter_strings(item)
    elif isinstance(value, str):
        yield value
