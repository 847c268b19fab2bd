"""The stages of training, each a Prefect task. They pass descriptions of rows and Dask futures, never frames."""

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from mlpipe.data.dataset import Dataset, split_rows
from mlpipe.data.snapshot import Snapshot
from mlpipe.data.validation import Validated, validate_files
from mlpipe.errors import may_pass
from mlpipe.progress import say, warn
from mlpipe.training import publishing
from mlpipe.training.data_checks import lost_rows, unlike_files
from mlpipe.training.decision import Decision, judge_challenger
from mlpipe.training.diagnostics import Diagnostics, start_diagnostics
from mlpipe.training.fits import Failure, Fits, Folds, algorithms_to_fit, fit_algorithm, prepare_folds
from mlpipe.training.idle import Result
from mlpipe.training.monotone import params_for
from mlpipe.training.plan import FoldPlan, describe_split, plan_folds
from mlpipe.training.run import Run
from mlpipe.training.screening import go_on, is_screened, try_algorithm
from mlpipe.training.search import Params, search_params
from mlpipe.training.shortlist import Shortlist, make_shortlist
from mlpipe.training.updates import plan_update, remember_fits

RETRY_SECONDS = [1.0, 4.0]


def stage(name: str) -> Any:
    """Its inputs are neither hashed nor stored. It is tried again when storage or MLflow fails."""
    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        task_run_name=name,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=lambda _task, _run, state: may_pass(state.data),
    )


@stage("validate")
def validate(run: Run, snapshot: Snapshot) -> Validated:
    say(f"Validating {len(snapshot.sources):,} file{'s' * (len(snapshot.sources) != 1)}")
    validated = validate_files(run.client, run.project, snapshot, run.state.key_columns, run.state.arrivals)
    run.forget_lost_rows(validated)
    say("{read:,} rows read: {accepted:,} accepted, {quarantined:,} quarantined".format(**validated.rows))
    return validated


@stage("split")
def split(run: Run, validated: Validated) -> Dataset:
    return split_rows(run.client, validated, run.project.storage, run.state.split)


@stage("plan folds")
def plan(run: Run, dataset: Dataset) -> FoldPlan:
    made = plan_folds(run.client, dataset)
    about = describe_split(made, dataset)
    sides = "{training:,} training, {validation:,} validation, {test:,} test rows".format(**about["rows"])
    every_row = "auditing {test:,} rows, each held out once".format(**about["rows"])
    say(f"Split by {about['by']}: {sides if made.test else every_row}")
    return made


@stage("check changes")
def check_changes(run: Run, dataset: Dataset, plan: FoldPlan) -> Result | None:
    """The result of a run that stops to ask."""
    lost, unlike = lost_rows(dataset, run.state), unlike_files(run.client, plan.task, dataset, run.state)
    return publishing.publish_question(run, dataset.validated, lost, unlike) if lost or unlike else None


@stage("encode")
def encode(run: Run, dataset: Dataset, plan: FoldPlan, afresh: bool) -> Folds:
    update = None if afresh else plan_update(run.client, run.project.storage, dataset, plan)
    if update:
        say(f"Adding {update.new_rows.count:,} new rows to the algorithms that can take them in")
    return prepare_folds(run.client, dataset, plan, update)


@stage("set parameters")
def set_parameters(folds: Folds) -> Params:
    params = {name: params_for(folds.task, name) for name in algorithms_to_fit(folds.task)}
    budget = folds.task.contract.search
    return search_params(folds.each, folds.holdout, params, budget) if budget else params


@stage("fit {name}")
def fit(folds: Folds, params: Params, name: str) -> Fits | Failure:
    return _told(folds, (try_algorithm if is_screened(folds, name) else fit_algorithm)(folds, name, params[name]))


@stage("fit {name} on all rows")
def fit_all_rows(folds: Folds, params: Params, name: str, trial: Fits) -> Fits | Failure:
    return _told(folds, go_on(folds, trial, params[name]))


def _told(folds: Folds, result: Fits | Failure) -> Fits | Failure:
    name, metric = result.algorithm, folds.task.metric_name
    if isinstance(result, Failure):
        warn(f"{name} failed, and the others go on: {result.reason}")
    else:
        rows = "" if result.best_case is None else " on a sample"
        say(f"Trained {name}{rows}: {metric} {result.assessment.value(metric):.4g}")
    return result


@stage("select")
def select(run: Run, dataset: Dataset, folds: Folds, *results: Fits | Failure) -> Shortlist:
    finals = {each.algorithm: each.final for each in results if isinstance(each, Fits) and each.best_case is None}
    remember_fits(run.project.storage, dataset, folds.plan, folds.final.encoder, finals, folds.update)
    to_follow = run.champion.saved if folds.task.follows_champion and run.champion else None
    return make_shortlist(folds, dataset, list(results), to_follow, run.failed_before)


@stage("explain")
def explain(run: Run, folds: Folds, shortlist: Shortlist) -> Diagnostics:
    return start_diagnostics(folds, shortlist, run.failed_before)


@stage("evaluate")
def evaluate(run: Run, dataset: Dataset, plan: FoldPlan, shortlist: Shortlist) -> Decision:
    say(f"Auditing {shortlist.selection.chosen.name}")
    return judge_challenger(run.client, dataset, plan, shortlist, run.champion, run.state, run.accepts)


@stage("publish")
def publish(
    run: Run, dataset: Dataset, folds: Folds, shortlist: Shortlist, diagnostics: Diagnostics, decision: Decision
) -> Result:
    say("Explaining, and logging to MLflow")
    return publishing.publish(run, dataset, folds, shortlist, diagnostics, decision)


@stage("publish refusal")
def publish_refusal(run: Run, validated: Validated, reason: str) -> Result:
    return publishing.publish_refusal(run, validated, reason)
