"""Linear and logistic regression.

Past one block, sums over the blocks give the fit of all rows. Where a Hessian would be too large, or a parameter
changes the loss, the blocks' coefficients are averaged instead.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from mlpipe.estimators import newton
from mlpipe.estimators.base import (
    LOSS,
    MONOTONE,
    TWEEDIE_POWERS,
    Batch,
    MergingEstimator,
    SummingEstimator,
    Sums,
    average,
    parameters_of,
)
from mlpipe.estimators.sparse_logistic import near_minimum
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import NumberScale
from mlpipe.stored import stored

_TERMS_SHOWN, LARGEST_LOG = 30, 100
# The columns are centred, so a fit without an intercept would not go through the user's zero.
_MEANINGLESS = {"fit_intercept", "intercept_scaling", "copy_X"}
# What suits TF-IDF. The words are scaled so that they get this where the other columns get their default.
_C_FOR_WORDS = 10.0
_ALPHA_FOR_WORDS = 1.5
_ALPHA_FOR_LOGS = 1e-4
_MOST_COEFFICIENTS_TO_SUM = 1500
_LEAVE_THE_LOSS = {"C", "alpha", "solver", "tol", "max_iter", LOSS, MONOTONE}


@stored
@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    intercepts: np.ndarray
    gives_log_odds: bool
    word_weights: list[np.ndarray] = field(default_factory=list)
    """For each text, by [bucket, output]."""
    is_log: bool = False
    """The line gives the logarithm of a mean."""

    @property
    def coefficients(self) -> np.ndarray:
        return np.vstack([self.weights, self.intercepts])

    def margins(self, x: Encoded) -> np.ndarray:
        of_words = sum(words @ weights for words, weights in zip(x.words, self.word_weights, strict=True))
        line = x.without_summaries().for_linear() @ self.weights + self.intercepts + of_words
        return np.exp(np.minimum(line, LARGEST_LOG)) if self.is_log else line

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        """Coefficients in the columns' own units, the strongest first. Words are hashed, and have no names to show."""
        x = x.without_summaries()
        terms = x.linear_terms()
        units = [t.source if t.kind == "number" and isinstance(t.source, NumberScale) else None for t in terms]
        centers, scales = np.array([(unit.center, unit.scale) if unit else (0, 1) for unit in units]).reshape(-1, 2).T
        coefficients = self.weights / scales[:, None]
        intercepts = self.intercepts - centers @ coefficients
        strength = np.abs(self.weights) * x.for_linear().std(axis=0)[:, None]
        strongest = np.argsort(-strength, axis=None, kind="stable")[:_TERMS_SHOWN]
        rows = [
            {"term": terms[term].name, "output": outputs[output], "coefficient": float(coefficients[term, output])}
            | ({"odds_ratio": float(np.exp(min(coefficients[term, output], 700)))} if self.gives_log_odds else {})
            for term, output in zip(*np.unravel_index(strongest, strength.shape), strict=True)
        ]
        return {
            "kind": "coefficients",
            "is_log": self.is_log,
            "terms": rows,
            "intercepts": dict(zip(outputs, intercepts.tolist(), strict=True)),
        }


def _estimator(classes: int) -> Any:
    from sklearn import linear_model

    return linear_model.LogisticRegression() if classes else linear_model.Ridge()


def _defaults(x: Encoded, width: int, classes: int) -> dict[str, Any]:
    if not classes and x.bags:
        return {"alpha": _ALPHA_FOR_WORDS, "tol": 1e-6}
    if not classes:
        # Least squares but for a trace of ridge, which indicators that sum to one need; more when rows are few.
        return {"alpha": 1e-4 if len(x) >= 10 * width else width**2 / len(x)}
    solver = "newton-cg" if x.bags else "newton-cholesky" if width * (classes - 1) <= 300 else "lbfgs"
    return {"C": min(1.0, 10 / max(len(x.scales), 1)), "solver": solver, "max_iter": 200}


def _needed_by(asked: dict[str, Any]) -> dict[str, Any]:
    if asked.get("l1_ratio") or asked.get("penalty") in ("l1", "elasticnet"):
        return {"solver": "saga"}
    # Whoever turns the penalty off wants the textbook's coefficients, to the last digit.
    return {"tol": 1e-9} if asked.get("C") == np.inf or asked.get("penalty", "l2") is None else {}


def _start_near_the_answer(model: Any, matrix: np.ndarray, rows: Batch) -> bool:
    """From the fit of a tenth of many rows, two Newton steps on all of them do what six would from zero."""
    few = slice(len(rows) // 10)
    if np.bincount(rows.y[few], minlength=rows.y.max() + 1).min() >= 10 * matrix.shape[1]:
        model.fit(matrix[few], rows.y[few], sample_weight=rows.weight[few]).set_params(warm_start=True, max_iter=2)
    return model.warm_start


class LinearRegression(MergingEstimator, SummingEstimator):
    tasks = ("regression",)
    is_stable = keeps_monotone = takes_monotone = takes_loss = True
    priority, explanation = 0.3, "coefficients"
    search_space = {"alpha": [0.1, 1, 10, 100, 1000]}

    @classmethod
    def parameter_names(cls, n_classes: int) -> set[str]:
        return parameters_of(_estimator(n_classes)) - _MEANINGLESS

    def plan(self, sample: Batch, all_rows: int) -> Linear | None:
        coefficients = len(sample.x.linear_terms()) * (self.n_classes if self.n_classes > 2 else 1)
        if sample.x.bags or coefficients > _MOST_COEFFICIENTS_TO_SUM or self.params.keys() - _LEAVE_THE_LOSS:
            return None
        return self._fit(sample, None)[0]

    def sum_rows(self, plan: Linear, rows: Batch) -> list[np.ndarray]:
        return newton.quadratic(plan.coefficients, rows, self.n_classes, TWEEDIE_POWERS.get(self.params.get(LOSS, "")))

    def after(self, sums: Sums, model: Linear) -> Sums:
        is_settled = self._is_squared or newton.is_settled(sums.plan.coefficients, model.coefficients, sums.totals[0])
        return Sums(model, sums.totals, is_settled)

    @property
    def _is_squared(self) -> bool:
        return not self.n_classes and LOSS not in self.params

    def _fit_sums(self, sums: Sums, x: Encoded) -> tuple[Linear, dict[str, Any]]:
        params = _defaults(x, len(sums.plan.weights), self.n_classes) | self.params
        hessian, b, [weight] = sums.totals
        penalty = 1 / params["C"] if self.n_classes else params["alpha"]
        if LOSS in params:  # That loss is a mean, and the others are sums.
            penalty = weight * self.params.get("alpha", _ALPHA_FOR_LOGS)
        directions = np.array(self._directions(x.linear_terms()))
        best = newton.minimum(sums.plan.coefficients, hessian, b, penalty, directions, self._is_squared)
        return replace(sums.plan, weights=best[:-1], intercepts=best[-1]), params

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Linear, dict[str, Any]]:
        x = rows.x.without_summaries()
        if isinstance(self.init, Sums):
            return self._fit_sums(self.init, x)
        blocks = [x.for_linear().astype(np.float64)]
        defaults = _defaults(x, blocks[0].shape[1], self.n_classes)
        stretch = (_C_FOR_WORDS / defaults["C"]) ** 0.5 if self.n_classes else 1.0
        blocks += [words * stretch for words in x.words]
        matrix = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr") if x.words else blocks[0]
        params = defaults | _needed_by(self.params) | self.params
        model, directions = self._model(params), np.array(self._directions(x.linear_terms()))
        is_usual = params.get("solver") == "newton-cholesky" and not self.params
        sets_only_c = all(defaults.get(name) == value for name, value in params.items() if name != "C")
        if x.words and sets_only_c and len(np.unique(rows.y)) == self.n_classes:
            model.coef_, model.intercept_ = near_minimum(matrix, rows.y, rows.weight, model.C, model.tol)
            model.warm_start = True
        with warnings.catch_warnings():
            if is_usual and _start_near_the_answer(model, matrix, rows):
                warnings.simplefilter("ignore")  # It is stopped early on purpose.
            model.fit(matrix, rows.y, sample_weight=rows.weight)
        # The best line under the constraint has no slope where the free one slopes the wrong way.
        kept = np.ones(matrix.shape[1])
        while len(wrong := np.flatnonzero(model.coef_.ravel()[: len(directions)] * directions < 0)):
            kept[wrong] = 0
            model.fit(matrix @ sparse.diags_array(kept), rows.y, sample_weight=rows.weight)
            model.coef_ *= kept
        weights, *of_words = np.split(
            np.atleast_2d(model.coef_).T, np.cumsum([block.shape[1] for block in blocks[:-1]])
        )
        word_weights = [np.ascontiguousarray(block * stretch) for block in of_words]
        return Linear(
            weights, np.atleast_1d(model.intercept_), self.n_classes > 0, word_weights, LOSS in params
        ), params

    def _model(self, params: dict[str, Any]) -> Any:
        from sklearn.linear_model import TweedieRegressor

        if LOSS in params:
            penalty = self.params.get("alpha", _ALPHA_FOR_LOGS)
            return TweedieRegressor(power=TWEEDIE_POWERS[params[LOSS]], link="log", alpha=penalty, max_iter=300)
        settings = {name: value for name, value in params.items() if name != MONOTONE}
        return _estimator(self.n_classes).set_params(random_state=self.random_state, **settings)

    @staticmethod
    def merge(models: list[Linear], shares: np.ndarray) -> Linear:
        weights, intercepts = (
            average([m.weights for m in models], shares),
            average([m.intercepts for m in models], shares),
        )
        word_weights = [average(blocks, shares) for blocks in zip(*(m.word_weights for m in models), strict=True)]
        return Linear(weights, intercepts, models[0].gives_log_odds, word_weights, models[0].is_log)


class LogisticRegression(LinearRegression):
    tasks = ("classification",)
    explanation = "coefficients and odds ratios"
    search_space = {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 3, 10]}
