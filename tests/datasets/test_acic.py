import numpy as np
import pandas as pd
import pytest

from catebench.core.errors import CatebenchError
from catebench.datasets.acic import UNIT_COUNT, load_acic
from catebench.datasets.download import get_data_directory


@pytest.fixture
def acic_directory(tmp_path, monkeypatch):
    """Files in ACIC's layout, where x_1 is the row index and determines every other value."""
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path))
    directory = tmp_path / "acic2016"
    directory.mkdir()
    index = np.arange(UNIT_COUNT)
    x = pd.DataFrame({f"x_{number}": index for number in range(1, 59)}).assign(x_2=np.array(list("ABC"))[index % 3])
    x.to_csv(directory / "x.csv", index=False)
    outcomes = pd.DataFrame({"z": index % 2, "y0": -index, "y1": index, "mu0": index, "mu1": 3 * index})
    outcomes.to_csv(directory / "zymu_1.csv", index=False)
    return directory


def test_split_partitions_units(acic_directory):
    dataset = load_acic(1, 0.2, seed=0)
    assert dataset.train.x.shape == (3842, 60)
    np.testing.assert_array_equal(np.sort(np.r_[dataset.train.x[:, 0], dataset.test.x[:, 0]]), np.arange(UNIT_COUNT))


def test_training_outcomes_are_factual(acic_directory):
    data = load_acic(1, 0.2, seed=0).train
    index = data.x[:, 0]
    np.testing.assert_array_equal(data.y, np.where(index % 2, index, -index))


def test_true_effects_are_mean_differences(acic_directory):
    dataset = load_acic(1, 0.2, seed=0)
    index = np.r_[dataset.train.x[:, 0], dataset.test.x[:, 0]]
    np.testing.assert_array_equal(np.r_[dataset.train_effect, dataset.test.effect], 2 * index)


def test_load_rejects_truncated_file(acic_directory):
    path = acic_directory / "zymu_1.csv"
    path.write_text(path.read_text()[:1000])
    with pytest.raises(CatebenchError, match=r"zymu_1\.csv is not an ACIC 2016 file"):
        load_acic(1, 0.2, seed=0)


@pytest.mark.skipif(not (get_data_directory() / "acic2016").is_dir(), reason="needs the ACIC 2016 files")
def test_published_realizations_load():
    data = load_acic(10, 0.2, seed=0).train
    assert data.x.shape == (38420, 82)
    assert np.isfinite(data.y).all()
