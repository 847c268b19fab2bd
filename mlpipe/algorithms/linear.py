"""Linear and logistic regression. Past one block, the blocks' coefficients are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpipe.algorithms.base import Algorithm, Lesson, average, parameters_of, rows_within
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import NumberScale
from mlpipe.stored import stored

_TERMS_SHOWN = 30


@stored
@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    intercepts: np.ndarray
    gives_log_odds: bool

    def margins(self, x: Encoded) -> np.ndarray:
        return x.for_linear() @ self.weights + self.intercepts

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        """Coefficients in the columns' own units, the strongest first."""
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
            "terms": rows,
            "intercepts": dict(zip(outputs, intercepts.tolist(), strict=True)),
        }


def _estimator(classes: int) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    return LogisticRegression() if classes else Ridge()


def _defaults(rows: int, width: int, numbers: int, classes: int) -> dict[str, Any]:
    if not classes:
        # Least squares but for a trace of ridge, which indicators that sum to one need; more when rows are few.
        return {"alpha": 1e-4 if rows >= 10 * width else width**2 / rows}
    solver = "newton-cholesky" if width * (classes - 1) <= 300 else "lbfgs"
    return {"C": min(1.0, 10 / max(numbers, 1)), "solver": solver, "max_iter": 200}


def fit(lesson: Lesson) -> tuple[Linear, dict[str, Any]]:
    rows = lesson.rows
    x = rows.x.for_linear().astype(np.float64)
    params = _defaults(len(x), x.shape[1], len(rows.x.scales), lesson.classes) | lesson.params
    model = _estimator(lesson.classes).set_params(random_state=lesson.seed, **params)
    model.fit(x, rows.y, sample_weight=rows.weight)
    return Linear(np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_), lesson.classes > 0), params


def merge(models: list[Linear], shares: np.ndarray) -> Linear:
    weights, intercepts = average([m.weights for m in models], shares), average([m.intercepts for m in models], shares)
    return Linear(weights, intercepts, models[0].gives_log_odds)


def _linear(explanation: str, search_space: dict[str, list[Any]]) -> Algorithm:
    return Algorithm(
        fit,
        parameters=lambda classes: parameters_of(_estimator(classes)),
        block_rows=rows_within(24e6),
        past_one_block="merge",
        merge=merge,
        updates=True,
        explanation=explanation,
        slowness=0.3,
        search_space=search_space,
    )


LINEAR_REGRESSION = _linear("coefficients", {"alpha": [0.1, 1, 10, 100, 1000]})
LOGISTIC_REGRESSION = _linear("coefficients and odds ratios", {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 3, 10]})
