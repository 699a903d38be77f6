"""``transfer=mlrw``."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from catebench.estimators.neural.transfers.sf_reptile import SFReptile
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights, expand_weights


@dataclass
class MLRW(SFReptile):
    """Meta-learned regression weights: one initialization for all roles (Künzel et al. 2018, Algorithm 5).

    The tasks are the outcome regressions of each experiment and arm. The parameters are those of `SFReptile`, but
    `meta_averaging` is off by default.

    Parameters
    ----------
    source_heads : bool, optional
        Whether a stage in which no role predicts the outcome starts from heads that were fitted to all sources on the
        meta-learned features, and not from zero heads. Defaults to whether `adapt` is ``"slow"``.
    """

    meta_averaging: bool | None = False
    source_heads: bool | None = None

    parameter_constraints: ClassVar = {**SFReptile.parameter_constraints, "source_heads": "null or boolean"}
    storage_schema = replace(
        SFReptile.storage_schema, type="transfer/mlrw", params=(*SFReptile.storage_schema.params, "source_heads")
    )

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Meta-learn the initialization on the outcome regressions, unless the previous stage provides it.

        If `source_heads` applies, the roles' heads follow the initialization as one more entry.
        """
        weights = previous_weights or self._make_reptile().train_meta_weights(sources.make_outcome_problem())
        *trunk, outcome_head = weights[: sources.layer_count]
        if not self._is_enabled(self.source_heads) or any(role.predicts_outcome for role in sources.stage.roles):
            return [*trunk, outcome_head]
        initial_weights = trunk + expand_weights([0 * outcome_head], sources.role_count, 1)
        weights = train_networks(sources.add_name_prefix("shared"), initial_weights, [0.0] * len(trunk) + [1.0])
        return [*trunk, outcome_head, weights[-1]]

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Fine-tune every role. One that does not predict the outcome keeps the features, but not the head."""
        if len(pretrained_weights) > targets.layer_count:
            return super().finetune(targets, [*pretrained_weights[:-2], pretrained_weights[-1]])
        predicts_outcome = np.array([role.predicts_outcome for role in targets.stage.roles])
        head_scales = targets.context.data.to_tensor(np.where(predicts_outcome, 1.0, 0.0))
        heads = pretrained_weights[-1] * head_scales[:, None, None, None]
        return super().finetune(targets, [*pretrained_weights[:-1], heads])
