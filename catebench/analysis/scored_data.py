"""A contrast's rows with their doubly robust scores, in an order that does not depend on the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catebench.api.contrast import Contrast
from catebench.api.held_out import get_row_order
from catebench.core.data import ExperimentData
from catebench.inference.aipw import AIPWScores, combine_scores


@dataclass(frozen=True, eq=False)
class ScoredData:
    """Whole experiments in `data`, and the scores `aipw` of the same rows. Both are in encoded units."""

    data: ExperimentData
    aipw: AIPWScores

    @classmethod
    def from_contrast(cls, contrast: Contrast) -> Self:
        """Collect the rows of `contrast`, sorted by content so that their order affects no split and no refit."""
        data = contrast.get_data()
        aipw = combine_scores(data, [contrast.get_aipw_scores(index) for index in range(data.experiment_count)])
        return cls(data, aipw)._take(get_row_order(contrast))

    def select_experiments(self, experiment_indices: Sequence[int]) -> Self:
        """Return the rows of the increasing `experiment_indices`, with the experiments renumbered from 0."""
        if len(experiment_indices) == self.data.experiment_count:
            return self
        subset = self._take(np.flatnonzero(np.isin(self.data.experiment, experiment_indices)))
        experiment = np.searchsorted(experiment_indices, subset.data.experiment)
        return replace(subset, data=replace(subset.data, experiment=experiment))

    def _take(self, row_indices: np.ndarray) -> Self:
        return type(self)(self.data[row_indices], AIPWScores(*(field[row_indices] for field in self.aipw)))
