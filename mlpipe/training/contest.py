"""Train every candidate side by side, and assess each on the validation rows."""

from dataclasses import dataclass, field
from functools import partial
from textwrap import shorten

import numpy as np
import pandas as pd
from distributed import Client, Future, as_completed

from mlpipe.algorithms.catalogue import ALGORITHMS
from mlpipe.data.dataset import Dataset
from mlpipe.data.split import TRAINING, VALIDATION
from mlpipe.errors import InputError, MlpipeError, listed
from mlpipe.fairness.policy import OperatingPoint
from mlpipe.futures import submit
from mlpipe.progress import say, warn
from mlpipe.tasks.base import BLEND, Head, Supervised, Task
from mlpipe.tasks.blend import Blend, choose_weights, combined
from mlpipe.training.assessment import Assessment, assess
from mlpipe.training.course import Course, Holdout, holdout_of
from mlpipe.training.fitting import Fit, Teacher, held_out_margins, measure_width, prepare_teacher, settled_params
from mlpipe.training.memory import Update
from mlpipe.training.search import search_params


@dataclass
class Candidate:
    name: str
    members: dict[str, float]
    """The algorithms in it, and their weights."""
    fits: list[Future]
    """One for each fold."""
    final: Future
    """The fit that goes into its model."""
    margins: Future
    """On the validation rows."""
    assessment: Assessment
    repair_of: "Candidate | None" = None
    hints: Future | None = None
    """On the validation rows, for a repair."""
    membership: Future | None = None
    published: Future | None = None
    """The fit on every row, for a task that saves that one."""
    refitted_by: Teacher | None = None

    @property
    def unrepaired(self) -> "Candidate":
        return self.repair_of or self


@dataclass
class Contest:
    client: Client
    course: Course
    teachers: list[Teacher]
    """One for each fold."""
    last_teacher: Teacher
    """Of the final fits."""
    holdout: Future
    census: pd.DataFrame
    """Of the training and validation rows."""
    candidates: dict[str, Candidate] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why an algorithm gave no model."""

    @property
    def task(self) -> Task:
        return self.course.task

    @property
    def checks(self) -> list[Future | None]:
        return [teacher.check for teacher in self.teachers]

    def ranked(self) -> list[Candidate]:
        """The best first."""
        task = self.task
        return sorted(
            self.candidates.values(),
            key=lambda own: -own.assessment.merit(task, task.metric_name) - task.head_start(own.name),
        )

    def may_ship(self, candidate: Candidate) -> bool:
        return all(map(self.task.may_ship, candidate.members))

    def refit(self, candidate: Candidate) -> None:
        """Learn from the validation rows too, now that they have done their work."""
        # A repair reads rows as they were encoded, and so do the centres that clusters go on from.
        encodes_anew = isinstance(self.task, Supervised) and not candidate.membership
        encoder = None if encodes_anew else self.last_teacher.encoder
        teacher = prepare_teacher(self.client, self.task, self.course.development, self.census, None, encoder)
        measure_width([teacher])
        members = [self.candidates[name] for name in candidate.members]
        finals = [
            _final_fit(teacher, member.name, member.fits)
            if encodes_anew or teacher.rows.count <= teacher.most_rows(member.name)
            else member.final
            for member in members
        ]
        candidate.final = finals[0] if len(finals) == 1 else self.blend_of(candidate.members, finals)
        candidate.refitted_by = teacher

    def teacher_of(self, candidate: Candidate) -> Teacher:
        """Of its final fit."""
        return candidate.refitted_by or self.last_teacher

    def fit_on_everything(self, candidate: Candidate) -> None:
        params = self.task.params(candidate.name)
        candidate.published = self.last_teacher.update(candidate.name, params, self.course.everything, candidate.final)

    def blend_of(self, weights: dict[str, float], fits: list[Future]) -> Future:
        return submit(self.client, "blend", _blended_fit, weights, self.heads_of(weights), fits)

    def heads_of(self, names: dict[str, float]) -> list[Head]:
        return [self.candidates[name].assessment.head for name in names]


def hold_contest(client: Client, dataset: Dataset, course: Course, update: Update | None) -> Contest:
    contest = _prepare(client, dataset, course, update)
    task = contest.task
    names = sorted((name for name in task.candidates if name != BLEND), key=lambda name: -ALGORITHMS[name].slowness)
    params = {name: task.params(name) for name in names}
    if task.contract.search:
        params = search_params(contest.teachers, contest.holdout, params, task.contract.search)
    started = {}
    for teacher in contest.teachers:
        teacher.plan_samples([name for name in names if not (update and name in update.fits)], teacher.rows)
    for name in names:
        if update and name in update.fits:
            fits = [contest.teachers[0].update(name, params[name], update.new_rows, update.fits[name])]
        else:
            fits = [teacher.fit(name, params[name]) for teacher in contest.teachers]
        final = _final_fit(contest.last_teacher, name, fits) if course.is_cross_validated else fits[0]
        margins = submit(client, f"score {name}", held_out_margins, fits, contest.checks, priority=5)
        assessed = submit(client, f"assess {name}", _assess_fit, task, margins, contest.holdout, final, priority=5)
        started[assessed] = partial(Candidate, name, {name: 1.0}, fits, final, margins)
    _collect(contest, started)
    contest.candidates = {name: contest.candidates[name] for name in task.candidates if name in contest.candidates}
    if BLEND in task.candidates:
        _add_blend(contest)
    return contest


def _prepare(client: Client, dataset: Dataset, course: Course, update: Update | None) -> Contest:
    task, encoder = course.task, update.encoder if update else None
    census = dataset.counts(TRAINING, VALIDATION)
    counts = census if course.is_cross_validated else dataset.counts(TRAINING)
    teachers = [prepare_teacher(client, task, rows, counts, check, encoder) for rows, check in course.folds]
    last = prepare_teacher(client, task, course.development, counts, None) if course.is_cross_validated else teachers[0]
    holdout = submit(client, "hold out", holdout_of, task, [teacher.check_table for teacher in teachers], priority=8)
    measure_width([*teachers, last])
    return Contest(client, course, teachers, last, holdout, census)


def _final_fit(teacher: Teacher, name: str, fits: list[Future]) -> Future:
    # A required rate was set on the earlier fits' scores, and holds only for a fit whose scores are spread like theirs.
    is_exact = teacher.task.contract.operating_point != OperatingPoint()
    params = submit(teacher.client, "settle parameters", settled_params, fits, is_exact, priority=5)
    if ALGORITHMS[name].past_one_block == "together":
        return teacher.update(name, params, teacher.rows, fits[0])
    return teacher.fit(name, params)


def _collect(contest: Contest, started: dict[Future, partial[Candidate]]) -> None:
    """One algorithm's failure is reported, and the others go on."""
    metric = contest.task.metric_name
    for assessed in as_completed(started, loop=contest.client.loop):
        name, error = started[assessed].args[0], assessed.exception()
        if isinstance(error, MlpipeError | OSError):
            raise error
        if error:
            contest.failures[name] = f"{type(error).__name__}: {shorten(str(error), 300)}"
            warn(f"{name} failed, and the others go on: {contest.failures[name]}")
            continue
        contest.candidates[name] = started[assessed](assessed.result())
        say(f"Trained {name}: {metric} {contest.candidates[name].assessment.value(metric):.4g}")
    if not contest.candidates:
        reasons = listed((f"{name} ({reason})" for name, reason in contest.failures.items()), 2)
        raise InputError(f"no algorithm could be fitted: {reasons}. Check `parameters` and the features.")


def _add_blend(contest: Contest) -> None:
    """No model that holds training rows goes into it."""
    client, task = contest.client, contest.task
    offered = {name: own for name, own in contest.candidates.items() if not ALGORITHMS[name].holds_rows}
    if len(offered) < 2:
        return
    margins, heads = {name: own.margins for name, own in offered.items()}, contest.heads_of(dict.fromkeys(offered, 1))
    weights = submit(client, "weigh blend", _blend_weights, task, margins, heads, contest.holdout, priority=9).result()
    if not weights:
        return
    members = [offered[name] for name in weights]
    fits = [contest.blend_of(weights, list(fold)) for fold in zip(*(member.fits for member in members), strict=True)]
    final = contest.blend_of(weights, [member.final for member in members])
    parts = ([member.margins for member in members], contest.heads_of(weights), list(weights.values()))
    blended = submit(client, "score blend", combined, *parts, priority=9)
    assessed = submit(client, "assess blend", assess, task, blended, contest.holdout, priority=9)
    _collect(contest, {assessed: partial(Candidate, BLEND, weights, fits, final, blended)})


def _assess_fit(task: Task, margins: np.ndarray, holdout: Holdout, final: Fit) -> Assessment:
    """Takes the final fit only so that its failure is the candidate's too."""
    return assess(task, margins, holdout)


def _blend_weights(
    task: Supervised, margins: dict[str, np.ndarray], heads: list[Head], holdout: Holdout
) -> dict[str, float]:
    evidence = {name: head.evidence(own) for (name, own), head in zip(margins.items(), heads, strict=True)}
    return choose_weights(task, evidence, holdout.truth)


def _blended_fit(weights: dict[str, float], heads: list[Head], fits: list[Fit]) -> Fit:
    blend = Blend(list(weights), [fit.fitted for fit in fits], heads, list(weights.values()))
    params = {f"weight_{name}": round(weight, 3) for name, weight in weights.items()}
    return Fit(blend, params, max(fit.rows for fit in fits), sum(fit.seconds for fit in fits))
