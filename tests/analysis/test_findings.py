import numpy as np
import pandas as pd
import pytest

from catebench import CATE, CatebenchError, load
from catebench.analysis.effect import EffectVerdict
from catebench.analysis.out_of_fold import Baseline
from catebench.analysis.targeting import TargetingVerdict
from catebench.analysis.transfer import TransferVerdict
from catebench.analysis.variation import VariationVerdict
from catebench.estimators.baselines import LinearTLearner
from catebench.inference.cautions import Confounding, PoorOverlap, PropensityMismatch
from catebench.reporting.score_table import build_score_table


def fit_shops(model, table):
    return model.fit(table["spend"], table["group"], table[["age"]], experiment=table["shop"], control="nothing")


def test_analyze_finds_shared_varying_effect(shops):
    model = fit_shops(CATE("t_lm", "pooled"), shops)
    (treatment,) = model.analyze().treatments
    assert treatment.arm == "coupon"
    assert treatment.overall.effect.verdict is EffectVerdict.FOUND
    assert treatment.overall.variation.verdict is VariationVerdict.FOUND
    assert treatment.overall.targeting.verdict is TargetingVerdict.TREAT_BY_THRESHOLD
    assert [findings.experiment for findings in treatment.by_experiment] == model.experiments_
    assert [average.effect.value for average in treatment.averages] == model.summary()["ate"].tolist()


def test_analyze_evaluates_only_target(shops):
    model = fit_shops(CATE("t_lm"), shops)
    analysis = model.analyze(target="NEW", folds=2)
    (treatment,) = analysis.treatments
    assert analysis.target == treatment.overall.experiment == "new"
    assert treatment.by_experiment == []
    assert treatment.overall.effect.average.estimate.value == pytest.approx(model.ate(experiment="new"))
    assert treatment.overall.transfer.verdict is TransferVerdict.NOT_USED
    assert list(treatment.overall.transfer.loss_reductions) == [Baseline.ZERO, Baseline.CONSTANT, Baseline.POOLED]


def test_analyze_finds_opposite_effects_in_single_experiments(shops):
    first = shops[shops["shop"] == "a"]
    table = pd.concat([first, first.assign(shop="b", spend=-first["spend"])])
    (treatment,) = fit_shops(CATE("t_lm"), table).analyze().treatments
    assert treatment.overall.effect.verdict is EffectVerdict.FOUND_IN_SOME_EXPERIMENTS
    assert treatment.has_effect


def test_analyze_accepts_learner_object(shops):
    by_name = fit_shops(CATE("t_lm"), shops).analyze()
    by_object = fit_shops(CATE(LinearTLearner()), shops).analyze()
    assert by_object.treatments[0].overall == by_name.treatments[0].overall


def test_analyze_leaves_model_unchanged(shops):
    model = fit_shops(CATE("t_lm", "pooled", bootstrap=2), shops)
    expected = model.effect_table(shops, experiment="a")
    model.analyze()
    pd.testing.assert_frame_equal(model.effect_table(shops, experiment="a"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "old"}, "target 'old' is unknown: choose from 'a', 'b', 'c', 'new'"),
        ({"goal": "maximize"}, "goal=maximize is not valid"),
        ({"cost": float("nan")}, "cost=nan is not valid"),
        ({"folds": 1}, "folds=1 is not valid"),
    ],
)
def test_analyze_rejects_invalid_argument(shops, arguments, message):
    with pytest.raises(CatebenchError, match=message):
        fit_shops(CATE("t_lm"), shops).analyze(**arguments)


def test_analyze_rejects_target_without_experiment_labels(shops):
    model = CATE("constant").fit(shops["spend"], shops["group"], control="nothing")
    with pytest.raises(CatebenchError, match="target needs a model with experiment labels"):
        model.analyze(target="a")


def test_analyze_rejects_unfitted_model():
    with pytest.raises(CatebenchError, match="not fitted"):
        CATE("t_lm").analyze()


def test_analyze_rejects_loaded_model(shops, tmp_path):
    fit_shops(CATE("t_lm", bootstrap=0), shops).save(tmp_path / "model")
    with pytest.raises(CatebenchError, match="a loaded model has none"):
        load(tmp_path / "model").analyze()


def test_analyze_rejects_only_adapted_experiments(shops):
    new = shops[shops["shop"] == "new"]
    model = fit_shops(CATE("t_lm"), shops.drop(new.index))
    model.adapt(new["spend"], new["group"], new[["age"]], experiment="new")
    assert model.analyze(target="a").treatments[0].has_effect
    for target in (None, "new"):
        with pytest.raises(CatebenchError, match="does not cover experiment 'new', which adapt added"):
            model.analyze(target=target)


def test_shuffled_clusters_rarely_yield_findings(shops, analyze_table):
    """Each household has five identical rows, so a split or an interval that ignored clusters would often reject."""
    households = shops[:120].drop(columns="shop")
    rejections = []
    for seed in range(30):
        households["group"] = np.random.default_rng(seed).permutation(households["group"].to_numpy())
        table = households.loc[households.index.repeat(5)]
        (treatment,) = analyze_table(table, experiment=None, cluster="customer", propensity=0.5).treatments
        rejections.append((treatment.has_effect, treatment.has_variation))
    assert np.sum(rejections, axis=0).max() <= 4


def test_scores_are_invariant_to_table_order(shops, analyze_table):
    shops = shops.drop(columns=[f"x{index}" for index in range(8)]).assign(x=shops["age"] > 40)  # creates tied rows
    shuffled = shops.sample(frac=1, random_state=1).iloc[:, ::-1]
    expected = build_score_table(analyze_table(shops, transfer="pooled"))
    pd.testing.assert_frame_equal(build_score_table(analyze_table(shuffled, transfer="pooled")), expected, rtol=1e-9)


def test_analyze_is_invariant_to_fitted_row_order(shops):
    def build_scores(table):
        arguments = {"experiment": table["shop"], "cluster": table["customer"].str[:4] + table["group"]}
        model = CATE("t_lm", "pooled").fit(
            table["spend"], table["group"], table[["age"]], control="nothing", **arguments
        )
        return build_score_table(model.analyze())

    pd.testing.assert_frame_equal(build_scores(shops.sample(frac=1, random_state=1)), build_scores(shops), rtol=1e-9)


def test_observed_loss_estimates_excess_mse_over_zero(shops):
    true_effect = 2 - 0.15 * (shops["age"] - 48)
    losses = {name: fit_shops(CATE(name), shops).analyze().observed_loss for name in ("zero", "constant", "t_lm")}
    expected = {"zero": 0, "constant": -(true_effect.mean() ** 2), "t_lm": -(true_effect**2).mean()}
    assert losses == pytest.approx(expected, rel=0.25)


def test_scores_scale_with_outcome_units(shops, analyze_table):
    expected = build_score_table(analyze_table(shops))
    scaled = build_score_table(analyze_table(shops.assign(spend=shops["spend"] * 1e6, age=shops["age"] * 1000)))
    unit_power = np.select([expected["score"] == "slope", expected["score"].str.startswith("gain")], [0, 2], 1)
    columns = ["value", "low", "high"]
    np.testing.assert_allclose(scaled[columns].div(1e6**unit_power, axis=0), expected[columns], rtol=1e-6, atol=1e-9)


def test_importances_rank_effect_modifier_first(shops, analyze_table):
    covariate = analyze_table(shops, transfer="pooled").treatments[0].importances[0]
    assert covariate.name == "age"
    assert covariate.highest_group.values.startswith("18 to ")
    assert covariate.importance > 0.9


def test_misstated_propensity_has_caution(shops, analyze_table):
    cautions = analyze_table(shops, propensity=0.9).treatments[0].design.cautions
    assert cautions == [PropensityMismatch((shops["group"] == "coupon").mean(), pytest.approx(0.9))]


def test_randomized_design_has_no_cautions(shops, analyze_table):
    assert analyze_table(shops, propensity=0.5).treatments[0].design.cautions == []


@pytest.mark.parametrize(
    ("strength", "propensity", "expected_type"),
    [(1, None, Confounding), (3, None, PoorOverlap)],
)
def test_confounded_design_has_caution(shops, analyze_table, strength, propensity, expected_type):
    noise = np.random.default_rng(0).logistic(size=len(shops))
    shops["group"] = np.where(strength * shops["x0"] > noise, "coupon", "nothing")
    design = analyze_table(shops, experiment=None, propensity=propensity).treatments[0].design
    assert expected_type in map(type, design.cautions)
    assert design.balance[0].name == "x0"
