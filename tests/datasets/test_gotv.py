import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.core.errors import CatebenchError
from catebench.datasets import gotv, voters
from catebench.datasets.download import fetch_file, get_data_directory
from catebench.datasets.synthetic_voters import generate_synthetic_voters

requires_michigan_file = pytest.mark.skipif(
    not (get_data_directory() / f"{voters.MICHIGAN_FILE}.gz").exists(), reason="needs the Michigan file"
)


@pytest.fixture(scope="module")
def population():
    return generate_synthetic_voters()


@pytest.fixture
def subsample(population, monkeypatch):
    """Every twentieth voter, patched in as the synthetic population."""
    data = population[::20]
    monkeypatch.setattr(voters, "generate_synthetic_voters", lambda: data)
    return data


@pytest.fixture
def multistate_frame():
    """400 voters in the layout of the 17-state replication file, of whom 10 are flagged for exclusion."""
    vote_names = ["voted06", *(f"voted{year:02}" for year in range(8, 15))]
    binary_names = ["treat", "d_married", "d_female", "d_race_b", *vote_names]
    zero_names = ["d_race_h", "d_race_o", "flag_hhid_mult_hhid", "flag_hhid_mult_z", "flag_drop_hhid"]
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, len(binary_names))), columns=binary_names)
    frame = frame.assign(state=["AK", "TX"] * 200, hhid=range(400), i_age=40, **dict.fromkeys(zero_names, 0))
    frame.loc[:9, "flag_drop_hhid"] = 1
    return frame


@pytest.fixture
def invalid_michigan_url(file_server_url, tmp_path, monkeypatch):
    """Point the Michigan download at a local CSV file without the Michigan columns, and return its URL."""
    (tmp_path / "served.csv").write_text("a,b\n1,2\n")
    url = f"{file_server_url}/served.csv"
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(voters, "MICHIGAN_URL", url)
    return url


def draw_dataset(dgp_name, seed=0, **settings):
    return instantiate(load_config_option("dgp", dgp_name) | settings, seed=seed)


def compute_difference_of_means(data):
    return data.y[data.w == 1].mean() - data.y[data.w == 0].mean()


def test_synthetic_voters_match_published_summary(population):
    state_sizes = np.bincount(population.experiment)
    assert len(state_sizes) == 17
    assert (state_sizes.min(), state_sizes.max(), state_sizes.sum()) == (5_000, 400_000, 1_960_000)
    assert population.x.shape[1] == 11
    assert population.w.mean() == pytest.approx(0.93, abs=0.001)
    assert compute_difference_of_means(population) == pytest.approx(0.007, abs=3 * 0.0014)


def test_synthetic_covariates_correlate_with_turnout(population):
    # Age, past votes, marriage and turnout
    correlations = np.corrcoef(np.column_stack([population.x[::10, :9], population.y[::10]]).T)
    assert correlations.min() > 0.03


def test_synthetic_voters_under_18_in_2006_did_not_vote(population):
    assert not population.x[population.x[:, 0] < 26, 1].any()


@pytest.mark.parametrize("relatedness", [0, 0.5, 1])
def test_lm_coefficients_are_standard_normal_with_given_correlation(population, relatedness):
    data = population[:257_576:50]  # two states
    standardized = (data.x - data.x.mean(0, dtype=float)) / data.x.std(0, dtype=float)
    coefficients = [[], []]
    for seed in range(60):
        logits = logit(np.column_stack(gotv.draw_logistic_responses(data, np.random.default_rng(seed), relatedness)))
        unsaturated_mask = np.abs(logits).max(1) < 20
        for state_index, row_indices in enumerate(data.experiment_rows):
            fit_rows = row_indices[unsaturated_mask[row_indices]]
            slopes = np.linalg.lstsq(standardized[fit_rows], logits[fit_rows])[0]
            coefficients[state_index].extend(slopes[[0, 1, 2, 4, 6, 8, 9, 10]].ravel())
    first_state, second_state = np.array(coefficients)
    assert (first_state.mean(), first_state.std()) == pytest.approx((0, 1), abs=0.1)
    assert np.corrcoef(first_state, second_state)[0, 1] == pytest.approx(relatedness, abs=0.1)


def test_rf_effect_is_one_log_odds_step_with_variance_four(population, monkeypatch):
    monkeypatch.setattr(gotv, "_fit_predict_forest", lambda x, y, x_new: 0.2 + 0.5 * x_new[:, 2].astype(float))
    data = population[::2000]
    step_heights = []
    for seed in range(400):
        mu0, mu1 = gotv.draw_step_responses(data, np.random.default_rng(seed), relatedness=1)
        shift = logit(mu1) - logit(mu0)
        shifted_mask = shift != 0
        assert np.ptp(shift[shifted_mask]) < 1e-5
        assert shifted_mask.all() or any(
            column[shifted_mask].min() > column[~shifted_mask].max() for column in data.x.T
        )
        step_heights.append(shift[shifted_mask][0])
    assert np.mean(step_heights) == pytest.approx(0, abs=0.3)
    assert np.var(step_heights) == pytest.approx(4, abs=0.8)


@pytest.mark.parametrize("dgp_name", ["gotv_lm", "gotv_rf", "gotv_fitted_lm", "gotv_fitted_rf"])
def test_difference_of_means_matches_true_average_effect(subsample, dgp_name):
    dataset = draw_dataset(dgp_name, seed=2)
    assert dataset.train.has_binary_outcome
    assert dataset.source_name == "synthetic voters"
    assert len(dataset.train) + len(dataset.test.effect) == len(subsample)
    assert compute_difference_of_means(dataset.train) == pytest.approx(dataset.test.effect.mean(), abs=0.03)


def test_fitted_lm_responses_match_least_squares_per_arm(subsample):
    from sklearn.linear_model import LinearRegression

    data = subsample.select_experiment(2)
    for arm, mu in enumerate(gotv.RESPONSE_FUNCTIONS["fitted_lm"](data, None)):
        model = LinearRegression().fit(data.x[data.w == arm].astype(float), data.y[data.w == arm])
        np.testing.assert_allclose(mu, model.predict(data.x.astype(float)).clip(0, 1), atol=1e-6)


def test_rft_trains_on_one_percent_with_both_arms(subsample):
    data = draw_dataset("gotv_rft").train
    np.testing.assert_allclose(np.bincount(data.experiment), np.bincount(subsample.experiment) / 100, atol=2)
    assert np.bincount(2 * data.experiment + data.w, minlength=34).min() == 1


def test_seed_determines_draw(subsample):
    first, same_seed, other_seed = (draw_dataset("gotv_lm", seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.train.y, same_seed.train.y)
    assert first.test.effect.mean() == same_seed.test.effect.mean() != other_seed.test.effect.mean()


@requires_michigan_file
def test_michigan_matches_published_turnout():
    data, labels, source_name = voters.load_voters("michigan", "Neighbors")
    assert [round(data.y[data.w == arm].mean(), 4) for arm in (0, 1)] == [0.2966, 0.3779]
    assert len(labels) == 17
    assert data.x.shape[1] == 11
    assert "Michigan" in source_name


@requires_michigan_file
def test_michigan_split_keeps_households_whole():
    household_sizes = np.bincount(voters.load_voters("michigan", "Neighbors")[0].cluster)
    train_households = draw_dataset("gotv_lm", voters="michigan").train.cluster
    np.testing.assert_array_equal(np.bincount(train_households)[train_households], household_sizes[train_households])


def test_multistate_file_loads_without_flagged_rows(multistate_frame, tmp_path):
    multistate_frame.to_stata(tmp_path / "voters.dta")
    dataset = draw_dataset("gotv_lm", voters=str(tmp_path / "voters.dta"))
    assert dataset.labels == ("AK", "TX")
    assert len(dataset.train) + len(dataset.test.x) == 390


def test_multistate_file_requires_outcome_column(multistate_frame, tmp_path):
    multistate_frame.drop(columns="voted14").to_stata(tmp_path / "voters.dta")
    with pytest.raises(CatebenchError, match="lacks the columns voted14"):
        draw_dataset("gotv_lm", voters=str(tmp_path / "voters.dta"))


def test_offline_mode_blocks_download(invalid_michigan_url):
    with pytest.raises(CatebenchError, match="CATEBENCH_OFFLINE is set"):
        voters.load_voters("michigan", "Self")


def test_invalid_download_is_discarded(invalid_michigan_url, tmp_path, monkeypatch):
    monkeypatch.setenv("CATEBENCH_OFFLINE", "0")
    with pytest.raises(CatebenchError, match="lacks the columns"):
        voters.load_voters("michigan", "Self")
    assert not list((tmp_path / "data" / "gotv").iterdir())


def test_download_without_validator_is_kept(invalid_michigan_url, monkeypatch):
    monkeypatch.setenv("CATEBENCH_OFFLINE", "0")
    assert fetch_file("any/file.csv", invalid_michigan_url).read_text() == "a,b\n1,2\n"
