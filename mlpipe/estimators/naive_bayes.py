"""Naive Bayes over binned numbers, categories and words. It keeps counts, so blocks merge exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlpipe.estimators.base import Batch, MergingEstimator, contrast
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
    word_counts: list[np.ndarray] = field(default_factory=list)
    """For each text, the rows that have a word, by [word's bucket, class]."""

    @cached_property
    def word_evidence(self) -> list[np.ndarray]:
        """log P(word | class). Words are many and rare, so they are smoothed less than codes."""
        smoothed = [counts + self.alpha / 4 for counts in self.word_counts]
        return [np.log(counts / counts.sum(axis=0)) for counts in smoothed]

    @cached_property
    def evidence(self) -> list[np.ndarray]:
        """log P(class | code) / P(class), shrunk so that a code never seen says nothing."""
        prior = self.class_rows / self.class_rows.sum()
        prior_rows = self.alpha * len(prior)
        return [np.log((c / prior + prior_rows) / (c.sum(1, keepdims=True) + prior_rows)) for c in self.counts]

    def margins(self, x: Encoded) -> np.ndarray:
        of_codes = (table[codes] for table, codes in zip(self.evidence, x.without_summaries().binned(), strict=True))
        of_words = (has @ table for table, has in zip(self.word_evidence, _has_words(x), strict=True))
        return contrast(np.log(self.class_rows) + sum(of_codes) + sum(of_words))

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        found = []
        for source, counts, evidence in zip(x.without_summaries().sources, self.counts, self.evidence, strict=True):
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


def _has_words(x: Encoded) -> list[sparse.csr_array]:
    """Whole words only: stems and pairs would count the same evidence again."""
    return [words[:, : bag.words].sign() for bag, words in zip(x.bags, x.words, strict=True)]


def _condition(source: Any, code: int) -> str:
    name = label_of(source.column, source.part)
    if not isinstance(source, NumberScale):
        return f"{name} = {source.name_of(code)}"
    if code > len(source.edges):
        return f"{name} is missing"
    low = f"{source.original(source.edges[code - 1]):.6g} < " if code else ""
    high = f" ≤ {source.original(source.edges[code]):.6g}" if code < len(source.edges) else ""
    return low + name + high


class BinnedNaiveBayes(MergingEstimator):
    tasks = ("classification",)
    is_stable = True
    is_narrow, priority, explanation = True, 0.2, "strongest evidence"
    parameters = {"alpha"}
    search_space = {"alpha": [0.5, 1, 5, 20]}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[NaiveBayes, dict[str, Any]]:
        params = {"alpha": 2.0} | self.params
        if not params["alpha"] > 0:
            raise ValueError("alpha must be above 0")
        x, classes = rows.x.without_summaries(), self.n_classes
        counts = [
            np.bincount(codes * classes + rows.y, rows.weight, size * classes).reshape(size, classes)
            for codes, size in zip(x.binned(), x.code_counts, strict=True)
        ]
        word_counts = [has.T @ (np.eye(classes)[rows.y] * rows.weight[:, None]) for has in _has_words(x)]
        return NaiveBayes(np.bincount(rows.y, rows.weight, classes), counts, params["alpha"], word_counts), params

    @staticmethod
    def merge(models: list[NaiveBayes], shares: np.ndarray) -> NaiveBayes:
        counts = [np.sum(tables, axis=0) for tables in zip(*(model.counts for model in models), strict=True)]
        word_counts = [np.sum(tables, axis=0) for tables in zip(*(model.word_counts for model in models), strict=True)]
        return NaiveBayes(np.sum([model.class_rows for model in models], axis=0), counts, models[0].alpha, word_counts)
