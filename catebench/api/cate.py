"""The Python interface: fit any method to a user's experiments, then query effects and intervals."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from catebench.api.attrition import apply_attrition_weights
from catebench.api.contrast import Contrast, NuisanceModels, split_by_treatment
from catebench.api.decisions import DecisionMethods
from catebench.api.keywords import reject_unknown_keywords
from catebench.api.methods import resolve_method
from catebench.api.routing import ContrastRouter, validate_alpha
from catebench.core import registry
from catebench.core.constraints import validate_constraints
from catebench.core.errors import CatebenchError
from catebench.core.storage import StorageSchema
from catebench.estimators.base import Estimator
from catebench.estimators.meta.bootstrap import BootstrapEstimator
from catebench.estimators.method import Method
from catebench.persistence.archive import write_model
from catebench.tabular.encoder import EncodedTable, encode_table
from catebench.tabular.values import format_values, get_label_key

_NAMED_PARAMS = ("learner", "transfer", "seed", "bootstrap")
_PARAMETER_CONSTRAINTS = {"seed": "integer >= 0 < 4294967296", "bootstrap": "integer >= 0 <= 10000"}


@reject_unknown_keywords
class CATE(DecisionMethods):
    """The conditional average treatment effect in each of one or more experiments.

    Parameters
    ----------
    learner : str, Estimator or Learner, default="auto"
        A name of the command line or of a registered plugin, or an unfitted object, which `fit` clones.
    transfer : str, Transfer or MetaEstimator, optional
        How the experiments share information, as a name or an unfitted object. Defaults to the learner's default.
    seed : int, default=0
        Seeds all randomness, and replaces the seed of a `learner` object.
    bootstrap : int, default=20
        The number of refits behind the intervals of a learner without a posterior. They run on first use. 0 disables
        these intervals.
    **options
        Settings of the learner, transfer method, network or trainer by their bare names, such as `hidden` or `steps`.
        Two more options replace the nuisance models of the average effect and of `analyze`: `propensity_model`, a
        scikit-learn classifier, and `outcome_model`, a scikit-learn regressor that is cloned per arm. Both receive
        standardized covariates. They affect neither `effect` nor its intervals, and a model file does not store them.
        `regressor`, a scikit-learn regressor, replaces the networks of the learners s, t, x, r and dr. Such a model
        cannot be saved.

    Attributes
    ----------
    experiments_, arms_ : list of str
        The labels of the experiments, and of the treatments other than the control.
    control_ : str
        The control's label.
    interval_method_ : {"posterior", "bootstrap"} or None
        The source of `effect_interval`.
    config_ : dict
        Every setting, by section.
    estimator_ : Estimator
        The first treatment's fitted estimator, which works in encoded units.
    method_ : Method
        The resolved learner and transfer method.
    encoder_ : TableEncoder
        Converts the user's columns to encoded units.
    contrasts_ : list of Contrast
        One fit per treatment and per call of `fit` or `adapt`.
    """

    storage_schema = StorageSchema(
        "model/cate",
        1,
        params=("seed", "bootstrap"),
        children={"method": "_stored_method", "encoder": "encoder_", "contrasts": "contrasts_", "policy": "_policy"},
    )

    def __init__(
        self, learner: Any = "auto", transfer: Any = None, *, seed: int = 0, bootstrap: int = 20, **options: Any
    ) -> None:
        self.learner = learner
        self.transfer = transfer
        self.seed = seed
        self.bootstrap = bootstrap
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and options. If `deep`, add those of objects, under names like ``learner__trees``."""
        params = {name: getattr(self, name) for name in _NAMED_PARAMS} | self.options
        if deep:
            for name, value in list(params.items()):
                if hasattr(value, "get_params") and not isinstance(value, type):
                    params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters and options by the names of `get_params`, and return `self`."""
        # Nested names come last, so that they apply to an object that the same call sets.
        for name in sorted(params, key=lambda name: "__" in name):
            owner_name, _, nested_name = name.partition("__")
            if nested_name:
                owner: Any = self.get_params(deep=False).get(owner_name)
                if not hasattr(owner, "set_params"):
                    raise CatebenchError(f"{name} cannot be set: {owner_name}={owner!r} has no parameters")
                owner.set_params(**{nested_name: params[name]})
            elif name in _NAMED_PARAMS:
                setattr(self, name, params[name])
            else:
                self.options[name] = params[name]
        return self

    def fit(
        self,
        Y: Any,
        T: Any,
        X: Any = None,
        *,
        experiment: Any = None,
        control: Any = None,
        propensity: Any = None,
        cluster: Any = None,
        categorical: Collection[Any] = (),
        success: Any = None,
        sample_weight: Any = None,
        received: Any = None,
        missing: str = "error",
    ) -> Self:
        """Fit the effect of each treatment in each experiment. Rows are matched by position.

        Parameters
        ----------
        Y : array-like of shape (row_count,)
            Outcomes.
        T : array-like of shape (row_count,)
            Treatment labels.
        X : DataFrame or array-like, optional
            Covariates of shape (row_count, column_count), or images of shape (row_count, channels, height, width).
        experiment : array-like of shape (row_count,), optional
            Each row's experiment label, if there are several.
        control : label, optional
            The control's label in `T`. Required unless `T` is 0/1 or boolean.
        propensity : float, array-like of shape (row_count,), dict or "randomized", optional
            The known probability of treatment. With several treatments, a dict of these by label. ``"randomized"``
            states that all rows of an experiment had the same probabilities. Estimated if omitted.
        cluster : array-like of shape (row_count,), optional
            Labels of rows that were assigned together, such as households. Splits and intervals keep them whole.
        categorical : collection of column names
            The columns of `X` whose numbers are labels.
        success : label, optional
            The label that counts as 1, if `Y` has two labels.
        sample_weight : array-like of shape (row_count,), optional
            Sampling weights. They define the population of every average, and do not affect `effect`.
        received : array-like of shape (row_count,), optional
            Whether each row took the treatment, if that may differ from `T`. ``estimand="late"`` needs it.
        missing : {"error", "drop"}, default="error"
            Whether rows without a treatment or an outcome are rejected, or dropped with a warning.

        Returns
        -------
        self
        """
        table = encode_table(
            Y,
            T,
            X,
            experiment=experiment,
            control=control,
            propensity=propensity,
            cluster=cluster,
            categorical=categorical,
            success=success,
            sample_weight=sample_weight,
            received=received,
            missing=missing,
        )
        input_type = "images" if table.encoder.schema.image_shape else "table"
        settings = {name: value for name, value in self.options.items() if name not in NuisanceModels._fields}
        return self.fit_encoded(table, resolve_method(self.learner, self.transfer, input_type, **settings))

    def fit_encoded(self, table: EncodedTable, method: Method) -> Self:
        """Like `fit`, for a `table` that is already encoded and a `method` that is already resolved."""
        validate_constraints(self.get_params(deep=False), _PARAMETER_CONSTRAINTS)
        nuisance_models = NuisanceModels.from_options(self.options)
        contrasts = [
            Contrast.fit(self._build_estimator(method), subset, self.seed, nuisance_models)
            for subset in split_by_treatment(apply_attrition_weights(table, self.seed))
        ]
        self.method_ = method
        self.encoder_ = table.encoder
        self.contrasts_ = contrasts
        self._policy = None
        return self

    def adapt(
        self,
        Y: Any,
        T: Any,
        X: Any = None,
        *,
        experiment: Any,
        propensity: Any = None,
        cluster: Any = None,
        sample_weight: Any = None,
        received: Any = None,
        missing: str = "error",
    ) -> Self:
        """Add new experiments from their rows alone. The earlier experiments' effects do not change.

        Parameters
        ----------
        Y, T, X, propensity, cluster, sample_weight, received, missing
            As in `fit`.
        experiment : label or array-like of shape (row_count,)
            Labels that the model does not have yet.

        Returns
        -------
        self
        """
        router = self._get_router()
        if not self.estimator_.get_tags().supports_adapt:
            raise CatebenchError(
                f"learner={self.method_.learner_name} transfer={self.method_.transfer_name} cannot adapt, because it "
                "needs the earlier experiments' rows: fit it again on all of them"
            )
        if experiment is None:
            raise CatebenchError("adapt needs a label for the new experiment: pass experiment=")
        nuisance_models = NuisanceModels.from_options(self.options)
        table = encode_table(
            Y,
            T,
            X,
            experiment=experiment,
            propensity=propensity,
            cluster=cluster,
            sample_weight=sample_weight,
            received=received,
            missing=missing,
            encoder=self.encoder_,
        )
        existing_keys = {get_label_key(label) for label in self.experiments_}
        if duplicates := [label for label in table.experiments if get_label_key(label) in existing_keys]:
            raise CatebenchError(
                f"the model already has experiment {format_values(duplicates)}: give new rows a new label"
            )
        new_contrasts = [
            router.select_contrasts(subset.arm)[0].adapt(subset, nuisance_models)
            for subset in split_by_treatment(apply_attrition_weights(table, self.seed))
        ]
        self.contrasts_ = self.contrasts_ + new_contrasts
        return self

    def effect(self, X: Any = None, *, experiment: Any = None, arm: Any = None) -> np.ndarray:
        """Estimate each row's effect of a treatment against the control.

        Parameters
        ----------
        X : DataFrame or array-like of shape (row_count, ...), optional
            Covariates. A frame's columns are matched by name, and an array's by position.
        experiment : label or array-like of shape (row_count,), optional
            Required if the model has several experiments.
        arm : label, optional
            The treatment. Required if the model has several.

        Returns
        -------
        ndarray of shape (row_count,)
        """
        return self._get_router().predict(X, experiment, arm)[0]

    def effect_interval(
        self, X: Any = None, *, experiment: Any = None, arm: Any = None, alpha: float = 0.05
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute an interval for each row's effect, by the method in `interval_method_`.

        Parameters
        ----------
        X, experiment, arm
            As in `effect`.
        alpha : float, default=0.05
            The intervals have level ``1 - alpha``.

        Returns
        -------
        lower, upper : ndarray of shape (row_count,)
        """
        validate_alpha(alpha)
        lower, upper = self._get_router().predict(X, experiment, arm, alpha)
        return lower, upper

    def effect_table(self, X: Any, *, experiment: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate every treatment's effect and interval for each row.

        Parameters
        ----------
        X, experiment, alpha
            As in `effect_interval`.

        Returns
        -------
        DataFrame
            The columns ``effect``, ``effect_low`` and ``effect_high``, with the suffix ``[ARM]`` if there are several
            treatments. NaN where a row's experiment lacks the treatment.
        """
        table = self._get_router().predict_table(X, experiment, alpha)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def ate(self, X: Any = None, *, experiment: Any = None, arm: Any = None, estimand: str = "ate") -> float:
        """Estimate the average treatment effect.

        Parameters
        ----------
        X, experiment, arm
            As in `effect`.
        estimand : {"ate", "att", "overlap", "late"}, default="ate"
            The population: all rows, the treated rows, all rows weighted by ``e (1 - e)`` for the propensity ``e``, or
            the rows that take the treatment only if assigned to it. All but ``"ate"`` need the fitted rows, and no `X`.

        Returns
        -------
        float
            The experiment's cross-fitted doubly robust average effect or, given `X`, the mean of `effect`.
        """
        if X is None or estimand != "ate":
            return self._estimate_average(X, experiment, arm, estimand).value
        return float(self.effect(X, experiment=experiment, arm=arm).mean())

    def ate_interval(
        self, X: Any = None, *, experiment: Any = None, arm: Any = None, alpha: float = 0.05, estimand: str = "ate"
    ) -> tuple[float, float]:
        """Compute an interval for `ate`.

        Parameters
        ----------
        X, experiment, arm, alpha
            As in `effect_interval`.
        estimand
            As in `ate`.

        Returns
        -------
        lower, upper : float
            Given `X`, the means of the rows' bounds, which is conservative.
        """
        validate_alpha(alpha)
        if X is None or estimand != "ate":
            return self._estimate_average(X, experiment, arm, estimand).get_interval(alpha)
        return self._get_router().predict_mean_interval(X, experiment, arm, alpha)

    def summary(self, *, experiment: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the doubly robust average effects.

        Parameters
        ----------
        experiment : label, optional
            Restricts the table to one experiment.
        alpha : float, default=0.05
            The intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            One row per experiment and treatment, with the arms' sizes, the average effect, its standard error, interval
            and p-value, and the fraction of rows with poor overlap.
        """
        return self._get_router().build_summary_table(experiment, alpha)

    def analyze(
        self,
        *,
        target: Any = None,
        goal: str = "increase",
        cost: Any = 0,
        budget: float | None = None,
        max_depth: int | None = 2,
        subgroups: Collection[Any] = (),
        estimand: str = "ate",
        folds: int = 3,
    ) -> Any:
        """Evaluate the method on held-out rows, and decide what the evidence shows.

        This refits the method and its baselines once per fold. It needs the fitted rows, which a loaded model lacks,
        and does not cover experiments that `adapt` added.

        Parameters
        ----------
        target : label, optional
            The only experiment to evaluate. The others are then used for training only.
        goal : {"increase", "decrease"}, default="increase"
            The desired change of the outcome.
        cost, budget, max_depth
            As in `fit_policy`.
        subgroups : collection of column names
            Covariates whose subgroups to report, besides those that a search finds.
        estimand : {"ate", "att", "overlap", "late"}, default="ate"
            As in `ate`. Another than ``"ate"`` is reported first. If overlap fails, an identified one replaces it.
        folds : int, default=3
            The number of folds, from 2 to 20.

        Returns
        -------
        catebench.analysis.findings.Analysis
            The verdicts and their estimates as records. Its ``write_report(path)`` writes them as an HTML page.
        """
        self._check_fitted()
        return registry.resolve("hook", "analyze")(
            self,
            target=target,
            goal=goal,
            cost=cost,
            budget=budget,
            max_depth=max_depth,
            subgroups=subgroups,
            estimand=estimand,
            folds=folds,
        )

    def save(self, path: str | PathLike) -> None:
        """Write the model to `path`, atomically and without its rows. Pending intervals and averages are computed."""
        self._check_fitted()
        write_model(self, Path(path).expanduser())

    def save_mlflow(self, folder: str | PathLike) -> None:
        """Write the model to a new `folder`, which both `mlflow.pyfunc.load_model` and `catebench.load` open."""
        registry.resolve("hook", "save_mlflow")(self, Path(folder).expanduser())

    @property
    def control_(self) -> str:
        """The control's label."""
        return self.encoder_.control_label

    @property
    def arms_(self) -> list[str]:
        """The treatments' labels."""
        return ContrastRouter(self.contrasts_, self.encoder_).arms

    @property
    def experiments_(self) -> list[str]:
        """The experiments' labels."""
        return ContrastRouter(self.contrasts_, self.encoder_).experiments

    @property
    def interval_method_(self) -> str | None:
        """The source of `effect_interval`, or None if there are no intervals."""
        return ContrastRouter(self.contrasts_, self.encoder_).interval_method

    @property
    def estimator_(self) -> Estimator:
        """The first treatment's fitted estimator."""
        return self.contrasts_[0].base_estimator

    @property
    def config_(self) -> dict[str, dict[str, Any]]:
        """Every setting of the fitted method, by section."""
        config = self.method_.get_settings()
        config["learner"] = {"name": self.method_.learner_name} | config["learner"]
        config["transfer"] = {"name": self.method_.transfer_name} | config.get("transfer", {})
        return config

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params(deep=False).items())
        return f"CATE({arguments})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "contrasts_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(None, TargetTags(required=True))

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise CatebenchError("this model is not fitted yet: call fit first")

    def _estimate_average(self, X: Any, experiment: Any, arm: Any, estimand: str) -> Any:
        validate_constraints({"estimand": estimand}, {"estimand": "one of ate, att, overlap, late"})
        if estimand == "ate":
            return self._get_router().get_average_effect(experiment, arm)
        if X is not None:
            raise CatebenchError(f"estimand={estimand} is an average over the fitted rows: leave X out")
        from catebench.api.averages import estimate_estimand, select_one_experiment

        return estimate_estimand(select_one_experiment(self._get_router(), experiment, arm), estimand)

    def _get_router(self) -> ContrastRouter:
        self._check_fitted()
        return ContrastRouter(self.contrasts_, self.encoder_)

    def _build_estimator(self, method: Method) -> Estimator:
        estimator = method.build_estimator(self.seed)
        if self.bootstrap and not estimator.get_tags().interval_method:
            return BootstrapEstimator(estimator, self.bootstrap, self.seed)
        return estimator

    @property
    def _stored_method(self) -> Method:
        return self.method_

    @_stored_method.setter
    def _stored_method(self, method: Method) -> None:
        """Also set the parameters from which `fit` would create the same method."""
        self.method_ = method
        self.learner = registry.find_name("learner", type(method.learner)) or method.learner
        self.transfer = method.transfer_name
        if method.transfer is not None:
            self.transfer = registry.find_name("transfer", type(method.transfer)) or method.transfer
        sections = reversed(method.get_settings().values())
        self.options = {name: value for settings in sections for name, value in settings.items()}
        if method.network is not None:
            self.options["network"] = registry.find_name("network", type(method.network)) or method.network
