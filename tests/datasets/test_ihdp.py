import numpy as np
import pytest

from catebench.core.errors import CatebenchError
from catebench.datasets.download import get_data_directory
from catebench.datasets.ihdp import load_covariates, load_ihdp


@pytest.fixture
def empty_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path))
    monkeypatch.setenv("CATEBENCH_OFFLINE", "1")
    return tmp_path


def get_all_units(dataset, experiment_index):
    """Return the covariates and effects of one realization's training and test rows."""
    train_mask = dataset.train.experiment == experiment_index
    test_mask = dataset.test.experiment == experiment_index
    x = np.r_[dataset.train.x[train_mask], dataset.test.x[test_mask]]
    effect = np.r_[dataset.train_effect[train_mask], dataset.test.effect[test_mask]]
    return x, effect


def test_bundled_covariates_match_hill_sample():
    x, w = load_covariates()
    assert x.shape == (747, 25)
    assert w.sum() == 139


def test_surface_a_is_linear_with_constant_effect():
    dataset = load_ihdp("a", 1, seed=3)
    data = dataset.train
    coefficients, residual_squares = np.linalg.lstsq(np.c_[data.w, np.ones(len(data)), data.x], data.y)[:2]
    assert dataset.test.effect == pytest.approx(4)
    assert coefficients[0] == pytest.approx(4, abs=0.35)
    assert residual_squares[0] / len(data) == pytest.approx(1, abs=0.2)


def test_surface_b_is_heterogeneous_with_att_four():
    x, w = load_covariates()
    treated_rows = {row.tobytes() for row in x[w == 1].astype(np.float32)}
    x_units, effect = get_all_units(load_ihdp("b", 2, seed=5), 1)
    treated_mask = [row.tobytes() in treated_rows for row in x_units]
    assert effect[treated_mask].mean() == pytest.approx(4)
    assert effect.std() > 0.1


def test_generated_realization_has_standard_split_sizes():
    dataset = load_ihdp("b", 1, seed=0)
    assert len(dataset.train) == 672
    assert len(dataset.test.x) == 75


def test_realization_is_independent_of_realization_count():
    dataset = load_ihdp("b", 3, seed=0)
    assert dataset.labels == ("1", "2", "3")
    np.testing.assert_array_equal(load_ihdp("b", 1, seed=0).train.y, dataset.train.select_experiment(0).y)


def test_realization_depends_on_seed():
    assert not np.array_equal(load_ihdp("b", 1, seed=0).train.y, load_ihdp("b", 1, seed=1).train.y)


def test_missing_file_error_suggests_generated_surface(empty_data_directory):
    with pytest.raises(CatebenchError, match=r"train\.npz is missing.*dgp\.surface=b"):
        load_ihdp("standard", 1, seed=0)


def test_load_rejects_corrupt_file(empty_data_directory):
    (empty_data_directory / "ihdp").mkdir()
    (empty_data_directory / "ihdp" / "ihdp_npci_1-100.train.npz").write_text("<html>")
    with pytest.raises(CatebenchError, match="not an IHDP file"):
        load_ihdp("standard", 1, seed=0)


def test_load_rejects_over_100_standard_realizations(empty_data_directory):
    with pytest.raises(CatebenchError, match="more than the 100"):
        load_ihdp("standard", 101, seed=0)


@pytest.mark.skipif(not (get_data_directory() / "ihdp").is_dir(), reason="needs the IHDP-100 files")
def test_first_standard_realization_matches_reference_values():
    x, effect = get_all_units(load_ihdp("standard", 100, seed=0), 0)
    assert effect.mean() == pytest.approx(4.016, abs=5e-4)
    np.testing.assert_allclose(np.sort(x, axis=0), np.sort(load_covariates()[0], axis=0), atol=1e-5)
