"""ACIC 2016: real covariates of 4,802 births, with simulated treatments and outcomes (Dorie et al. 2019)."""

import numpy as np
import pandas as pd

from catebench.core.errors import CatebenchError
from catebench.datasets.base import BenchmarkDataset
from catebench.datasets.download import fetch_file
from catebench.datasets.realizations import Realization, combine_realizations, draw_test_mask

BASE_URL = (
    "https://raw.githubusercontent.com/BiomedSciAI/causallib/803a4d34eaf09980258b498631d6af15017528dc"
    "/causallib/datasets/data/acic_challenge_2016/"
)
SHA256 = {
    "x.csv": "0d6387ad45d23e54b11cbf967248fb68ad5e578db80d193208b8b4c98b1ed0c1",
    "zymu_1.csv": "002fad96bb55d54edec08a0af46ef4f8ad69e0cfe6294ab48f351f22976a6e76",
    "zymu_2.csv": "bc3a03bb461bb1629add09c01dfc77053cf36e8faf8e48a7645b35ddb4005d1c",
    "zymu_3.csv": "8090562d3fcf5a3b02ff5493592a2880b95b106e1c12e2c3a6e6c28ae8468ff6",
    "zymu_4.csv": "61b405c545a451b7e2ce31614150834f94aa4b27069e2755876ed6e11cfee5fd",
    "zymu_5.csv": "e350ac76d0b8e83f45f7f04a4b76b9a32a0d53098452075617e61ce62ad0463a",
    "zymu_6.csv": "a059950f0b51056660364eca14524a3d3254f93c608d8a1df9240c2c4179a7b5",
    "zymu_7.csv": "ac102c3f34680ff901c30fb95985297eea0f20efaf02108f287ceec60b6a2a1f",
    "zymu_8.csv": "bbcde6ad666640adcd39fd50cab00865d22b5c463ce9db6d0940d8eccd5afcf3",
    "zymu_9.csv": "02663b776fa87cd3d91ee7871e98c1b4d63579957b12ef9bb1ecf367b7afc366",
    "zymu_10.csv": "c8ee8ca537ef4315a0ee5753bd01d792a1b3cdacb1fd69e1288b2bb89944d1b7",
}
UNIT_COUNT = 4802


def load_acic(realisations: int, test_share: float, seed: int) -> BenchmarkDataset:
    """Load ACIC 2016, with one experiment per realization and one-hot encoded categories.

    Parameters
    ----------
    realisations : int
        How many of the ten realizations to load, from the first.
    test_share : float
        The fraction of each realization's units that form its test set.
    seed : int
        Selects the test units.
    """
    covariate_names = [f"x_{number}" for number in range(1, 59)]
    x = pd.get_dummies(_read_table("x.csv", covariate_names)).to_numpy(np.float32)
    realizations = []
    for index in range(realisations):
        w, y0, y1, mu0, mu1 = _read_table(f"zymu_{index + 1}.csv", ["z", "y0", "y1", "mu0", "mu1"]).to_numpy().T
        test_mask = draw_test_mask(UNIT_COUNT, test_share, np.random.default_rng([seed, index]))
        realizations.append(Realization(x, w, np.where(w == 1, y1, y0), mu1 - mu0, test_mask))
    return combine_realizations(realizations, "ACIC 2016")


def _read_table(file_name: str, column_names: list[str]) -> pd.DataFrame:
    path = fetch_file(f"acic2016/{file_name}", BASE_URL + file_name, SHA256[file_name])
    try:
        table = pd.read_csv(path, usecols=column_names)[column_names].dropna()
        if len(table) != UNIT_COUNT:
            raise ValueError(f"{len(table)} complete rows, not {UNIT_COUNT}")
    except ValueError as error:
        raise CatebenchError(f"{path} is not an ACIC 2016 file ({error}): delete it to download it again") from error
    return table
