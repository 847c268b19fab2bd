"""The stages of training, each a Prefect task. They pass descriptions of rows and Dask futures, never frames."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import quote

from mlpipe.data.dataset import Dataset, split_rows
from mlpipe.data.intake import Intake, take_in
from mlpipe.data.snapshot import Snapshot
from mlpipe.errors import DamagedModel
from mlpipe.futures import submit
from mlpipe.progress import say
from mlpipe.running import publishing
from mlpipe.running.idle import Result
from mlpipe.running.run import Run
from mlpipe.scoring.model import load_model
from mlpipe.tracking.store import reaching_mlflow
from mlpipe.training import choice
from mlpipe.training.champion import Champion
from mlpipe.training.choice import Choice
from mlpipe.training.contest import Contest, hold_contest
from mlpipe.training.course import Course, plan_course
from mlpipe.training.data_checks import lost_rows, unlike_files
from mlpipe.training.decision import Decision, judge_challenger
from mlpipe.training.learned import forget_old_records, record_of
from mlpipe.training.memory import plan_update, remember_fits
from mlpipe.training.packaging import Packager
from mlpipe.training.study import Study, start_study
from mlpipe.training.succession import follow_champion

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def stage(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """A task whose inputs Prefect neither walks through, hashes nor stores."""
    as_task: Any = task(cache_policy=NO_CACHE, persist_result=False, task_run_name=function.__name__)(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Returned:
        return as_task(*map(quote, arguments), **named)

    return call


@stage
def validate(run: Run, snapshot: Snapshot) -> Intake:
    say(f"Validating {len(snapshot.sources):,} file{'s' * (len(snapshot.sources) != 1)}")
    intake = take_in(run.client, run.project, snapshot, run.ledger)
    run.forget_lost_rows(intake)
    say("{read:,} rows read: {accepted:,} accepted, {quarantined:,} quarantined".format(**intake.rows))
    return intake


@stage
def split(run: Run, intake: Intake) -> tuple[Dataset, Course]:
    dataset = split_rows(run.client, intake, run.project.storage, run.ledger.split)
    about = dataset.describe()
    say(
        "Split by {by}: {training:,} training, {validation:,} validation, {test:,} test rows".format(
            **about, **about["rows"]
        )
    )
    return dataset, plan_course(run.client, dataset)


@stage
def check_changes(run: Run, dataset: Dataset, course: Course) -> Result | None:
    """The result of a run that stops to ask."""
    lost, unlike = lost_rows(dataset, run.ledger), unlike_files(run.client, course.task, dataset, run.ledger)
    return publishing.publish_question(run, dataset.intake, lost, unlike) if lost or unlike else None


@stage
def fit(run: Run, dataset: Dataset, course: Course, afresh: bool) -> Contest:
    storage = run.project.storage
    update = None if afresh else plan_update(run.client, storage, dataset, course)
    if update:
        say(f"Adding {update.new_rows.count:,} new rows to the algorithms that can take them in")
    contest = hold_contest(run.client, dataset, course, update)
    finals = {name: candidate.final for name, candidate in contest.candidates.items()}
    remember_fits(storage, dataset, course, contest.last_teacher.encoder, finals, update)
    return contest


@stage
def choose(run: Run, contest: Contest, dataset: Dataset) -> tuple[Choice, Study]:
    packager = Packager(contest, dataset)
    if contest.task.follows_champion and (champion := run.champion) and champion[1]:
        follow_champion(contest, champion[1])
    failed_before = [*run.ledger.failed_before, *run.ledger.alarm.get("failures", ())]
    made = choice.choose(contest, failed_before)
    return made, start_study(contest, packager, made, failed_before)


@stage
def confirm(run: Run, contest: Contest, dataset: Dataset, made: Choice, study: Study) -> Decision:
    say(f"Confirming {made.chosen.name} on the test rows")
    found, champion = run.champion, None
    if found:
        version, saved = found
        with reaching_mlflow(run.project):
            its_run = run.registry.tags(version).get("run", "unknown")
        forget_old_records(run.project.storage, but=its_run)
        model = submit(run.client, "load champion", load_model, saved, priority=9) if saved else None
        is_whole = model is not None and not isinstance(model.exception(), DamagedModel)
        champion = Champion(version, model if is_whole else None, record_of(run.project.storage, its_run))
    return judge_challenger(contest, dataset, made, study.tested, champion, run.ledger, run.accepts)


@stage
def publish(run: Run, contest: Contest, dataset: Dataset, made: Choice, study: Study, decision: Decision) -> Result:
    say("Explaining, and logging to MLflow")
    return publishing.publish(run, contest, dataset, made, study, decision)


@stage
def publish_refusal(run: Run, intake: Intake, reason: str) -> Result:
    return publishing.publish_refusal(run, intake, reason)
