"""The estimators of the average effect that the suite compares."""

import subprocess
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from catebench import CATE, CatebenchError
from catebench.core.data import ExperimentData
from catebench.inference.aipw import combine_scores, compute_aipw_scores
from catebench.inference.average import estimate_average_effect
from catebench.inference.overlap import NoOverlapError, check_propensity_overlap
from catebench.tabular.schema import CovariateSchema

Result = tuple[float, float, float]  # the estimate and its 95% interval, or NaN if the method gives none
_NO_RESULT = (np.nan, np.nan, np.nan)
_UNNAMED_COLUMNS = CovariateSchema([], image_shape=[1, 1, 1])  # the abstention's message is not read
_GRF_SCRIPT = Path(__file__).with_name("grf.R")


def estimate_difference_of_means(data: ExperimentData) -> float:
    """Average the differences of means within experiments and strata. Without propensities it ignores confounding."""
    propensity = np.zeros(len(data)) if data.propensity is None else data.propensity
    stratum = np.unique(data.experiment + propensity, return_inverse=True)[1]
    counts = [np.bincount(stratum, data.w == arm) for arm in (0, 1)]
    means = [np.bincount(stratum, data.y * (data.w == arm)) / counts[arm].clip(1) for arm in (0, 1)]
    return float(np.average(means[1] - means[0], weights=np.bincount(stratum) * (counts[0] * counts[1] > 0)))


def estimate_with_catebench(data: ExperimentData) -> Result:
    """Compute what `CATE.ate_interval` gives for one experiment, and what a report's headline gives for several."""
    parts = [compute_aipw_scores(data.select_experiment(index), 0) for index in range(data.experiment_count)]
    aipw = combine_scores(data, parts)
    if data.propensity is None:
        try:
            check_propensity_overlap(data, aipw.propensity, _UNNAMED_COLUMNS, "")
        except NoOverlapError:
            return _NO_RESULT
    estimate = estimate_average_effect(data, aipw)
    return estimate.value, *estimate.get_interval()


def estimate_with_econml(data: ExperimentData) -> Result:
    """Fit EconML's `LinearDRLearner` with linear nuisance models, which receive the sites and strata as indicators."""
    from econml.dr import LinearDRLearner
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression, RidgeCV

    controls = _append_design_indicators(data)
    is_constant = data.propensity is not None and not np.ptp(data.propensity)
    model = LinearDRLearner(
        model_propensity=DummyClassifier() if is_constant else LogisticRegression(max_iter=1000),
        model_regression=RidgeCV(np.logspace(-2, 4, 13)),
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):
        try:
            model.fit(data.y, data.w, W=controls, groups=data.cluster)
        except (AttributeError, ValueError):  # a fold lacks an arm
            return _NO_RESULT
        lower, upper = model.ate_interval()
        return float(model.ate()), float(lower), float(upper)


def estimate_with_grf(datasets: Sequence[ExperimentData]) -> list[Result]:
    """Call grf's `average_treatment_effect` through one `Rscript` process, with the known propensities and clusters."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [str(Path(directory) / f"{index}.csv") for index in range(len(datasets))]
        for path, data in zip(paths, datasets, strict=True):
            design = [np.full(len(data), np.nan) if item is None else item for item in (data.propensity, data.cluster)]
            np.savetxt(path, np.column_stack([data.y, data.w, *design, _append_design_indicators(data)]), "%.9g", ",")
        output = subprocess.run(["Rscript", _GRF_SCRIPT, *paths], check=True, capture_output=True, text=True).stdout
    return [
        (value, value - 1.96 * error, value + 1.96 * error)
        for value, error in np.genfromtxt(output.splitlines(), ndmin=2)
    ]


def has_report_finding(data: ExperimentData) -> bool:
    """Return whether the report of `t_lm` finds an effect or a variation."""
    with warnings.catch_warnings(action="ignore"):
        try:
            model = CATE("t_lm", bootstrap=0).fit(
                data.y,
                data.w,
                data.x,
                experiment=data.experiment,
                propensity=data.propensity,
                cluster=data.cluster,
            )
        except CatebenchError:  # such as a rare outcome without any event
            return False
        (treatment,) = model.analyze().treatments
    return treatment.has_effect or treatment.has_variation


def _append_design_indicators(data: ExperimentData) -> np.ndarray:
    labels = [data.experiment] if data.propensity is None else [data.experiment, data.propensity]
    return np.column_stack([data.x, *(label[:, None] == np.unique(label)[1:] for label in labels)])


METHODS: dict[str, Callable[[Sequence[ExperimentData]], Sequence[Sequence[float]]]] = {
    "catebench": lambda datasets: [estimate_with_catebench(data) for data in datasets],
    "econml": lambda datasets: [estimate_with_econml(data) for data in datasets],
    "grf": estimate_with_grf,
}
