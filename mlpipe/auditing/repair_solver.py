"""Find one multiplier per constraint, such that the adjusted predictions meet their aims.

With constraints that are linear in the predictions, the best rule charges each row, for each constraint, the
multiplier times what a positive prediction is expected to add to the shortfall. That expectation is estimated from
the row's features, so the rule needs no group. The shortfalls themselves are measured with the true groups and labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from mlpipe.auditing.repair_constraints import Constraint

MARGINS = (2.5, 1.75, 1.0)
"""How many standard errors inside each limit the successive rules aim."""
STEPS = 40
BLUR = 0.03
"""While tuning, scores this near the boundary count in part, which makes the shortfalls smooth."""
WIDE_BLUR = 0.1
LONGEST_STEP = 0.15
GIVE = 0.008
"""Lets a constraint that the features can hardly move stay unmet, so that it does not wreck the predictions."""
MOST_CURVATURE_ROWS = 5_000


@dataclass(frozen=True)
class Problem:
    constraints: list[Constraint]
    features: np.ndarray
    """What is known of each row's groups when it is scored."""
    probability: np.ndarray | None = None
    """A column per output. None for regression, whose predictions are the shifts themselves."""
    threshold: float | None = None
    """Two classes only."""

    def solutions(self) -> Iterator[np.ndarray]:
        """For each margin, weights[positive or negative, feature, output] of the adjustment to the scores."""
        if not self.constraints:
            return
        solver = _Solver(self)
        multipliers, last = np.zeros(len(self.constraints)), None
        for margin in MARGINS:
            multipliers = solver.meet(np.array([each.aim(margin) for each in self.constraints]), multipliers)
            if last is None or not np.array_equal(multipliers, last):
                yield solver.weights(multipliers)
            last = multipliers


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self.problem, constraints = problem, problem.constraints
        self.rows = len(problem.features)
        self.outputs = np.array([each.output for each in constraints])
        self.sides = np.array([0 if each.on_positives else 1 for each in constraints])
        self.slopes = np.array([each.slopes for each in constraints])
        self.constants = np.array([each.constant for each in constraints])
        self.tolerance = np.array([max(0.05 * each.error, 1e-3 * each.limit) for each in constraints])
        self.directions = self._directions()
        self.charges = self.directions @ problem.features.T
        self.scale, self.base = np.ones(self.rows), np.zeros((1, self.rows))
        if problem.probability is not None:
            self.base = chance = problem.probability.T
            self.charges *= np.where(self.sides[:, None], 1 - chance[self.outputs], chance[self.outputs])
            if (cut := problem.threshold) is not None:
                # Scores then run from -1 to 1 however rare the positives are, so one blur suits every table.
                self.scale = np.maximum(chance[0] * (1 - cut) + (1 - chance[0]) * cut, 1e-12)
                self.base = chance - cut
        self.give = GIVE * np.array([self.rows * (each.slopes**2).sum() for each in constraints])
        if problem.probability is None:
            self.give /= 40

    def _directions(self) -> np.ndarray:
        """Each constraint's slopes, regressed on the features among the rows that it counts."""
        features = self.problem.features
        directions = np.zeros((len(self.slopes), features.shape[1]))
        for output, side in set(zip(self.outputs, self.sides, strict=True)):
            alike = np.flatnonzero((self.outputs == output) & (self.sides == side))
            cases = self.problem.constraints[alike[0]].cases
            counted = features[cases]
            gram = counted.T @ counted + np.eye(features.shape[1])
            directions[alike] = np.linalg.solve(gram, (self.slopes[alike] @ features).T * self.rows).T
        return directions

    def weights(self, multipliers: np.ndarray) -> np.ndarray:
        weights = np.zeros((2, len(self.base), self.directions.shape[1]))
        np.subtract.at(weights, (self.sides, self.outputs), multipliers[:, None] * self.directions)
        return weights.transpose(0, 2, 1)

    def meet(self, aims: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Damped Newton steps on the multipliers, none of which may be negative."""
        for step in range(STEPS):
            scores = (self.base - self._charged(multipliers)) / self.scale
            predictions = self._predictions(scores, BLUR)
            shortfalls = self.constants + (self.slopes @ predictions.T)[np.arange(len(aims)), self.outputs]
            excess = shortfalls - aims - self.give * multipliers
            active = np.flatnonzero((excess > 0) | (multipliers > 0))
            if (np.abs(excess) <= self.tolerance)[active].all():
                break
            move = np.zeros(len(aims))
            move[active] = _newton(self._curvature(scores, active), excess[active], multipliers[active])
            multipliers = multipliers + move * self._pace(move, step)
        return multipliers

    def _charged(self, multipliers: np.ndarray) -> np.ndarray:
        return (multipliers * (self.outputs == np.arange(len(self.base))[:, None])) @ self.charges

    def _predictions(self, scores: np.ndarray, blur: float) -> np.ndarray:
        if self.problem.probability is None:
            return scores
        return expit(scores / blur) if len(scores) == 1 else softmax(scores / blur, axis=0)

    def _curvature(self, scores: np.ndarray, active: np.ndarray) -> np.ndarray:
        """How much each multiplier is expected to lower each shortfall."""
        sample = slice(None, None, 1 + self.rows // MOST_CURVATURE_ROWS)
        charges, outputs = self.charges[:, sample][active], self.outputs[active]
        if self.problem.probability is None:
            curvature = charges @ charges.T
        else:
            taken = charges * self._predictions(scores[:, sample], WIDE_BLUR)[outputs]
            scaled = taken / self.scale[sample] / WIDE_BLUR
            curvature = scaled @ charges.T * (outputs[:, None] == outputs) - scaled @ taken.T
        return curvature / charges.shape[1] + np.diag(self.give[active])

    def _pace(self, move: np.ndarray, step: int) -> float:
        if self.problem.probability is None:
            return 1.0
        length = np.sqrt(((self._charged(move) / self.scale) ** 2).sum(axis=0).mean())
        # Ever shorter steps settle also where tied scores make the shortfalls jump.
        return min(1, LONGEST_STEP / max(length, 1e-12)) / (1 + step / 8)


def _newton(curvature: np.ndarray, excess: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls  # slow to import, and scoring does not need it

    root = np.linalg.cholesky(curvature)
    target = np.linalg.solve(root, excess + curvature @ multipliers)
    return nnls(root.T, target, maxiter=50 * len(excess))[0] - multipliers
