"""The shape that every algorithm has: scikit-learn's `fit` and `predict`, and a way to go past one block of rows.

`fit` leaves plain data in `model_`. That is what is saved, so scoring needs no estimator.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from scipy.special import logsumexp, softmax

from mlpipe.features.encoded import Encoded, Term
from mlpipe.stored import stored

STYLE = "style"
"""The parameter in which a fit names the set of defaults that it chose, if it tried several."""
MONOTONE, LOSS = "monotone", "loss"
"""The parameters that hold 1 or -1 by column, and a regression's loss if that is not squared."""
STOPPED_ON = "rows_stopped_on"
"""The parameter in which a fit gives its rows, so that a fit on more of them can go on for longer."""


class Fitted(Protocol):
    """A `@stored` dataclass, so that a saved model outlives the library version that fitted it."""

    def margins(self, x: Encoded) -> np.ndarray:
        """float64 [rows, outputs]: a regression's prediction, or scores that rise with each class's chance.

        Two classes have one output. A row's margins do not depend on the other rows.
        """

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any] | None:
        """What the model has learned, for the report; `x` gives the meaning of its columns."""


@dataclass(frozen=True)
class Batch:
    x: Encoded
    y: np.ndarray
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, x=self.x[rows], y=self.y[rows], weight=self.weight[rows])


@dataclass
class Estimator:
    """Write `_fit`. Past one block of rows it is given a weighted sample, unless it is one of the subclasses below."""

    n_classes: int = 0
    """0 for regression."""
    params: dict[str, Any] = field(default_factory=dict)
    random_state: int = 0
    n_blocks: int = 1
    """How many blocks the training rows come in."""
    init: Any = None
    """A `model_` to start from."""

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    block_cells: ClassVar[float] = 24e6
    block_rows: ClassVar[int] = 10**9
    """One fit takes no more than either."""
    is_narrow: ClassVar[bool] = False
    """It gives a category a column of effects, not one for each value, so its rows are narrower."""
    priority: ClassVar[float] = 1
    """Higher for slower ones, which then start first."""
    uses_eval_set: ClassVar[bool] = False
    """To stop early, or to choose among settings."""
    is_stable: ClassVar[bool] = False
    """Fits on much the same rows give much the same scores."""
    keeps_monotone: ClassVar[bool] = False
    takes_monotone: ClassVar[bool] = False
    """It is told the directions, in `params`."""
    takes_loss: ClassVar[bool] = False
    takes_sample: ClassVar[bool] = True
    holds_rows: ClassVar[bool] = False
    explanation: ClassVar[str] = "feature importance"
    parameters: ClassVar[set[str]] = set()
    search_space: ClassVar[dict[str, list[Any]]] = {}

    @classmethod
    def parameter_names(cls, n_classes: int) -> set[str]:
        """Those that a contract may set."""
        return cls.parameters

    @classmethod
    def max_rows(cls, width: int, n_classes: int) -> int:
        return int(np.clip(cls.block_cells / (width + n_classes), 2000, cls.block_rows))

    def fit(
        self, x: Encoded, y: np.ndarray, sample_weight: np.ndarray | None = None, eval_set: Batch | None = None
    ) -> Self:
        """`eval_set` has other rows to stop early on. `params_` then repeats the fit without them."""
        rows = Batch(x, y, np.ones(len(y)) if sample_weight is None else sample_weight)
        self.model_, self.params_ = self._fit(rows, eval_set)
        return self

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def decision_function(self, x: Encoded) -> np.ndarray:
        return self.model_.margins(x)

    def predict_proba(self, x: Encoded) -> np.ndarray:
        """Before calibration."""
        margins = self.decision_function(x)
        return softmax(margins if self.n_classes > 2 else np.c_[np.zeros(len(x)), margins], axis=1)

    def predict(self, x: Encoded) -> np.ndarray:
        return self.predict_proba(x).argmax(axis=1) if self.n_classes else self.decision_function(x)[:, 0]

    def _directions(self, terms: list[Term]) -> list[int]:
        """For each column of a matrix: 1 or -1 if the score must rise or fall with it, and else 0."""
        wanted = self.params.get(MONOTONE, {})
        return [wanted.get(term.source.column, 0) if term.kind == "number" else 0 for term in terms]

    def _target_scale(self, y: np.ndarray) -> tuple[float, float]:
        """A centre and a scale that bring a regression's target near zero and one, as float32 fits need."""
        return (0.0, 1.0) if self.n_classes else (float(y.mean()), float(y.std()) or 1.0)


class IncrementalEstimator(Estimator):
    """Takes the blocks in turn. Its `_fit` goes on from `init`."""

    takes_sample = False

    def partial_fit(
        self, x: Encoded, y: np.ndarray, sample_weight: np.ndarray | None = None, eval_set: Batch | None = None
    ) -> Self:
        self.init = getattr(self, "model_", self.init)
        return self.fit(x, y, sample_weight, eval_set)


class MergingEstimator(Estimator):
    """Is fitted on all blocks side by side."""

    takes_sample = False
    shares_init: ClassVar[bool] = False
    """The models merge only if each was given the first block's as `init`."""

    @staticmethod
    def merge(models: list[Any], shares: np.ndarray) -> Fitted:
        """One model from several, given each one's share of the weight."""
        raise NotImplementedError


@stored
@dataclass(frozen=True)
class Sums:
    plan: Any
    totals: list[np.ndarray]
    """Empty until some rows are summed."""
    is_settled: bool = True
    """If not, all rows should be summed again by this plan."""


class SummingEstimator(Estimator):
    """Plans on a sample what to sum over all blocks. Its `_fit` then gets the sample, and the `Sums` as `init`."""

    def plan(self, sample: Batch, all_rows: int) -> Any:
        """Something false where sums cannot help."""
        raise NotImplementedError

    def sum_rows(self, plan: Any, rows: Batch) -> list[np.ndarray]:
        raise NotImplementedError

    def after(self, sums: Sums, model: Any) -> Sums:
        """With the plan for further sums, now that these have given the model."""
        return sums


@dataclass(frozen=True)
class Blocks:
    """Encoded rows that stay on the workers."""

    client: Any
    submit: Callable[..., Any]
    """Takes a name, a function and its arguments, and returns a future."""
    futures: list[Any]
    """The first is a random sample."""
    sizes: list[int]
    groups: Callable[[], list[Any]]
    """For each block, a future of its rows' group labels."""

    def each(self, name: str, function: Callable[..., Any], futures: list[Any], *arguments: Any) -> list[Any]:
        return [self.submit(name, function, future, *arguments) for future in futures]

    def total(self, name: str, function: Callable[..., Any], futures: list[Any], *arguments: Any) -> Any:
        """The sum of what the function returns for each."""
        return reduce(add, self.client.gather(self.each(name, function, futures, *arguments)))


class DistributedEstimator(Estimator):
    """Passes over all rows again and again, as dask-ml's estimators do. `init` is its fit on fewer rows, if any."""

    takes_sample = False

    def fit_blocks(self, blocks: Blocks) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError


def average(arrays: Sequence[np.ndarray], shares: np.ndarray) -> np.ndarray:
    return np.tensordot(shares, np.stack(arrays), 1)


def parameters_of(estimator: Any) -> set[str]:
    return set(estimator.get_params()) - {"random_state", "n_jobs", "verbose", "warm_start"}


def mean_loss(raw: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: int) -> float:
    """The log loss of raw scores, or without classes their squared error."""
    if not classes:
        losses = (raw[:, 0] - y) ** 2
    elif classes == 2:
        losses = np.logaddexp(0, np.where(y, -raw[:, 0], raw[:, 0]))
    else:
        losses = logsumexp(raw, axis=1) - raw[np.arange(len(y)), y]
    return float(weight @ losses / (weight.sum() or 1))


TWEEDIE_POWERS = {"poisson": 1.0, "tweedie": 1.5}


def one_hot(y: np.ndarray, outputs: int) -> np.ndarray:
    """Whether each row is of each output's class. Two classes have one output."""
    return y[:, None] == (np.arange(outputs) if outputs > 1 else 1)


def contrast(scores: np.ndarray) -> np.ndarray:
    """Per-class log scores as margins: two classes have one."""
    return scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores
