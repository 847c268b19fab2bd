"""Put a candidate's pieces together into a model that scores raw rows."""

from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

from distributed import Future

from mlpipe.contract.model import Contract
from mlpipe.data.dataset import Dataset
from mlpipe.data.derived import derivations_of
from mlpipe.errors import UserCodeError
from mlpipe.estimators.membership import Membership
from mlpipe.features.encoder import Encoder
from mlpipe.futures import submit
from mlpipe.io.storage import digest
from mlpipe.model.baskets import model_type
from mlpipe.model.model import Model
from mlpipe.model.own_parts import columns_kept_for, score_columns, stored_form, user_estimators
from mlpipe.model.row_expectations import row_expectations
from mlpipe.tasks.base import DecisionRule, Task
from mlpipe.training.block_fits import Fit
from mlpipe.training.candidates import Candidate
from mlpipe.training.drift import profile_of
from mlpipe.training.fits import Folds
from mlpipe.training.fitting import Fold
from mlpipe.training.importance import main_columns


class Packager:
    def __init__(self, folds: Folds, dataset: Dataset) -> None:
        client, task = folds.client, folds.task
        self.main_columns = submit(client, "find main columns", main_columns, task, folds.final.batch)
        self._profile_of = cache(partial(submit, client, "profile", profile_of, task))
        files = list(dataset.validated.accepted_by_file())
        self._origin: dict[str, Any] = {"split": asdict(dataset.split), "files": files, "terms": _terms(task)}
        self._origin["directions"] = task.contract.directions
        self._origin["labels"] = dataset.validated.labels_by_file()

    def model(self, candidate: Candidate, fold: Fold, fit: Future, membership: Future | None) -> Future:
        pieces = (candidate.name, fold.encoder, fit, candidate.assessment.decision_rule, membership)
        by_group = candidate.repair_of is not None and membership is None
        origin = self._origin | {"algorithms": list(candidate.members)}
        context = (by_group, self.main_columns, origin, self._profile_of(fold.batch))
        return submit(fold.client, "package", _model, fold.task.contract, *pieces, *context, priority=5)


def misfit(champion: Model, task: Task) -> str | None:
    """Why this model can no longer stand under the contract, if that is so."""
    contract, origin = task.contract, champion.origin
    gone = _columns_changed(champion, contract)
    repair = (
        "group_thresholds" if champion.group_rules else "plug_in" if champion.membership else contract.fairness.repair
    )
    faults = {
        "the task, the target, its classes, the operating point or the task's own settings have changed": origin[
            "terms"
        ]
        != _terms(task),
        f"it uses {', '.join(gone[:3])}, which the contract no longer offers in that form": gone,
        "it counts only the earlier rows, and having learned from them all it cannot be compared on any": (
            task.publishes_all_rows
        ),
        "the contract no longer lists its algorithm": not all(map(task.may_ship, origin["algorithms"])),
        "the contract no longer allows its repair": repair != contract.fairness.repair
        or any(rule not in _group_rules(contract) for rule in champion.group_rules),
        "it was not fitted to keep the contract's monotone columns": not (
            contract.directions.items() <= origin.get("directions", {}).items()
        ),
        "its estimator no longer loads with the installed packages": not _loads(champion),
        "it can predict beyond the target's bounds": not task.allows(champion.decision_rule),
    }
    return next((fault for fault, holds in faults.items() if holds), None)


def _columns_changed(champion: Model, contract: Contract) -> list[str]:
    """Those that it uses, and that today's stored rows lack or hold under another type or definition."""
    encoder, grouped = champion.encoder, [rule["column"] for rule in champion.group_rules]
    used = [*encoder.types, *encoder.kept, *grouped]
    then = {each.name: each.definition for each in champion.derived}
    now = {each.name: each.definition for each in derivations_of(contract, used)}
    changed = [
        *champion.columns_lacking(contract.features),
        *(name for name in encoder.kept if name not in (*contract.features, *contract.scores)),
        *(name for name in used if then.get(name) != now.get(name)),
    ]
    return list(dict.fromkeys(changed))


def _loads(champion: Model) -> bool:
    try:
        return all(each.estimator is not None for each in user_estimators(champion.fitted))
    except UserCodeError:
        return False


def about_model(model: Model) -> dict[str, Any]:
    """For its line on the leaderboard."""
    return {"holds_code": model.holds_code}


def _terms(task: Task) -> str:
    return digest(task.terms())


def _group_rules(contract: Contract) -> list[dict[str, Any]]:
    return [{"column": rule.column, "cuts": list(rule.cuts)} for rule in contract.fairness.groups if rule.gate]


def _model(
    contract: Contract,
    name: str,
    encoder: Encoder,
    fit: Fit,
    decision_rule: DecisionRule,
    membership: Membership | None,
    by_group: bool,
    columns: list[str],
    origin: dict[str, Any],
    profile: dict[str, Any],
) -> Model:
    rules = _group_rules(contract) if by_group else []
    kept, grouped = columns_kept_for(fit.fitted), [rule["column"] for rule in rules]
    scores, used = score_columns(fit.fitted), [*contract.features, *kept, *grouped]
    inputs = {name: contract.all_columns[name].model_dump(exclude_defaults=True) for name in contract.sources(used)}
    for column in contract.sources(grouped):
        inputs[column] = {"max_missing": 1.0} | inputs[column] | {"required": True}
    for column in inputs.keys() & scores:
        inputs[column] |= {"required": True}
    if contract.models:
        encoder = replace(encoder, kept={name: encoder.kept[name] for name in kept})
    reading = contract.reading.model_dump(exclude_defaults=True)
    origin = origin | {"profile": profile}
    return model_type(encoder)(
        name,
        inputs,
        reading,
        encoder,
        stored_form(fit.fitted),
        decision_rule,
        membership,
        rules,
        list(dict.fromkeys([*columns, *scores])),
        origin,
        expectations=row_expectations(contract),
        derived=derivations_of(contract, used),
    )
