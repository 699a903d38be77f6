"""``learner=terms``: products of univariate basis functions, selected stepwise."""

from dataclasses import dataclass
from typing import ClassVar, TypedDict

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema
from catebench.estimators.bayesian.basis_functions import BasisType, Factor, evaluate_product
from catebench.estimators.bayesian.features import (
    BASELINE_LOADING,
    CONTROL_LOADING,
    TREATED_LOADING,
    FeatureGroup,
    Loading,
    make_effect_loading,
)
from catebench.estimators.bayesian.regression import STORED_STATE, BayesianFeatureRegression
from catebench.estimators.bayesian.term_search import ProductTerm, TermSearch, sample_search_data

MIN_TERM_SCALE = 0.05


class FactorState(TypedDict):
    """A `Factor` as plain data. The keys are stored."""

    column: int
    basis_type: str
    knot: float


class TermState(TypedDict):
    """A selected term. The keys are stored.

    Attributes
    ----------
    loading_index : int
        0 for the baseline, 1 for the effect, 2 for the control arm and 3 for the treated arm.
    factors : list of FactorState
    scale : float
        The root mean square of the product, by which it is divided.
    """

    loading_index: int
    factors: list[FactorState]
    scale: float


@dataclass(eq=False)
class StepwiseTerms(BayesianFeatureRegression):
    """A regression on a few products of univariate basis functions, selected stepwise as in MARS (Friedman 1991).

    A term enters the baseline, the effect or a single arm. If the true function consists of a few thresholds or hinges,
    estimating them directly has far less variance than a forest's many small steps.

    Parameters
    ----------
    terms : int
        The maximum number of terms.
    order : int
        The maximum number of factors per term.
    rounds : int
        The maximum number of search iterations.
    noise, preserve_mean, hierarchical, seed
        As in `BayesianFeatureRegression`.

    Attributes
    ----------
    terms_ : list of TermState
        The selected terms, by decreasing contribution.
    """

    terms: int = 120
    order: int = 3
    rounds: int = 12

    parameter_constraints: ClassVar = {
        **BayesianFeatureRegression.parameter_constraints,
        "terms": "integer >= 0 <= 1000",
        "order": "integer >= 1",
        "rounds": "integer >= 0",
    }
    storage_schema = StorageSchema(
        "learner/terms",
        1,
        params=("terms", "order", "rounds", "noise", "preserve_mean", "hierarchical", "seed"),
        state=STORED_STATE | {"terms": "terms_"},
    )

    def _list_loadings(self) -> list[Loading]:
        return [BASELINE_LOADING, make_effect_loading(self.treated_fraction_), CONTROL_LOADING, TREATED_LOADING]

    def _fit_features(self, data: ExperimentData) -> None:
        assert self.columns_ is not None
        data = sample_search_data(data, self.columns_["is_binary"], self.seed)
        z = self._preprocess(data.x)
        likelihood = self._create_likelihood(data, strict_winsorization=True)
        search = TermSearch(z, self.columns_["is_binary"], likelihood, np.array(self._list_loadings()))
        self.terms_ = [_export_term(term, z) for term in search.find_terms(self.terms, self.order, self.rounds)]

    def _compute_features(self, z: np.ndarray) -> list[FeatureGroup]:
        z = np.asfortranarray(z)
        groups = []
        for loading_index, loading in enumerate(self._list_loadings()):
            terms = [term for term in self.terms_ if term["loading_index"] == loading_index]
            values = np.empty((len(terms), len(z)), np.float32)
            for term_index, term in enumerate(terms):
                values[term_index] = _evaluate_term(term, z)
            group = FeatureGroup(
                values.T,
                loading,
                block_indices=np.arange(len(terms)),
                random_effect_count=len(terms),
                input_columns=[tuple(sorted({factor["column"] for factor in term["factors"]})) for term in terms],
            )
            groups.append(group)
        return groups


def _export_term(term: ProductTerm, z: np.ndarray) -> TermState:
    factors = [
        FactorState(column=factor.column, basis_type=factor.basis_type.value, knot=factor.knot)
        for factor in term.factors
    ]
    root_mean_square = float(np.sqrt(np.square(evaluate_product(z, term.factors)).mean()))
    return TermState(loading_index=term.loading_index, factors=factors, scale=max(root_mean_square, MIN_TERM_SCALE))


def _evaluate_term(term: TermState, z: np.ndarray) -> np.ndarray:
    factors = [Factor(factor["column"], BasisType(factor["basis_type"]), factor["knot"]) for factor in term["factors"]]
    return evaluate_product(z, factors) / term["scale"]
