"""A verdict rests on all rows or states what it omits, in the same words on the page, in the terminal and in Python."""

import html
import io

import numpy as np
import pytest
from rich.console import Console

from catebench import CATE
from catebench.analysis.effect import EffectVerdict
from catebench.analysis.scope import NotIdentified, TooFewHeldOutRows, TooFewUnits
from catebench.analysis.targeting import TargetingVerdict
from catebench.analysis.variation import VariationVerdict
from catebench.inference.cautions import DesignWarning
from catebench.reporting.answers import build_answers
from catebench.reporting.score_table import build_score_table
from catebench.reporting.sections import calibration, overlap, targeting
from catebench.reporting.summary_text import print_analysis


@pytest.fixture
def render_outputs(tmp_path, monkeypatch):
    """Return a function that renders an analysis for Python, the terminal and the page, each on one line."""
    for section, name in ((calibration, "plot_calibration"), (overlap, "plot_overlap"), (targeting, "plot_qini_curve")):
        monkeypatch.setattr(section, name, lambda *arguments: "")  # the figures are slow

    def render(analysis):
        console = Console(file=io.StringIO(), width=80)
        print_analysis(analysis, console)
        page = html.unescape(analysis.write_report(tmp_path / "report.html").read_text("utf-8"))
        return [" ".join(text.split()) for text in (str(analysis), console.file.getvalue(), page)]

    return render


def simulate_poor_overlap(rng):
    """Return 100 treated rows and 3,000 controls, of which only 100 resemble them."""
    w = (np.arange(3100) < 100).astype(int)
    x = rng.normal(size=(3100, 2))
    x[200:, 0] += rng.uniform(3, 8, 2900)
    return x[:, 0] ** 2 + w + rng.normal(size=3100), w, x


def test_small_clustered_sites_count_in_average(render_outputs):
    rng = np.random.default_rng(0)
    cluster_counts = [6, 6] + [3] * 28
    cluster = np.arange(sum(cluster_counts)).repeat(8)
    site = np.arange(30).repeat(cluster_counts)[cluster]
    w = cluster % 2
    y = site + w + rng.normal(0, 0.5, cluster.max() + 1)[cluster] + rng.normal(size=len(w))
    arguments = {"experiment": site, "cluster": cluster, "propensity": "randomized"}
    analysis = CATE("constant").fit(y, w, **arguments).analyze()
    overall = analysis.treatments[0].overall

    differences = np.array(
        [y[(site == index) & (w == 1)].mean() - y[(site == index) & (w == 0)].mean() for index in range(30)]
    )
    assert overall.effect.average.estimate.value == pytest.approx(np.average(differences, weights=cluster_counts))
    assert overall.effect.verdict is EffectVerdict.FOUND
    assert overall.variation.verdict is VariationVerdict.ABSTAINED
    assert overall.variation.abstention == overall.transfer.abstention == TooFewHeldOutRows()
    assert overall.targeting.verdict is TargetingVerdict.TREAT_ALL
    assert analysis.observed_loss is None
    for text in render_outputs(analysis):
        assert "In 28 of the 30 experiments (672 of 768 rows), an arm has fewer than 3" in text
        assert "+inf" not in text


def test_held_out_answers_state_their_rows(shops, analyze_table):
    small_site = shops[shops["shop"] == "new"].groupby("group").head(2)
    analysis = analyze_table(shops[(shops["shop"] != "new") | shops.index.isin(small_site.index)], transfer="pooled")
    answers = build_answers(analysis, analysis.treatments[0])
    statement = "This rests on 3 of the 4 experiments (570 of 574 rows)."
    assert [statement in answer.detail for answer in answers] == [False, True, True, True]


def test_poor_overlap_abstains_everywhere(render_outputs):
    model = CATE("t_lm").fit(*simulate_poor_overlap(np.random.default_rng(0)))
    with pytest.warns(DesignWarning) as records:
        analysis = model.analyze()
    (treatment,) = analysis.treatments
    abstention = treatment.overall.effect.abstention
    assert isinstance(abstention, NotIdentified)
    assert abstention.reason in [str(record.message) for record in records]
    assert [answer.verdict for answer in build_answers(analysis, treatment)] == ["No verdict"] * 4
    assert build_score_table(analysis)["score"].tolist() == ["att"]
    for text in render_outputs(analysis):
        assert abstention.reason[1:] in text
        assert "No one" not in text


@pytest.mark.filterwarnings("ignore::catebench.inference.cautions.DesignWarning")
def test_experiment_without_overlap_is_omitted(render_outputs):
    rng = np.random.default_rng(0)
    observational = simulate_poor_overlap(rng)
    w = np.arange(200) % 2
    randomized = (w + rng.normal(size=200), w, rng.normal(size=(200, 2)))
    arrays = map(np.concatenate, zip(observational, randomized, strict=True))
    model = CATE("t_lm").fit(*arrays, experiment=np.repeat(["survey", "trial"], [3100, 200]))
    analysis = model.analyze()
    assert analysis.treatments[0].overall.effect.average.estimate.value == model.ate(experiment="trial")
    for text in render_outputs(analysis):
        assert "This rests on 1 of the 2 experiments (200 of 3,300 rows)." in text
        assert "Left out of every answer for lack of overlap: 'survey'." in text


def test_single_treated_cluster_abstains():
    cluster = np.arange(6).repeat(20)
    y = 5 * (cluster == 0) + np.random.default_rng(0).normal(size=120)
    overall = CATE("constant").fit(y, cluster == 0, cluster=cluster).analyze().treatments[0].overall
    assert overall.effect.abstention == TooFewUnits()
    assert overall.targeting.verdict is TargetingVerdict.ABSTAINED


@pytest.mark.parametrize(
    ("treated_counts", "prefix"), [([360, 360], "36%"), ([360, 640], "Experiment '0': 36%")], ids=["pooled", "single"]
)
def test_propensity_mismatch_is_stated_everywhere(render_outputs, treated_counts, prefix):
    w = np.concatenate([np.arange(1000) < count for count in treated_counts])
    y = np.random.default_rng(0).normal(size=2000)
    model = CATE("constant").fit(y, w, experiment=np.arange(2000) // 1000, propensity=0.5)
    message = f"{prefix} of rows were treated, but the stated propensities average 50%."
    with pytest.warns(DesignWarning, match=message):
        analysis = model.analyze()
    assert all(message in text for text in render_outputs(analysis))


def test_dropped_rows_are_counted_everywhere(shops, analyze_table, render_outputs):
    arm_counts = shops["group"].value_counts()
    shops.loc[shops.index[shops["group"] == "coupon"][:7], "spend"] = np.nan
    for text in render_outputs(analyze_table(shops, missing="drop", propensity=0.5)):
        assert f"7 of {arm_counts['coupon']} in arm 'coupon'" in text
        assert f"0 of {arm_counts['nothing']} in arm 'nothing'" in text


def test_corrected_verdict_is_explained(render_outputs):
    site = np.arange(10).repeat(100)
    w = np.arange(1000) % 2
    noise = np.random.default_rng(0).normal(size=500).repeat(2)  # equal in both arms
    y = noise + 0.5 * noise[:100].std() * w * (site == 0)  # a z statistic of 2.5 in site 0, and of 0 elsewhere
    page = render_outputs(CATE("constant").fit(y, w, experiment=site, propensity=0.5).analyze())[2]
    assert page.count("none found*") == 1
    assert "the verdict is corrected for multiple comparisons: with no effect in any of 10 experiments" in page


def test_binary_outcome_cost_is_in_percentage_points():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(2000, 1))
    w = np.arange(2000) % 2
    y = rng.binomial(1, 0.5 + w * (0.6 * x[:, 0] - 0.3))
    analysis = CATE("t_lm").fit(y, w, x, propensity=0.5).analyze(cost=0.03)
    answer = build_answers(analysis, analysis.treatments[0])[3]
    assert answer.verdict == "Rows with an effect above 3 percentage points"
    assert "at a cost of 3 percentage points a row" in answer.detail
