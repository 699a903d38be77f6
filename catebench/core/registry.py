"""The registry of names. An entry is an import path, so nothing is imported before its name is used."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from catebench.core.errors import CatebenchError

_ESTIMATORS = "catebench.estimators"

_REGISTRY: dict[str, dict[str, Any]] = {
    "learner": {
        "auto": f"{_ESTIMATORS}.stacking.estimator.StackingEstimator",
        "bart": f"{_ESTIMATORS}.bayesian.bart.BARTLearner",
        "bayes_net": f"{_ESTIMATORS}.bayesian.bayes_net.BayesianLastLayer",
        "bcf": f"{_ESTIMATORS}.bayesian.bcf.BayesianCausalForest",
        "cfr": f"{_ESTIMATORS}.neural.learners.cfr.CFR",
        "constant": f"{_ESTIMATORS}.baselines.ConstantEffect",
        "dr": f"{_ESTIMATORS}.neural.learners.dr.DRLearner",
        "dragonnet": f"{_ESTIMATORS}.neural.learners.dragonnet.DragonNet",
        "econml": f"{_ESTIMATORS}.external.econml.EconMLEstimator",
        "econml_x": f"{_ESTIMATORS}.external.econml.EconMLXLearner",
        "gp": f"{_ESTIMATORS}.bayesian.gp.GaussianProcess",
        "index": f"{_ESTIMATORS}.bayesian.single_index.SingleIndex",
        "r": f"{_ESTIMATORS}.neural.learners.r.RLearner",
        "s": f"{_ESTIMATORS}.neural.learners.s.SLearner",
        "s_rf": f"{_ESTIMATORS}.forests.ForestSLearner",
        "stochtree": f"{_ESTIMATORS}.external.stochtree.StochtreeBCF",
        "t": f"{_ESTIMATORS}.neural.learners.t.TLearner",
        "t_lm": f"{_ESTIMATORS}.baselines.LinearTLearner",
        "t_rf": f"{_ESTIMATORS}.forests.ForestTLearner",
        "tarnet": f"{_ESTIMATORS}.neural.learners.tarnet.TARNet",
        "terms": f"{_ESTIMATORS}.bayesian.terms.StepwiseTerms",
        "x": f"{_ESTIMATORS}.neural.learners.x.XLearner",
        "y": f"{_ESTIMATORS}.neural.learners.y.YLearner",
        "zero": f"{_ESTIMATORS}.baselines.ZeroEffect",
    },
    "transfer": {
        "frozen": f"{_ESTIMATORS}.neural.transfers.frozen.FrozenFeatures",
        "joint": f"{_ESTIMATORS}.neural.transfers.joint.JointTraining",
        "maml": f"{_ESTIMATORS}.neural.transfers.maml.MAML",
        "mlrw": f"{_ESTIMATORS}.neural.transfers.mlrw.MLRW",
        "multi_head": f"{_ESTIMATORS}.neural.transfers.multi_head.MultiHead",
        "sf_reptile": f"{_ESTIMATORS}.neural.transfers.sf_reptile.SFReptile",
        "warm": f"{_ESTIMATORS}.neural.transfers.warm.WarmStart",
    },
    "network": {
        "cnn": "catebench.nn.config.CNN",
        "mlp": "catebench.nn.config.MLP",
        "module": "catebench.nn.config.ModuleNetwork",
    },
    "trainer": {
        "default": "catebench.nn.hardware.TrainerConfig",
    },
    # The other types that a model file may contain.
    "model": {
        "bart": "catebench.api.bart.BART",
        "cate": "catebench.api.cate.CATE",
        "causal_bart": "catebench.api.causal_bart.CausalBART",
        "contrast": "catebench.api.contrast.Contrast",
        "estimate": "catebench.inference.estimate.Estimate",
        "experiment_summary": "catebench.api.summaries.ExperimentSummary",
        "method": f"{_ESTIMATORS}.method.Method",
    },
    "meta": {
        "bootstrap": f"{_ESTIMATORS}.meta.bootstrap.BootstrapEstimator",
        "calibration": f"{_ESTIMATORS}.meta.calibration.Calibration",
        "indicators": f"{_ESTIMATORS}.meta.indicators.IndicatorEstimator",
        "per_experiment": f"{_ESTIMATORS}.meta.per_experiment.PerExperimentEstimator",
        "pooled": f"{_ESTIMATORS}.meta.pooled.PooledEstimator",
    },
    "neural": {
        "estimator": f"{_ESTIMATORS}.neural.estimator.NeuralEstimator",
        "no_transfer": f"{_ESTIMATORS}.neural.transfers.none.NoTransfer",
        "standardizer": "catebench.nn.tensors.Standardizer",
    },
    "policy": {
        "evaluation": "catebench.api.policy.PolicyEvaluation",
        "policy": "catebench.api.policy.Policy",
        "tree": "catebench.policy.tree.PolicyTree",
    },
    "stacking": {
        "member": f"{_ESTIMATORS}.stacking.members.Member",
    },
    "tabular": {
        "categorical_column": "catebench.tabular.schema.CategoricalColumn",
        "encoder": "catebench.tabular.encoder.TableEncoder",
        "numeric_column": "catebench.tabular.schema.NumericColumn",
        "scaler": "catebench.tabular.schema.ColumnScaler",
        "schema": "catebench.tabular.schema.CovariateSchema",
    },
    "trees": {
        "link": "catebench.trees.bart.surface.Link",
        "posterior": "catebench.trees.bart.posterior.TreePosterior",
        "propensity": "catebench.trees.bart.propensity.BARTPropensity",
        "surface": "catebench.trees.bart.surface.ResponseSurface",
    },
    # Functions of higher layers that implement a convenience method of a lower layer, such as `CATE.analyze`.
    "hook": {
        "analyze": "catebench.analysis.pipeline.analyze",
        "format_analysis": "catebench.reporting.summary_text.format_analysis",
        "plot_effects": "catebench.reporting.effects_plot.plot_effects",
        "save_mlflow": "catebench.analysis.mlflow_model.save_mlflow",
        "write_report": "catebench.reporting.table_report.write_table_report",
    },
}
_EXTENSIBLE_GROUPS = ("learner", "transfer", "network")


def register(group: str, name: str, target: str | type) -> None:
    """Make a plugin available by name to `CATE` and to the members of ``auto``.

    Parameters
    ----------
    group : {"learner", "transfer", "network"}
        The kind of plugin.
    name : str
        A name that no other target has.
    target : str or type
        The class, or its import path. Its constructor needs a default for every parameter.
    """
    if group not in _EXTENSIBLE_GROUPS:
        raise CatebenchError(f"group={group} is not valid: expected one of {', '.join(_EXTENSIBLE_GROUPS)}")
    if name in _REGISTRY[group] and get_import_path(_REGISTRY[group][name]) != get_import_path(target):
        raise CatebenchError(f"{group}={name} is already registered as {get_import_path(_REGISTRY[group][name])}")
    _REGISTRY[group][name] = target


def list_names(group: str) -> list[str]:
    """Return the registered names of `group`, sorted."""
    return sorted(_REGISTRY.get(group, ()))


def resolve(group: str, name: str) -> Any:
    """Import and return the target that is registered in `group` under `name`."""
    if name not in list_names(group):
        raise CatebenchError(f"{group}={name} is unknown: choose from {', '.join(list_names(group))}")
    target = _REGISTRY[group][name]
    return import_target(target) if isinstance(target, str) else target


def find_name(group: str, cls: type) -> str | None:
    """Return the name under which `cls` is registered in `group`, or None."""
    path = get_import_path(cls)
    return next((name for name, target in _REGISTRY[group].items() if get_import_path(target) == path), None)


def is_builtin(group: str, name: str) -> bool:
    """Return whether `name` in `group` refers to a class of this package, without importing it."""
    return get_import_path(_REGISTRY[group].get(name, "")).startswith("catebench.")


def get_import_path(target: Any) -> str:
    """Return the import path of a class or function. A string is returned unchanged."""
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def import_target(path: str) -> Any:
    """Import the object at `path`, such as ``"package.module.Class"``, or raise `CatebenchError`."""
    try:
        try:
            return resolve_name(path)
        except AttributeError as error:
            if hasattr(error.obj, "__path__"):  # `resolve_name` hides why a package's module failed to import
                import_module(f"{getattr(error.obj, '__name__', '')}.{error.name}")
            raise
    except (ImportError, AttributeError, ValueError) as error:
        raise CatebenchError(f"_target_={path} cannot be imported: {error}") from error
