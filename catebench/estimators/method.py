"""A method: a learner and a transfer method, which together determine an estimator."""

from dataclasses import dataclass, replace
from typing import Any, Self

from catebench.core import registry
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.core.params import Parameterized, clone
from catebench.core.storage import StorageSchema
from catebench.core.tags import DeclaresRoles, TransfersWeights
from catebench.estimators.base import Estimator

# The meta-estimators that implement transfer methods for any estimator.
_META_ESTIMATORS = {"none": "per_experiment", "pooled": "pooled", "indicators": "indicators"}
# Parameters that `build_estimator` sets, and that are therefore not settings.
_RESERVED_PARAMS = ("seed", "hierarchical")


@dataclass(frozen=True, eq=False)
class Method:
    """The validated parts of an estimator, with the names that results show. `create_method` builds one.

    Parameters
    ----------
    learner : Estimator or Learner
        The unfitted learner.
    learner_name, transfer_name : str
        Display names.
    transfer : Transfer or MetaEstimator, optional
        None for a transfer method that `transfer_name` alone determines, such as ``"pooled"``.
    network : MLP, optional
        The network of a neural learner.
    trainer : TrainerConfig, optional
        The hardware settings, which are not stored in a model file.
    regressor : scikit-learn regressor, optional
        Fits the learner's roles in place of `network`. A method that has one cannot be saved.
    """

    learner: Any
    learner_name: str
    transfer: Any
    transfer_name: str
    network: Any = None
    trainer: Any = None
    regressor: Any = None

    storage_schema = StorageSchema(
        "model/method", 1, params=("learner", "learner_name", "transfer", "transfer_name", "network")
    )

    @property
    def regressor_name(self) -> str | None:
        """The display name of `regressor`, or None if there is none."""
        if self.regressor is None:
            return None
        from catebench.estimators.regression.regressors import get_regressor_name

        return get_regressor_name(self.regressor)

    def build_estimator(self, seed: int) -> Estimator:
        """Create the unfitted estimator for any number of experiments, with the given `seed`."""
        wrapper = self.transfer
        if self.transfer is None and self.transfer_name in _META_ESTIMATORS:
            wrapper = registry.resolve("meta", _META_ESTIMATORS[self.transfer_name])()
        learner = _apply_regressor(self.learner, self.learner_name, self.regressor)
        if isinstance(learner, DeclaresRoles):
            is_weight_transfer = isinstance(self.transfer, TransfersWeights)
            transfer = self.transfer if is_weight_transfer else registry.resolve("neural", "no_transfer")()
            estimator = registry.resolve("neural", "estimator")(learner, transfer, self.network, self.trainer, seed)
            if is_weight_transfer or self.transfer_name == "none":  # it trains independent experiments in one batch
                return estimator
        else:
            estimator = _clone_with_existing_params(learner, seed=seed, hierarchical=wrapper is None)
        return estimator if wrapper is None else _clone_with_existing_params(wrapper, estimator=estimator, seed=seed)

    def replace_transfer(self, transfer_name: str) -> Self | None:
        """Return this method under a transfer method without settings, or None if the learner does not accept it."""
        if transfer_name not in _apply_regressor(self.learner, self.learner_name, self.regressor).get_tags().transfers:
            return None
        return replace(self, transfer=None, transfer_name=transfer_name)

    def get_settings(self) -> dict[str, dict[str, Any]]:
        """Return the settings of the learner, transfer method, network, trainer and regressor, by section."""
        parts = {"learner": self.learner, "transfer": self.transfer, "network": self.network, "trainer": self.trainer}
        settings = {section: _get_settings(part, section) for section, part in parts.items() if part is not None}
        if self.regressor is not None:
            settings["regressor"] = {"name": self.regressor_name} | self.regressor.get_params(deep=False)
        return settings


def create_method(
    learner: Any,
    transfer: Any = None,
    input_type: str = "table",
    *,
    network: Any = None,
    trainer: Any = None,
    regressor: Any = None,
    **settings: Any,
) -> Method:
    """Resolve and validate the parts of a method.

    Parameters
    ----------
    learner : str, Estimator or Learner
        A registered name or an unfitted object, which is not modified.
    transfer : str, Transfer or MetaEstimator, optional
        Defaults to the first of the learner's `transfers` tag.
    input_type : {"table", "images"}
        The covariates that will be fitted.
    network : str, MLP or callable, optional
        For a neural learner. A callable is the factory of a module. Defaults to ``"cnn"`` for images and to
        ``"mlp"`` otherwise.
    trainer : TrainerConfig, optional
        The hardware settings.
    regressor : scikit-learn regressor, optional
        Fits the roles of the S-, T-, X-, R- or DR-learner in place of networks. It is not modified.
    **settings
        Parameters of any part. Each goes to the first of learner, transfer, network and trainer that has it.
    """
    parts: dict[str, Any] = {"learner": _create_part("learner", learner)}
    if isinstance(learner, type) or not hasattr(parts["learner"], "get_tags"):
        raise CatebenchError(
            f"learner={learner!r} is not valid: expected a name, or an instance of Estimator or Learner"
        )
    learner_name = _get_name("learner", learner)
    model = _apply_regressor(parts["learner"], learner_name, regressor)
    model_name = learner_name if regressor is None else f"{learner_name} regressor={type(regressor).__name__}"
    neural_advice = "choose a neural learner" if regressor is None else "omit regressor to train networks"
    transfer = model.get_tags().transfers[0] if transfer is None else transfer
    transfer_name = _get_name("transfer", transfer)
    _validate_transfer(model, model_name, transfer, transfer_name)
    if not isinstance(transfer, str) or transfer in registry.list_names("transfer"):
        parts["transfer"] = _create_part("transfer", transfer)
    if isinstance(model, DeclaresRoles):
        if callable(network):
            network = registry.resolve("network", "module")(factory=network)
        parts["network"] = _create_part("network", network or ("cnn" if input_type == "images" else "mlp"))
    elif network is not None:
        raise CatebenchError(f"learner={model_name} has no setting 'network': {neural_advice}")
    parts["trainer"] = _create_part("trainer", trainer or "default")

    owners = {name: section for section, part in reversed(parts.items()) for name in _get_settings(part, section)}
    for name, value in settings.items():
        if name not in owners:
            raise CatebenchError(
                f"learner={model_name} has no setting {name!r}: choose from {', '.join(sorted(owners))}"
            )
        parts[owners[name]] = clone(parts[owners[name]], **{name: value})
    for section, part in parts.items():
        part.validate_params(f"{section}.")
    model = _apply_regressor(parts["learner"], learner_name, regressor)  # with the settings
    if input_type not in (input_types := model.get_tags().input_types):
        expected = "a table" if "table" in input_types else "images"
        raise IncompatibleConfigError(f"learner={model_name} needs {expected}, not {input_type}: {neural_advice}")
    return Method(
        parts["learner"],
        learner_name,
        parts.get("transfer"),
        transfer_name,
        parts.get("network"),
        parts["trainer"],
        regressor,
    )


def _apply_regressor(learner: Any, learner_name: str, regressor: Any) -> Any:
    """Return the validated estimator that fits the roles of `learner` with `regressor`, or `learner` if it is None."""
    if regressor is None:
        return learner
    from catebench.estimators.regression.estimator import RegressorEstimator  # imports scikit-learn

    estimator = RegressorEstimator(learner, regressor)
    estimator.validate_parts(learner_name)
    return estimator


def _create_part(group: str, part: Any) -> Any:
    return registry.resolve(group, part)() if isinstance(part, str) else clone(part)


def _get_name(group: str, part: Any) -> str:
    return part if isinstance(part, str) else registry.find_name(group, type(part)) or type(part).__name__


def _get_settings(part: Parameterized, section: str) -> dict[str, Any]:
    reserved = (*_RESERVED_PARAMS, "estimator") if section == "transfer" else _RESERVED_PARAMS
    return {name: value for name, value in part.get_params().items() if name not in reserved}


def _clone_with_existing_params(instance: Any, **params: Any) -> Any:
    return clone(instance, **{name: value for name, value in params.items() if name in instance.get_params()})


def _validate_transfer(learner: Any, learner_name: str, transfer: Any, transfer_name: str) -> None:
    accepted_names = list(learner.get_tags().transfers)
    is_neural = isinstance(learner, DeclaresRoles)
    if isinstance(transfer, str):
        if transfer in accepted_names:
            return
        # The built-in ones transfer weights, and importing them would delay the error.
        if transfer in registry.list_names("transfer") and (is_neural or not registry.is_builtin("transfer", transfer)):
            transfer = _create_part("transfer", transfer)
    if isinstance(transfer, Estimator) or (is_neural and isinstance(transfer, TransfersWeights)):
        return
    if is_neural:
        accepted_names = sorted([*accepted_names, *registry.list_names("transfer")])
    raise IncompatibleConfigError(
        f"transfer={transfer_name} does not work with learner={learner_name}: choose from {', '.join(accepted_names)}"
    )
