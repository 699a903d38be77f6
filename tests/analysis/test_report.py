"""The sentences and the page that present an analysis."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from catebench import CATE
from catebench.reporting import table_report
from catebench.reporting.answers import build_answers


def get_verdicts(analysis):
    return [answer.verdict for answer in build_answers(analysis, analysis.treatments[0])]


@pytest.fixture
def render_report(tmp_path):
    """Return a function that renders an analysis as the page of a `dgp=table` run."""

    def render(analysis):
        path = table_report.write_table_report(analysis, tmp_path / "report.html", [tmp_path / "shops.csv"])
        return path.read_text("utf-8")

    return render


def test_verdicts_for_shared_varying_effect(shops, analyze_table):
    assert get_verdicts(analyze_table(shops, transfer="pooled")) == ["Yes", "Yes", "Yes", "Rows with an effect above 0"]


def test_transfer_verdict_for_pooled_opposite_experiments(shops, analyze_table):
    shops.loc[shops["shop"] != "a", "spend"] *= -1
    assert get_verdicts(analyze_table(shops, transfer="pooled", target="A"))[2] == "No, it hurt"


@pytest.mark.parametrize(
    ("objective", "expected"), [({}, "Everyone"), ({"goal": "decrease"}, "No one"), ({"cost": 3}, "No one")]
)
def test_targeting_verdict_depends_on_objective(shops, analyze_table, objective, expected):
    noise = shops["x1"].sample(frac=1, random_state=0).to_numpy()
    shops["spend"] = shops["x0"] + noise + (shops["group"] == "coupon")
    assert get_verdicts(analyze_table(shops, **objective)) == ["Yes", "None found", "Not used", expected]


def test_report_states_that_target_is_too_small(shops, analyze_table, render_report):
    small_target = shops[shops["shop"] == "new"].groupby("group").head(2)
    analysis = analyze_table(pd.concat([shops[shops["shop"] != "new"], small_target]), target="new")
    assert "Too few rows can be held out" in render_report(analysis)


@pytest.mark.parametrize("transfer", ["auto", "none"])
def test_report_lists_member_weights(shops, render_report, transfer):
    model = CATE("auto", transfer, members=[{"learner": "terms", "transfer": "hierarchical"}, {"learner": "terms"}])
    model.fit(shops["spend"], shops["group"], shops[["age"]], experiment=shops["shop"], control="nothing")
    analysis = model.analyze(target="new", folds=2)
    assert sum(analysis.treatments[0].member_weights["new"].values()) == pytest.approx(1)
    expected_cell = "<td>terms/hierarchical</td>" if transfer == "auto" else "<td>terms/"
    assert expected_cell in render_report(analysis)


@pytest.mark.parametrize(
    ("propensity", "caution"),
    [(None, "Treatment depends on the covariates"), (0.9, "the stated propensities average 90%")],
)
def test_report_shows_design_caution(shops, analyze_table, render_report, propensity, caution):
    if propensity is None:
        noise = np.random.default_rng(0).logistic(size=len(shops))
        shops["group"] = np.where(shops["x0"] > noise, "coupon", "nothing")
    assert caution in render_report(analyze_table(shops, propensity=propensity))


@pytest.mark.parametrize("shape", [None, (3,), (1, 8, 8)], ids=["no_covariates", "array", "images"])
def test_write_report_omits_command_line_details(tmp_path, shape):
    rng = np.random.default_rng(0)
    x = None if shape is None else rng.normal(size=(60, *shape))
    w = np.arange(60) % 2
    model = CATE("constant").fit(3 * w + rng.normal(size=60), w, x, propensity=0.5)
    page = model.analyze().write_report(str(tmp_path / "report.html")).read_text("utf-8")
    assert "Treatment against control" in page
    assert "Everyone" in page
    assert "effects.csv" not in page
    assert "dgp." not in page


def test_report_names_regressor(shops, render_report):
    model = CATE("t", regressor=Ridge()).fit(shops["spend"], (shops["group"] == "coupon") * 1.0, shops[["age"]])
    page = render_report(model.analyze())
    assert f"learner=t regressor={model.method_.regressor_name} transfer=none" in page
    assert "Treatment against control" in page


def test_layout_entry_adds_section(shops, analyze_table, render_report, monkeypatch):
    def build_variables(report, treatment):
        return {"messages": [f"A note on {treatment.arm}"]}

    section = SimpleNamespace(TEMPLATE="sections/cautions.html", build_variables=build_variables)
    monkeypatch.setattr(table_report, "EVIDENCE_LAYOUT", [[section]])
    assert "A note on coupon" in render_report(analyze_table(shops))
