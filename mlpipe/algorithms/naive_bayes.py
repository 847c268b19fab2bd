"""Naive Bayes over binned numbers and categories. It keeps counts, so blocks merge exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlpipe.algorithms.base import Algorithm, Lesson, contrast, rows_within
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import NumberScale
from mlpipe.features.parts import label_of
from mlpipe.stored import stored

_EVIDENCE_SHOWN = 20
_FEWEST_ROWS_SHOWN = 10


@stored
@dataclass(frozen=True)
class NaiveBayes:
    class_rows: np.ndarray
    counts: list[np.ndarray]
    """For each feature, the rows by [code, class]."""
    alpha: float

    @cached_property
    def _evidence(self) -> list[np.ndarray]:
        """log P(class | code) / P(class), shrunk so that a code never seen says nothing."""
        prior = self.class_rows / self.class_rows.sum()
        prior_rows = self.alpha * len(prior)
        return [np.log((c / prior + prior_rows) / (c.sum(1, keepdims=True) + prior_rows)) for c in self.counts]

    def margins(self, x: Encoded) -> np.ndarray:
        evidence = (table[codes] for table, codes in zip(self._evidence, x.binned(), strict=True))
        return contrast(np.log(self.class_rows) + sum(evidence))

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        found = []
        for source, counts, evidence in zip(x.sources, self.counts, self._evidence, strict=True):
            ratios = contrast(evidence) * (counts.sum(1, keepdims=True) >= _FEWEST_ROWS_SHOWN)
            for place in np.argsort(-np.abs(ratios) if len(outputs) == 1 else -ratios, axis=None)[:3]:
                code, output = divmod(int(place), len(outputs))
                found.append((float(ratios[code, output]), source, code, outputs[output]))
        strongest = sorted(found, key=lambda item: -abs(item[0]))[:_EVIDENCE_SHOWN]
        terms = [
            {"term": _condition(source, code), "output": output, "likelihood_ratio": float(np.exp(ratio))}
            for ratio, source, code, output in strongest
            if ratio
        ]
        return {"kind": "evidence", "terms": terms}


def _condition(source: Any, code: int) -> str:
    name = label_of(source.column, source.part)
    if not isinstance(source, NumberScale):
        return f"{name} = {source.name_of(code)}"
    if code > len(source.edges):
        return f"{name} is missing"
    low = f"{source.original(source.edges[code - 1]):.4g} < " if code else ""
    high = f" ≤ {source.original(source.edges[code]):.4g}" if code < len(source.edges) else ""
    return low + name + high


def fit(lesson: Lesson) -> tuple[NaiveBayes, dict[str, Any]]:
    from sklearn.naive_bayes import CategoricalNB

    rows, params = lesson.rows, {"alpha": 2.0} | lesson.params
    sizes = [len(scale.edges) + 2 for scale in rows.x.scales] + [levels.size for levels in rows.x.categories]
    model = CategoricalNB(min_categories=sizes, **params).fit(np.array(rows.x.binned()).T, rows.y, rows.weight)
    return NaiveBayes(model.class_count_, [counts.T for counts in model.category_count_], params["alpha"]), params


def merge(models: list[NaiveBayes], shares: np.ndarray) -> NaiveBayes:
    counts = [np.sum(tables, axis=0) for tables in zip(*(model.counts for model in models), strict=True)]
    return NaiveBayes(np.sum([model.class_rows for model in models], axis=0), counts, models[0].alpha)


NAIVE_BAYES = Algorithm(
    fit,
    parameters=lambda classes: {"alpha"},
    block_rows=rows_within(24e6),
    past_one_block="merge",
    merge=merge,
    updates=True,
    explanation="strongest evidence",
    slowness=0.2,
    search_space={"alpha": [0.5, 1, 5, 20]},
)
