import base64
import warnings
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from catebench.cli import main
from catebench.core.errors import CatebenchError
from catebench.runner.redaction import (
    escape_credentials,
    format_error,
    format_traceback,
    redact_credentials,
    redact_uri,
    redact_warnings,
)
from catebench.tabular.values import format_value, format_values

TABLE_CONFIG = {"dgp": {"job": "job", "covariates": ["age"]}}


@given(st.text("a1@/:?#&= é", min_size=1), st.sampled_from(["me", "me@example.org"]))
def test_any_password_is_separated_from_host(password, user):
    uri = f"postgresql://{user}:{password}@host:5432/mlflow?sslmode=require"
    assert redact_uri(uri) == "postgresql://host:5432/mlflow"
    escaped_uri = escape_credentials(uri)
    assert escape_credentials(escaped_uri) == escaped_uri
    assert unquote(urlsplit(escaped_uri).password) == password
    url = make_url(escaped_uri)
    assert (url.username, url.password, url.host) == (user, password, "host")


@pytest.mark.parametrize("uri", ["sqlite:////home/a@b/mlflow.db", "https://host/a@b", "http://host:5000", "databricks"])
def test_uri_without_credentials_is_unchanged(uri):
    assert escape_credentials(uri) == redact_uri(uri) == uri


@pytest.mark.parametrize(
    "environment",
    [
        {"MLFLOW_TRACKING_URI": "http://me:p@ss/word@host"},
        {"MLFLOW_TRACKING_URI": "http://me:p%40ss%2Fword@host"},
        {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": "p@ss/word"},
    ],
)
def test_password_is_redacted_in_each_encoding(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    spellings = ["p@ss/word", quote("p@ss/word", safe=""), base64.b64encode(b"me:p@ss/word").decode()]
    assert redact_credentials(" ".join(spellings)) == "*** *** ***"


def test_password_in_query_string_is_redacted(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://host/mlflow?sslmode=require&password=canary")
    assert redact_credentials("canary: require") == "***: require"


def test_uncaught_traceback_omits_password(monkeypatch):
    uri = "http://me:p@ss/word@host"

    def raise_error(arguments):
        raise RuntimeError(f"cannot reach {uri}/api")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(main, "resolve_name", lambda name: raise_error)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with pytest.raises(SystemExit, match=r"(?s)^Traceback.*RuntimeError: cannot reach http://host/api$"):
        main.main()


@given(st.lists(st.text("x'\"\\ ,é", max_size=70), min_size=1, max_size=3))
def test_table_error_omits_any_cell(cells):
    message = f"the table's column {format_value('age')} has {format_values(cells)} in the rows' position 3"
    expected = "the table's column 'age' has " + ", ".join(["'...'"] * len(cells)) + " in the rows' position 3"
    assert format_error(CatebenchError(message), TABLE_CONFIG) == expected


def test_table_traceback_omits_messages_of_other_libraries():
    cell = "canary"
    with pytest.raises(KeyError) as raised:
        try:
            float(cell)
        except ValueError as error:
            raise KeyError(cell) from error
    text = format_traceback(raised.value, TABLE_CONFIG)
    assert cell not in text
    assert text.index("float(cell)") < text.index("ValueError") < text.index("KeyError")
    assert cell in format_traceback(raised.value, {})


def test_worker_warning_omits_cell(capsys):
    with redact_warnings(TABLE_CONFIG):
        warnings.warn("column 'age' has 'canary'", stacklevel=1)
    assert capsys.readouterr().err == "UserWarning: column 'age' has '...'\n"
