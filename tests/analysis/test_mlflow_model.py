import json

import numpy as np
import pandas as pd
import pytest

from catebench import CATE, CatebenchError


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    row_count = 600
    table = pd.DataFrame({"site": np.repeat(["1.1", "1.10"], row_count // 2), "age": rng.normal(size=row_count)})
    table["region"] = rng.choice(["NA", "None", "EU", None], row_count)
    table["code"] = rng.choice(["02134", "2134", "10001"], row_count)
    table["arm"] = np.where(table["site"] == "1.1", *(rng.choice(list(arms), row_count) for arms in ("0AB", "0A")))
    effect = 3 * (table["region"] == "NA") + 2 * (table["code"] == "02134") + (table["site"] == "1.10")
    table["y"] = effect * (table["arm"] != "0") + rng.normal(size=row_count)
    table.loc[::50, "age"] = np.nan
    return table


@pytest.fixture(scope="module")
def model(table):
    model = CATE("t_lm", bootstrap=3)
    x = table[["age", "region", "code"]].astype({"code": "category"})
    return model.fit(table["y"], table["arm"], x, experiment=table["site"], control="0")


@pytest.fixture(scope="module")
def served_model(model, tmp_path_factory):
    import mlflow.pyfunc

    directory = tmp_path_factory.mktemp("served") / "model"
    model.save_mlflow(directory)
    return mlflow.pyfunc.load_model(str(directory))


def send_request(served_model, body, content_type):
    """Call the handler of the server's ``/invocations``, and parse its response as strict JSON."""
    from mlflow.pyfunc.scoring_server import invocations

    response = invocations(body.encode(), content_type, served_model, served_model.metadata.get_input_schema())
    return pd.DataFrame(json.loads(response.response, parse_constant=pytest.fail)["predictions"])


@pytest.mark.parametrize("encoding", ["csv", "dataframe_records", "inputs", "instances"])
def test_request_gives_effect_table(table, model, served_model, encoding):
    if encoding == "csv":
        actual = send_request(served_model, table.to_csv(index=False), "text/csv")
    else:
        body = f'{{"{encoding}": {table.to_json(orient="records", double_precision=15)}}}'
        actual = send_request(served_model, body, "application/json")
    expected = model.effect_table(table, experiment=table["site"])
    assert expected["effect[B]"].isna().tolist() == (table["site"] == "1.10").tolist()
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-5)


def test_predict_returns_effect_table(table, model, served_model):
    pd.testing.assert_frame_equal(served_model.predict(table), model.effect_table(table, experiment=table["site"]))


def test_invalid_request_is_answered_without_logging_cells(table, served_model, caplog):
    with pytest.raises(CatebenchError, match="'canary' is unknown") as raised:
        send_request(served_model, table.assign(site="canary").to_csv(index=False), "text/csv")
    assert raised.value.get_http_status_code() == 400
    assert "canary" not in caplog.text
