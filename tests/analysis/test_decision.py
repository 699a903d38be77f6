import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from catebench import CATE, CatebenchError
from catebench.analysis.decision import DecisionVerdict
from catebench.reporting.decision_text import build_decision_text

TERMS_OF_ART = ("propensity", "covariate", "learner", "held-out", "estimand", "interval", "confound", "fold", "ate ")


def fit_arms(effects, row_count=1800, **arguments):
    """Fit a trial whose `effects` map each treatment to a function of the covariates."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(20, 80, row_count), "member": rng.integers(2, size=row_count)})
    arm = rng.choice(["none", *effects], row_count)
    y = rng.normal(size=row_count) + sum((arm == label) * effect(X) for label, effect in effects.items())
    model = CATE("t_lm", bootstrap=0).fit(y, arm, X, control="none", propensity="randomized", **arguments)
    return model, X


@pytest.mark.parametrize(
    ("effects", "arguments", "verdict", "actions"),
    [
        ({"A": lambda X: 1, "B": lambda X: 2}, {}, DecisionVerdict.TREAT_ALL, {"B"}),
        ({"A": lambda X: 1, "B": lambda X: 2}, {"cost": {"A": 0, "B": 1.8}}, DecisionVerdict.TREAT_ALL, {"A"}),
        ({"A": lambda X: 1, "B": lambda X: 2}, {"goal": "decrease"}, DecisionVerdict.TREAT_NONE, {"none"}),
        ({"A": lambda X: 1, "B": lambda X: 3 * X["member"]}, {}, DecisionVerdict.FOLLOW_RULE, {"A", "B"}),
        ({"A": lambda X: 2}, {"cost": 1, "budget": 500}, DecisionVerdict.FOLLOW_RULE, {"A", "none"}),
        ({"A": lambda X: 2}, {"cost": 1, "budget": 500, "max_depth": 0}, DecisionVerdict.FILL_BUDGET, {"A", "none"}),
    ],
)
def test_policy_implements_verdict(effects, arguments, verdict, actions):
    model, X = fit_arms(effects)
    analysis = model.analyze(**arguments)
    assert analysis.decision.verdict is verdict
    predicted = analysis.decision.policy.predict(X)
    assert set(predicted) == actions
    assert (predicted != "none").sum() <= arguments.get("budget", len(X))
    text = str(build_decision_text(analysis)).lower()
    assert not [term for term in TERMS_OF_ART if term in text]


def test_null_trial_is_inconclusive():
    analysis = fit_arms({"A": lambda X: 0, "B": lambda X: 0})[0].analyze()
    assert analysis.decision.verdict is DecisionVerdict.INCONCLUSIVE
    assert not any(treatment.subgroups for treatment in analysis.treatments)


def test_search_names_only_true_moderator():
    analysis = fit_arms({"A": lambda X: 1, "B": lambda X: X["member"]})[0].analyze()
    assert [[finding.covariate for finding in item.moderators] for item in analysis.treatments] == [[], ["member"]]
    assert "where member is 1" in " ".join(repr(analysis).split())
    assert analysis.arm_contrasts["B", "A"].value == pytest.approx(-0.5, abs=0.2)


def test_named_subgroups_are_reported_without_difference(tmp_path):
    analysis = fit_arms({"A": lambda X: 1})[0].analyze(subgroups=["Age"])
    (finding,) = analysis.treatments[0].subgroups
    assert (finding.covariate, len(finding.groups), finding.is_significant) == ("age", 4, False)
    assert "does not clearly differ" in analysis.write_report(tmp_path / "report.html").read_text()


def test_experiments_with_different_arms_get_no_rule():
    rng = np.random.default_rng(0)
    experiment = np.arange(600) // 300
    arm = rng.integers(2, size=600) * (1 + experiment)
    model = CATE("t_lm", bootstrap=0).fit(arm + rng.normal(size=600), arm, control=0, experiment=experiment)
    decision = model.analyze().decision
    assert (decision.option.arm, decision.policy) == ("2", None)
    assert "lacks treatment" in decision.policy_error
    assert model.analyze(target=0).decision.policy.arms == ["1"]


@pytest.mark.filterwarnings("ignore::catebench.DesignWarning")
@pytest.mark.parametrize(("treated_fraction", "estimand"), [(0.1, "att"), (0.9, "overlap")])
def test_failed_overlap_leads_with_identified_estimand(treated_fraction, estimand):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=800), rng.uniform(4, 8, 3200))
    w = np.append(rng.integers(2, size=800), np.full(3200, treated_fraction > 0.5))
    y = x + w + rng.normal(size=4000)
    model = CATE("zero").fit(y, w, x)
    analysis = model.analyze()
    finding = analysis.treatments[0].estimand
    assert (finding.estimand, finding.is_fallback) == (estimand, True)
    expected = (y - x)[:800] @ np.where(w[:800], 1 / w[:800].sum(), -1 / (1 - w[:800]).sum())
    assert finding.value == pytest.approx(expected, abs=0.1)
    assert np.ptp(finding.interval) < 0.5
    assert build_decision_text(analysis).sentences[0].startswith("For the people who")
    if estimand == "overlap":
        with pytest.raises(CatebenchError, match="overlap"):
            model.ate(estimand="att")


@pytest.mark.filterwarnings("ignore::catebench.DesignWarning")
def test_effect_on_treated_weights_experiments_by_treated_rows():
    rng = np.random.default_rng(0)
    experiment = np.arange(4000) // 2000
    w = rng.random(4000) < np.where(experiment, 0.8, 0.2)
    y = 10 * experiment + 5 * experiment * w + rng.normal(size=4000)
    finding = CATE("zero").fit(y, w, experiment=experiment).analyze(estimand="att").treatments[0].estimand
    assert finding.value == pytest.approx(5 * experiment[w].mean(), abs=0.1)


@pytest.mark.filterwarnings("ignore::catebench.DesignWarning")
def test_confounded_report_shows_sensitivity(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2))
    w = rng.random(1000) < expit(x[:, 0])
    analysis = CATE("zero").fit(x[:, 0] + w + rng.normal(size=1000), w, x).analyze()
    robustness_value = analysis.treatments[0].sensitivity.robustness_value
    assert f"explain {robustness_value:.1%}" in analysis.write_report(tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::catebench.InputWarning", "ignore::catebench.DesignWarning")
@pytest.mark.parametrize("propensity", [0.5, None])
def test_attrition_weights_restore_population(propensity):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=8000)
    w = rng.integers(2, size=8000)
    y = 4.0 * x * w + x + rng.normal(size=8000)
    y[rng.random(8000) < x * (0.5 + 0.3 * w)] = np.nan
    lower, upper = CATE("zero").fit(y, w, x, propensity=propensity, missing="drop").ate_interval()
    assert 1.7 < lower < 2 < upper < 2.3  # the complete rows average about 1
