import gzip
import hashlib

import numpy as np
import pytest

from catebench.core.errors import CatebenchError
from catebench.datasets import mnist
from catebench.datasets.download import get_data_directory


def get_stratum(units):
    """Return the index of each unit's (experiment, digit) pair, for images whose first pixel is their digit."""
    return 10 * units.experiment + np.rint(units.x[:, 0, 0, 0] * 255).astype(int)


def test_simulation_matches_paper_distributions(monkeypatch):
    digits = np.arange(5000, dtype=np.uint8) % 10
    # Two pixels per image: its digit, and 1 for a test image.
    pixels = np.stack([digits, np.arange(5000) >= 4000], 1).astype(np.uint8)[:, None]
    monkeypatch.setattr(mnist, "load_5k_images", lambda: mnist.DigitImages(pixels, digits, 4000))
    dataset = mnist.simulate_mnist("5k", experiments=100, rows=8000, test_rows=300, seed=0)
    data = dataset.train
    assert not data.x[..., 1].any()
    assert dataset.test.x[..., 1].all()

    stratum = get_stratum(data)
    arm_means = (np.bincount(2 * stratum + data.w, data.y) / np.bincount(2 * stratum + data.w)).reshape(-1, 2)
    tau = np.zeros(1000)
    tau[get_stratum(dataset.test)] = dataset.test.effect
    baseline_offset = arm_means[:, 0] - 3 * (np.arange(1000) % 10)
    propensity = np.bincount(stratum, data.w) / np.bincount(stratum)
    for values, lower, upper in ((baseline_offset, -3, 3), (tau, -1, 1), (propensity, 0.3, 0.7)):
        quantiles = (np.quantile(values, [0.1, 0.5, 0.9]) - lower) / (upper - lower)
        np.testing.assert_allclose(quantiles, [0.1, 0.5, 0.9], atol=0.05)
    np.testing.assert_allclose(arm_means[:, 1] - arm_means[:, 0], tau, atol=0.35)
    assert (data.y - arm_means[stratum, data.w]).std() == pytest.approx(1, abs=0.01)


def test_auto_falls_back_to_5k_images_when_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path))
    (pixels, digits, train_count), source_name = mnist.load_images("auto")
    assert source_name.startswith("5k")
    assert pixels.shape == (5000, 28, 28)
    assert np.bincount(digits[train_count:]).tolist() == [100] * 10
    assert pixels[digits == 1].mean() < pixels[digits == 0].mean() / 2  # the labels are aligned with the images


def test_full_requires_files_when_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path))
    with pytest.raises(CatebenchError, match="finds no MNIST"):
        mnist.load_images("full")


@pytest.mark.skipif(not (get_data_directory() / "MNIST").exists(), reason="needs the MNIST files")
def test_full_images_match_published_values():
    (pixels, digits, train_count), source_name = mnist.load_images("auto")
    assert source_name.startswith("full")
    assert pixels[:train_count].mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert digits[:5].tolist() == [5, 0, 4, 1, 9]
    assert digits[train_count:][:5].tolist() == [7, 2, 1, 0, 4]


def test_auto_downloads_full_images_if_mirror_has_them(file_server_url, tmp_path, monkeypatch, capfd):
    from torchvision.datasets import MNIST

    resources = []
    for file_name, _ in MNIST.resources:
        shape = [60_000 if "train" in file_name else 10_000]
        if "images" in file_name:
            shape += [28, 28]
        header = np.array([2048 + len(shape), *shape], ">i4").tobytes()
        compressed = gzip.compress(header + b"\7" * np.prod(shape), 1)
        (tmp_path / file_name).write_bytes(compressed)
        resources.append((file_name, hashlib.md5(compressed).hexdigest()))
    monkeypatch.setattr(MNIST, "resources", resources)
    monkeypatch.setenv("CATEBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("CATEBENCH_OFFLINE", "0")

    monkeypatch.setattr(MNIST, "mirrors", [f"{file_server_url}/missing/"])
    assert mnist.load_images("auto")[1].startswith("5k")

    monkeypatch.setattr(MNIST, "mirrors", [f"{file_server_url}/"])
    (pixels, digits, _), source_name = mnist.load_images("auto")
    assert source_name.startswith("full")
    assert pixels.shape == (70_000, 28, 28)
    assert (digits == 7).all()
    assert not capfd.readouterr().out
