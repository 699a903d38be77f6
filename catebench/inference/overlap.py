"""Checks that the treated and the control rows overlap in their covariates."""

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.inference.splitting import draw_split_ranks
from catebench.tabular.encoder import describe_experiment
from catebench.tabular.schema import CovariateSchema
from catebench.tabular.values import format_value

_SEPARATION_SAMPLE_SIZE = 1000
_MIN_ARM_UNITS = 10  # smaller arms may be separable by accident
_SEPARATION_AUC = 0.99
_POOR_OVERLAP_ODDS_RATIO = 30  # of a row's odds of treatment to its experiment's
_MAX_POOR_OVERLAP_FRACTION = 0.25  # with more, the average effect is mostly a property of the outcome model


class NoOverlapError(CatebenchError):
    """An experiment whose covariates determine the treatment of all rows, or of `poor_overlap_fraction` of them."""

    def __init__(
        self, data: ExperimentData, schema: CovariateSchema, experiment: str, poor_overlap_fraction: float | None = None
    ) -> None:
        column = None if schema.image_shape else f"column {format_value(_find_most_predictive_column(data, schema))}"
        if poor_overlap_fraction is None:
            cause = f"{column} all but decides" if column else "the covariates decide"
            problem = f"no overlap: {cause} the treatment, so there are no comparable rows"
        else:
            problem = (
                f"too little overlap for an average effect: {poor_overlap_fraction:.0%} of its rows have almost no "
                "counterpart in the other arm" + (f", and {column} differs most" if column else "")
            )
        super().__init__(
            f"{describe_experiment(experiment)} has {problem}. Remove covariates that were measured after assignment, "
            "and rows that could receive one arm only"
        )


def count_smaller_arm_units(data: ExperimentData) -> int:
    """Count the clusters in the smaller arm, or its rows if there are no clusters."""
    arm_masks = (data.w == 0, data.w == 1)
    return min(int(mask.sum()) if data.cluster is None else len(np.unique(data.cluster[mask])) for mask in arm_masks)


def check_separation(data: ExperimentData, schema: CovariateSchema, experiments: list[str]) -> None:
    """Raise `NoOverlapError` if a hyperplane separates an experiment's arms, out of sample too.

    Parameters
    ----------
    data : ExperimentData
        Any number of experiments. Each is subsampled, so the check is cheap enough for every fit. Known
        propensities guarantee overlap, and are not checked.
    schema : CovariateSchema
        Names the column in the message.
    experiments : list of str
        The experiments' labels.
    """
    if data.propensity is not None or not schema.feature_names:
        return
    for label, rows in zip(experiments, data.experiment_rows, strict=True):
        arm_rows = [rows[data.w[rows] == arm] for arm in (0, 1)]
        sample = data[np.concatenate([part[:: 1 + 2 * len(part) // _SEPARATION_SAMPLE_SIZE] for part in arm_rows])]
        if not _is_linearly_separable(sample, sample) or count_smaller_arm_units(sample) < _MIN_ARM_UNITS:
            continue
        half_mask = draw_split_ranks(sample.pool_experiments(), 0, streams.OVERLAP_CHECK) < 0.5
        splits = [(sample[mask], sample[~mask]) for mask in (half_mask, ~half_mask)]
        if all(count_smaller_arm_units(test) and _is_linearly_separable(train, test) for train, test in splits):
            raise NoOverlapError(sample, schema, label)


def get_poor_overlap_mask(propensity: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Mark the rows of one experiment that have almost no comparable rows in the other arm."""
    odds_ratio = propensity * (1 - w.mean()) / ((1 - propensity) * w.mean())
    mask = (odds_ratio > _POOR_OVERLAP_ODDS_RATIO) | (odds_ratio < 1 / _POOR_OVERLAP_ODDS_RATIO)
    # A regularized propensity understates the odds ratio of the rows that lie beyond the whole other arm.
    for other_arm, score in ((w == 1, propensity), (w == 0, -propensity)):
        is_beyond = score < score[other_arm].min()
        if is_beyond.sum() * other_arm.sum() >= _POOR_OVERLAP_ODDS_RATIO * (~other_arm).sum():
            mask |= is_beyond
    return mask


def check_propensity_overlap(
    data: ExperimentData, propensity: np.ndarray, schema: CovariateSchema, experiment: str
) -> None:
    """Raise `NoOverlapError` if the estimated `propensity` gives many rows of one experiment poor overlap."""
    if count_smaller_arm_units(data) < _MIN_ARM_UNITS:
        return
    if _separates_arms(propensity, data.w):
        raise NoOverlapError(data, schema, experiment)
    poor_overlap_fraction = float(get_poor_overlap_mask(propensity, data.w).mean())
    if poor_overlap_fraction > _MAX_POOR_OVERLAP_FRACTION:
        raise NoOverlapError(data, schema, experiment, poor_overlap_fraction)


def get_column_name(schema: CovariateSchema, feature_index: int) -> str:
    """Return the name of the user's column that the feature `feature_index` encodes."""
    columns = zip(schema.names, schema.feature_slices, strict=True)
    return next(name for name, feature_slice in columns if feature_index < feature_slice.stop)


def _find_most_predictive_column(data: ExperimentData, schema: CovariateSchema) -> str:
    """Find the covariate whose 20 quantile bins explain the most variance of the treatment."""
    residuals = data.w - data.w.mean()
    explained_squares = []
    for feature in data.x.T:
        bins = np.searchsorted(np.quantile(feature, np.linspace(0, 1, 21)[:-1]), feature)
        explained_squares.append((np.bincount(bins, residuals) ** 2 / np.bincount(bins).clip(1)).sum())
    return get_column_name(schema, int(np.argmax(explained_squares)))


def _separates_arms(score: np.ndarray, w: np.ndarray) -> bool:
    control_scores = np.sort(score[w == 0])
    return bool(np.searchsorted(control_scores, score[w == 1]).mean() >= _SEPARATION_AUC * len(control_scores))


def _is_linearly_separable(train: ExperimentData, test: ExperimentData) -> bool:
    """Whether the linear discriminant of `train` separates the arms of `test`."""
    x = train.x - train.x.mean(axis=0, dtype=np.float64)
    gram = x.T @ x
    direction = np.linalg.solve(gram + np.diag(1e-3 * gram.diagonal() + 1e-9), x.T @ train.w)
    return _separates_arms(test.x @ direction, test.w)
