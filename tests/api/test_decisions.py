import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from catebench import CATE, CatebenchError, load

COSTS = {"A": 0.5, "B": 1.0}


def simulate_arms(row_count, seed=0):
    """Return a table in which A suits the young, B suits the south, and neither pays for the others."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": rng.integers(20, 80, row_count), "region": rng.choice(["north", "south", "west"], row_count)}
    )
    effects = pd.DataFrame({"none": 0.0, "A": 4 - 0.07 * X["age"], "B": 5.0 * (X["region"] == "south")})
    arm = rng.choice(effects.columns, row_count)
    y = 100 + 0.05 * X["age"] + select_by_arm(effects, arm) + rng.normal(size=row_count)
    return X, arm, y, effects


def select_by_arm(frame, arm):
    return frame.to_numpy()[np.arange(len(frame)), frame.columns.get_indexer(arm)]


@pytest.fixture(scope="module")
def trial():
    X, arm, y, effects = simulate_arms(3000)
    model = CATE("t_lm", bootstrap=0).fit(y, arm, X, control="none", propensity="randomized")
    return model, X, arm, effects


@pytest.fixture(scope="module")
def observational():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["confounder", "weak", "noise"])
    propensity = expit(X["confounder"] - 1).to_numpy()
    w = rng.random(len(X)) < propensity
    effect = 1 + X["confounder"].to_numpy()
    y = X["confounder"] + 0.2 * X["weak"] + w * effect + rng.normal(size=len(X))
    return CATE("constant", bootstrap=0).fit(y, w, X), w, propensity, effect


def test_scores_average_to_ate(trial):
    model, _, arm, _ = trial
    scores = model.get_scores()
    assert scores["score[A]"].mean() == pytest.approx(model.ate(arm="A"))
    np.testing.assert_array_equal(scores["score[A]"].isna(), arm == "B")
    assert scores["control_mean[B]"].mean() == pytest.approx(102.5, abs=0.2)


def test_subgroup_effects_match_truth(trial):
    model, X, _, effects = trial
    table = model.estimate_subgroup_effects("region", arm="B")
    assert table["group"].tolist() == ["north", "south", "west"]
    np.testing.assert_allclose(table["ate"], effects["B"].groupby(X["region"]).mean(), atol=0.25)
    assert table["equality_p_value"][0] < 1e-10
    assert model.estimate_subgroup_effects("region", arm="A")["equality_p_value"][0] > 0.01


def test_subgroups_by_labels_equal_subgroups_by_name(trial):
    model, X, _, _ = trial
    pd.testing.assert_frame_equal(*(model.estimate_subgroup_effects(by, arm="A") for by in ("region", X["region"])))


def test_numeric_subgroups_are_quartiles(trial):
    groups = trial[0].estimate_subgroup_effects("age", arm="A")["group"]
    assert len(groups) == 4
    assert groups[0].startswith("20 to ")


def test_projection_is_in_original_units(trial):
    table = trial[0].estimate_linear_projection(["age", "region"], arm="A").set_index("term")
    assert table.index.tolist() == ["intercept", "age", "region = south", "region = west"]
    expected = np.array([4, -0.07, 0, 0])
    assert (np.abs(table["coefficient"] - expected) < 3 * table["std_error"]).all()


def test_arm_contrast_matches_truth(trial):
    model, _, _, effects = trial
    (row,) = model.estimate_arm_contrasts().itertuples()
    assert (row.arm, row.reference) == ("B", "A")
    assert row.difference_low < (effects["B"] - effects["A"]).mean() < row.difference_high


@pytest.mark.parametrize("estimand", ["att", "overlap"])
def test_estimand_targets_its_population(observational, estimand):
    model, w, propensity, effect = observational
    expected = np.average(effect, weights=w if estimand == "att" else propensity * (1 - propensity))
    lower, upper = model.ate_interval(estimand=estimand)
    assert lower < expected < upper
    assert lower > effect.mean()


@pytest.mark.parametrize(("compliance", "is_bounded"), [(0.5, True), (0.0, False)])
def test_complier_interval(compliance, is_bounded):
    rng = np.random.default_rng(0)
    assigned = rng.integers(2, size=4000)
    motivation = rng.random(4000)
    received = (motivation < 0.1) | ((assigned == 1) & (motivation < 0.1 + compliance))
    model = CATE("zero").fit(3 * motivation + 2 * received + rng.normal(size=4000), assigned, received=received)
    lower, upper = model.ate_interval(estimand="late")
    assert lower < 2 < upper
    assert (upper - lower < 1) == is_bounded


def test_sample_weight_defines_population():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=4000)
    w = rng.integers(2, size=4000)
    model = CATE("zero").fit(4 * x * w + rng.normal(size=4000), w, x, sample_weight=1 + 2 * x)
    for estimand in ("ate", "att", "overlap"):
        assert model.ate(estimand=estimand) == pytest.approx(3, abs=0.15)


def test_sensitivity_bound_reaches_zero_at_robustness_value(observational):
    sensitivity = observational[0].estimate_sensitivity([])
    assert sensitivity.get_bounds(*[sensitivity.robustness_value] * 2).lower == pytest.approx(0, abs=1e-8)
    assert 0 < sensitivity.robustness_value_at_alpha < sensitivity.robustness_value


def test_sensitivity_benchmarks_rank_confounder_first(observational):
    benchmarks = observational[0].estimate_sensitivity().benchmarks.set_index("covariate")
    assert benchmarks.index[0] == "confounder"
    assert benchmarks.loc["confounder", "lower"] < 0 < 0.8 < benchmarks.loc["noise", "lower"]


def test_policy_tree_recovers_rule(trial):
    model, X, _, effects = trial
    policy = model.fit_policy(COSTS)
    net_effects = effects - pd.Series({"none": 0, **COSTS})
    value = select_by_arm(net_effects, policy.predict(X)).mean()
    assert value > 0.99 * net_effects.max(axis=1).mean()
    assert policy.value_interval_[0] < value < policy.value_interval_[1]
    assert (["region = south"], "B") in policy.rules_
    assert (policy.comparison_["policy_gain_low"] > 0).all()


def test_printed_rule_selects_predicted_rows(trial):
    model, X, _, _ = trial
    policy = model.fit_policy(COSTS, budget=400)
    actions = policy.predict(X)
    for conditions, arm in policy.rules_:
        query = " and ".join(conditions).replace(" = ", " == ")
        rows = X.eval(query, local_dict={}, resolvers=[{name: name for name in X["region"].unique()}])
        assert set(actions[rows]) == {arm}


@pytest.mark.parametrize("max_depth", [0, 1, 2, None])
def test_policy_respects_budget(trial, max_depth):
    model, X, _, _ = trial
    policy = model.fit_policy(COSTS, 300, max_depth, folds=2)
    spending = pd.Series(policy.predict(X)).map(COSTS).sum()
    assert (250 if max_depth else 0) <= spending <= 300
    assert pd.Series(policy.predict(X[:500], budget=20)).map(COSTS).sum() <= 20


def test_policy_with_cost_per_row(trial):
    model, X, _, _ = trial
    cost = np.where(X["age"] > 50, 100.0, 0.0)
    policy = model.fit_policy(cost, max_depth=None, folds=2)
    assert set(policy.predict(X, cost=cost)[X["age"] > 50]) == {"none"}
    with pytest.raises(CatebenchError, match="cost per row"):
        policy.predict(X)


def test_policy_for_decreasing_goal(trial):
    model, X, _, effects = trial
    actions = model.fit_policy(0.2, goal="decrease", folds=2).predict(X)
    assert select_by_arm(effects, actions).mean() < -0.2


def test_policy_is_saved_with_model(trial, tmp_path):
    model, X, _, _ = trial
    policy = model.fit_policy(COSTS, 500, None, folds=2)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").policy_
    np.testing.assert_array_equal(loaded.predict(X), policy.predict(X))
    pd.testing.assert_frame_equal(loaded.budget_curve_, policy.budget_curve_)


def test_policy_for_adapted_experiment():
    X, arm, y, effects = simulate_arms(900)
    model = CATE("t_lm", bootstrap=0).fit(y[:450], arm[:450], X[:450], control="none", experiment="old")
    model.adapt(y[450:], arm[450:], X[450:], experiment="new", cluster=np.arange(450))
    policy = model.fit_policy(COSTS, experiment="new", folds=2)
    assert select_by_arm(effects, policy.predict(X)).mean() > 1.5
    assert len(model.get_scores()) == 900


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit_policy({"A": 1}), "no entry for treatment 'B'"),
        (lambda model: model.fit_policy({"A": 1, "C": 1}), "'C' is unknown"),
        (lambda model: model.fit_policy(-1, 5), "negative"),
        (lambda model: model.fit_policy(budget=5), "every cost is 0"),
        (lambda model: model.fit_policy(max_depth=3), "max_depth=3"),
        (lambda model: model.ate(arm="A", estimand="late"), "received="),
        (lambda model: model.ate(arm="A", estimand="atu"), "estimand=atu"),
        (lambda model: model.estimate_subgroup_effects("town", arm="A"), "no column 'town'"),
    ],
)
def test_invalid_call_raises(trial, call, message):
    with pytest.raises(CatebenchError, match=message):
        call(trial[0])
