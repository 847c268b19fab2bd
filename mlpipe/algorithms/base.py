"""What an algorithm is: a function from a lesson to plain arrays, and a way to go past one block of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, Literal, Protocol, Self

import numpy as np
from scipy.special import logsumexp

from mlpipe.features.encoded import Encoded

STYLE = "style"
"""The parameter in which a fit names the set of defaults that it chose, if it tried several."""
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


@dataclass(frozen=True)
class Lesson:
    rows: Batch
    classes: int
    """0 for regression."""
    seed: int = 0
    params: dict[str, Any] = field(default_factory=dict)
    check: Batch | None = None
    """Other rows to stop early on."""
    start: Any = None
    """The model so far, when this is not the first block of rows."""
    blocks: int = 1
    """How many blocks the training rows come in."""

    def target_scale(self) -> tuple[float, float]:
        """A centre and a scale that bring a regression's target near zero and one, as float32 fits need."""
        return (0.0, 1.0) if self.classes else (float(self.rows.y.mean()), float(self.rows.y.std()) or 1.0)


@dataclass(frozen=True)
class Spread:
    """The lesson of an algorithm that passes over all rows again and again. The rows stay on the workers."""

    client: Any
    submit: Callable[..., Any]
    """Takes a name, a function and its arguments, and returns a future."""
    blocks: list[Any]
    """Futures of encoded rows. The first is a random sample."""
    sizes: list[int]
    groups: Callable[[], list[Any]]
    """For each block, a future of its rows' group labels."""
    seed: int
    params: dict[str, Any]
    start: Any
    """The same model as fitted on fewer rows, if it was."""

    def each(self, name: str, function: Callable[..., Any], futures: list[Any], *arguments: Any) -> list[Any]:
        return [self.submit(name, function, future, *arguments) for future in futures]

    def total(self, name: str, function: Callable[..., Any], futures: list[Any], *arguments: Any) -> Any:
        """The sum of what the function returns for each."""
        return reduce(add, self.client.gather(self.each(name, function, futures, *arguments)))


@dataclass(frozen=True)
class Algorithm:
    fit: Callable[[Any], tuple[Any, dict[str, Any]]]
    """Takes a Lesson, or a Spread if it fits "together".

    Also returns the parameters it settled on, which repeat the fit where there are no rows to check on.
    """
    parameters: Callable[[int], set[str]]
    """The names that a contract may set, given the number of classes."""
    block_rows: Callable[[int, int], int]
    """How many rows one fit takes, given the width of a row and the number of classes."""
    past_one_block: Literal["merge", "continue", "sample", "together"]
    explanation: str
    slowness: float
    """Only to start the slowest first."""
    merge: Callable[[list[Any], np.ndarray], Fitted] | None = None
    """One model from several, given each one's share of the rows."""
    shares_start: bool = False
    """Blocks can be merged only if each was given the first one's model as `start`."""
    updates: bool = False
    """It can take in new rows without seeing the old ones again."""
    holds_rows: bool = False
    is_narrow: bool = False
    """It gives a category a column of effects, not one for each value, so its rows are narrower."""
    search_space: dict[str, list[Any]] = field(default_factory=dict)


def rows_within(cells: float, most: int = 10**9) -> Callable[[int, int], int]:
    return lambda width, classes: int(np.clip(cells / (width + classes), 2000, most))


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


def one_hot(y: np.ndarray, outputs: int) -> np.ndarray:
    """Whether each row is of each output's class. Two classes have one output."""
    return y[:, None] == (np.arange(outputs) if outputs > 1 else 1)


def contrast(scores: np.ndarray) -> np.ndarray:
    """Per-class log scores as margins: two classes have one."""
    return scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores
