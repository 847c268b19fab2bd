"""Spend a time budget on random parameter settings, each judged on the validation rows."""

import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np
from distributed import Future, as_completed

from mlpipe.estimators.base import Batch
from mlpipe.futures import submit
from mlpipe.progress import say
from mlpipe.tasks.base import Task
from mlpipe.training.assessment import assess
from mlpipe.training.block_fits import Fit, held_out_margins
from mlpipe.training.fitting import Fold
from mlpipe.training.loading import Holdout

Params = dict[str, dict[str, Any]]
_MOST_DRAWS = 2000


def search_params(folds: list[Fold], holdout: Future, fixed: Params, budget: timedelta) -> Params:
    """Parameters that the contract sets stay as they are. A trial that has started is finished."""
    client, task = folds[0].client, folds[0].task
    deadline = time.monotonic() + budget.total_seconds()
    best = {name: (-np.inf, params) for name, params in fixed.items()}
    trials, running = _trials(task, fixed, best), {}

    def start(name: str, params: dict[str, Any]) -> Future:
        fits = [fold.fit_first(name, params, fold.max_rows(name)) for fold in folds]
        merit = submit(
            client, f"assess {name}", _merit, task, fits, [fold.validation for fold in folds], holdout, priority=5
        )
        running[merit] = (name, params)
        return merit

    cores = sum(client.nthreads().values())
    finished, count = as_completed([start(*trial) for trial in islice(trials, cores)], loop=client.loop), 0
    for merit in finished:
        name, params = running.pop(merit)
        count += 1
        if not merit.exception() and merit.result() > best[name][0]:
            best[name] = (merit.result(), params)
        if time.monotonic() < deadline and (trial := next(trials, None)):
            finished.add(start(*trial))
    say(f"Tried {count:,} parameter settings")
    return {name: params for name, (_, params) in best.items()}


def _trials(task: Task, fixed: Params, best: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each algorithm's defaults, then random settings: mostly for the algorithms that are ahead."""
    yield from fixed.items()
    random, seen = np.random.default_rng(task.contract.seed), list(fixed.items())
    for _ in range(_MOST_DRAWS):
        ranked = sorted(fixed, key=lambda name: -best[name][0])
        name = ranked[(random.geometric(0.5) - 1) % len(ranked)]
        drawn = {key: values[random.integers(len(values))] for key, values in task.estimator(name).search_space.items()}
        if (trial := (name, drawn | fixed[name])) not in seen:
            seen.append(trial)
            yield trial


def _merit(task: Task, fits: list[Fit], batches: list[Batch], holdout: Holdout) -> float:
    return assess(task, held_out_margins(fits, batches), holdout.truth).merit(task, task.metric_name)
