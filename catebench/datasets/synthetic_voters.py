"""Synthetic voters with the dimensions of the 17-state experiment of Gerber, Huber, Fang and Gooch (2017).

Only the number and size range of the states, the covariates, the treated fraction and the average effect are theirs.
The coefficients below are ours. They and the seed are fixed: this is one population, not a family of populations.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from catebench.core.data import ExperimentData

STATE_SIZES = (
    252_576, 5_000, 400_000, 38_000, 96_000, 210_000, 12_000, 64_000, 150_000,
    22_000, 118_000, 8_424, 180_000, 47_000, 135_000, 78_000, 144_000,
)  # fmt: skip
TREATED_FRACTION = 0.93
AVERAGE_EFFECT = 0.007
# For a typical voter: high in presidential years, low in odd years.
TURNOUT_LOG_ODDS_BY_YEAR = {2006: -0.6, 2008: 0.9, 2009: -2.6, 2010: -0.3, 2011: -2.4, 2012: 1.0, 2013: -2.3}
RACE_PROBABILITIES = (0.70, 0.14, 0.10, 0.06)  # white, black, Hispanic and other, encoded as 0 to 3
_MAILER_ELECTION_COLUMNS = [1, 2, 4, 6]  # 2006, 2008, 2010 and 2012


def _draw_state(voter_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariates (age, seven elections, married, race, female) and the control log odds of voting."""
    age = np.minimum(18 + rng.gamma(3.0, rng.uniform(8.5, 11.5), voter_count), 99).astype(int)
    race = rng.choice(len(RACE_PROBABILITIES), voter_count, p=rng.dirichlet(25 * np.array(RACE_PROBABILITIES)))
    female = rng.random(voter_count) < 0.52 + 0.001 * (age - 48)
    scaled_age = np.minimum(age - 45, 25) / 20
    married = rng.random(voter_count) < expit(
        rng.normal(0, 0.3) + 0.9 * np.minimum(scaled_age, 0.5) - np.where(race == 1, 0.6, 0.0)
    )
    # One latent factor correlates the elections with each other and with the other covariates.
    latent_turnout = (
        rng.normal(0, 1.3, voter_count)
        + 0.7 * scaled_age
        + 0.4 * (married - 0.5)
        - np.where(race > 1, 0.4, 0.0)
        + rng.normal(0, 0.3)
    )
    voted_by_year = {}
    for year, base_log_odds in TURNOUT_LOG_ODDS_BY_YEAR.items():
        eligible = age - (2014 - year) >= 18
        would_vote = rng.random(voter_count) < expit(base_log_odds + rng.normal(0, 0.35) + latent_turnout)
        voted_by_year[year] = eligible & would_vote
    log_odds = rng.normal(-0.9, 0.35) + 0.8 * latent_turnout + 0.6 * voted_by_year[2010] + 0.5 * voted_by_year[2012]
    return np.column_stack([age, *voted_by_year.values(), married, race, female]).astype(np.float32), log_odds


def generate_synthetic_voters() -> ExperimentData:
    """Generate the population, with one experiment per state."""
    rng = np.random.default_rng(2014)
    x, log_odds = map(np.concatenate, zip(*(_draw_state(size, rng) for size in STATE_SIZES), strict=True))
    state = np.repeat(np.arange(len(STATE_SIZES), dtype=np.int32), STATE_SIZES)
    # The mailer lists four past elections, and its effect is largest on the voters who missed them.
    missed_count = len(_MAILER_ELECTION_COLUMNS) - x[:, _MAILER_ELECTION_COLUMNS].sum(1)
    relative_effect = rng.lognormal(0, 0.4, len(STATE_SIZES))[state] * (1 + missed_count / 2)
    mu0 = expit(log_odds)

    def compute_average_effect_error(effect_scale: float) -> float:
        return np.mean(expit(log_odds + effect_scale * relative_effect) - mu0) - AVERAGE_EFFECT

    effect_scale = brentq(compute_average_effect_error, 0, 1, xtol=1e-6)
    w = rng.random(len(x)) < TREATED_FRACTION
    y = rng.random(len(x)) < expit(log_odds + w * effect_scale * relative_effect)
    return ExperimentData(x, w.astype(np.int8), y.astype(np.float64), state)
