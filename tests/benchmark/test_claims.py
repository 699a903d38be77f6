from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from catebench.benchmark.claims import Claim, Verdict, evaluate_claims, evaluate_claims_by_setting
from catebench.benchmark.paired import compute_mean_interval, compute_mse_ratios
from catebench.benchmark.paper import MLRW, PAPER_METHODS, MethodKey

SINGLE_RATE_REPTILE = MethodKey("t", "sf_reptile", single_outer_rate=True)


def simulate_results(mse_by_method, methods=PAPER_METHODS, seed_count=6, noise=0.05, seed=0, **columns):
    """Give each method its MSE in `mse_by_method`, or 1, times a widely varying factor that a draw's methods share."""
    rng = np.random.default_rng(seed)
    records = []
    for draw in range(seed_count):
        draw_factor = rng.lognormal(0, 2)
        for method in dict.fromkeys([*methods, *mse_by_method]):
            label = f"{method.learner}-{method.transfer}"
            if method.single_outer_rate:
                label += "-outer_rates=[1,1]"
            noise_factor = np.random.default_rng([seed, draw, *label.encode()]).lognormal(0, noise)
            mse = mse_by_method.get(method, 1) * draw_factor * noise_factor
            record = asdict(method) | {"method": label, "seed": draw, "n_train": 9}
            records += [record | {"experiment": index, "mse": mse * (index + 1)} for index in range(3)]
    defaults = {"dgp": "d", "data": "x", "setting": "", "protocol": "p", "variant": "", "paper_form": True}
    return pd.DataFrame(records).assign(**defaults | columns)


def get_verdicts(results):
    return {result.claim: result.verdict for result in evaluate_claims(results)}


def make_mse_by_method(ratio):
    """Return MSEs under which every claim is true for a small `ratio`, and false for a large one."""
    transfers = ("frozen", "multi_head", "sf_reptile")
    return {
        **{MethodKey(learner, transfer): ratio for learner in "stxy" for transfer in transfers},
        **{MethodKey(learner, "warm"): 1 / ratio for learner in "stx"},
        MethodKey("y", "warm"): ratio**-0.4,
        MethodKey("y"): ratio**0.1,
        MethodKey("s_rf"): 1 / ratio,
        MethodKey("t_rf"): 1 / ratio,
        MLRW: ratio**2,
        SINGLE_RATE_REPTILE: 1,
    }


@pytest.mark.parametrize(("ratio", "expected"), [(0.1, Verdict.HOLDS), (4.0, Verdict.FAILS)])
def test_verdicts_match_simulated_truth(ratio, expected):
    assert get_verdicts(simulate_results(make_mse_by_method(ratio))) == dict.fromkeys(Claim, expected)


def test_verdicts_are_undecided_with_one_seed():
    results = simulate_results(make_mse_by_method(0.1), seed_count=1)
    assert set(get_verdicts(results).values()) == {Verdict.UNDECIDED}


def test_verdicts_exclude_modified_forms():
    modified = simulate_results({MLRW: 0.01}, methods=[], paper_form=False, variant="adapt=slow")
    results = pd.concat([simulate_results({MLRW: 3}), modified], ignore_index=True)
    assert get_verdicts(results)[Claim.MLRW_IS_BEST] == Verdict.FAILS


def test_verdicts_exclude_method_with_swept_settings():
    variant = simulate_results({MethodKey("y"): 0.5}, methods=[], variant="steps=10")
    results = pd.concat([simulate_results({}), variant], ignore_index=True)
    assert Claim.Y_OUTPERFORMS_X not in get_verdicts(results)


def test_verdicts_are_empty_without_paper_forms():
    assert get_verdicts(simulate_results({}, paper_form=False)) == {}


def test_false_verdict_rate_is_low_for_equal_methods():
    methods = [MethodKey("t", transfer) for transfer in ("mlrw", "multi_head", "sf_reptile", "frozen", "warm")]
    methods += [MethodKey(learner) for learner in "stxy"]
    verdicts = [get_verdicts(simulate_results({}, methods, seed_count=4, noise=0.5, seed=seed)) for seed in range(20)]
    for claim in (Claim.MLRW_IS_BEST, Claim.Y_OUTPERFORMS_X):
        assert sum(sweep_verdicts[claim] != Verdict.UNDECIDED for sweep_verdicts in verdicts) <= 3


def test_settings_are_evaluated_separately():
    related = simulate_results(make_mse_by_method(0.1), setting="relatedness=1")
    unrelated = simulate_results(make_mse_by_method(4.0), setting="relatedness=0")
    evaluations = evaluate_claims_by_setting(pd.concat([related, unrelated], ignore_index=True))
    verdicts = {item.setting: {result.verdict for result in item.claim_results} for item in evaluations}
    assert verdicts == {"relatedness=0": {Verdict.FAILS}, "relatedness=1": {Verdict.HOLDS}}


def test_intervals_match_paired_t_test():
    results = simulate_results({MethodKey("y"): 0.8}, noise=0.2)
    log_mse = np.log(results.pivot_table("mse", "seed", "method"))
    expected = np.exp(stats.ttest_rel(log_mse["y-none"], log_mse["x-none"]).confidence_interval())
    intervals = {result.claim: result.interval for result in evaluate_claims(results)}
    assert compute_mse_ratios(results, "x-none")["y-none"][1:] == pytest.approx(expected)
    assert intervals[Claim.Y_OUTPERFORMS_X][1:] == pytest.approx(expected)


def test_mean_interval_is_unbounded_for_one_value():
    assert compute_mean_interval([2.0]) == (2, -np.inf, np.inf)
