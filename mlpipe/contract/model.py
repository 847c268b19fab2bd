"""The contract: one YAML file that says what a model learns from and what it must prove."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PrivateAttr, model_validator

from mlpipe.contract.code import Code, read_code
from mlpipe.contract.columns import Column, ColumnType, Reading
from mlpipe.contract.custom import Derived, OwnModel, is_reference
from mlpipe.contract.expressions import CLOCKS, names_in, outside_the_row
from mlpipe.contract.live import Duration, Retrain, Scoring
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.contract.sections import AnomalySettings, AssociationSettings, ClusteringSettings, DecisionSettings
from mlpipe.errors import nearest
from mlpipe.limits import MAX_COLUMNS
from mlpipe.settings import Scalar, Settings, Share

TaskName = Literal["classification", "regression", "clustering", "association", "anomaly", "decision"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]
_TARGET_TYPES: dict[str, ColumnType] = {"regression": "number", "decision": "number"}


class Validation(Settings):
    max_bad_rows: Share = 0.2
    """A file is rejected whole if more than this share of its rows break a rule."""
    min_rows: int = Field(default=0, ge=0)
    """A run is blocked if fewer rows than this are accepted."""


class Contract(Settings):
    name: Name
    """The model's name in MLflow and Prefect."""
    intended_use: str = ""
    """Text for the model card."""
    data: str
    """The training data: a file, folder, glob or URL. A path is relative to the contract."""
    test_data: str | None = None
    """Files of an external test set. `data` is then used for training and validation only."""
    labels: str | None = None
    """Files with the id and the target, for outcomes that arrive later than their rows."""
    state: str | None = None
    """An fsspec URL at which to keep validated rows and records. Needed when workers share no disk."""
    id: str | None = None
    """A person's or account's id. Rows with the same id are never split between training and test."""
    time: str | None = None
    """A date or number column. Models are then tested on later rows than they learn from."""
    weight: str | None = None
    """A column of sample weights."""

    task: TaskName = "classification"
    target: str | None = None
    """The column to predict."""
    positive: Scalar | None = None
    """With two classes, the one that the model should detect."""
    algorithms: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The candidates to train. By default, all that suit the task."""
    models: dict[Name, OwnModel] = {}
    """Your own estimators and existing scores, as further candidates."""
    parameters: dict[str, dict[str, Any]] = {}
    """Hyperparameters by algorithm, such as {svm: {C: 10}}."""
    metric: str | None = None
    """The metric that chooses the winner: a built-in name, or FILE.py:NAME."""
    floors: dict[str, float] = {}
    """The worst value of each metric that may be promoted, such as {roc_auc: 0.8}."""
    operating_point: OperatingPoint = OperatingPoint()
    prefer: Literal["best", "simple"] = "best"
    """With simple, a simple model wins unless it is clearly worse than the best."""
    loss: Literal["squared", "poisson", "tweedie"] = "squared"
    """The loss of a regression. Use poisson for counts, and tweedie for costs with many zeros."""
    search: Duration | None = None
    """Time to spend on hyperparameter search, such as 2m."""
    seed: int = Field(default=0, ge=0, lt=2**31 - 1000)
    """The algorithms' random seed. It does not change the split."""
    clustering: ClusteringSettings = ClusteringSettings()
    association: AssociationSettings = AssociationSettings()
    anomaly: AnomalySettings = AnomalySettings()
    decision: DecisionSettings = DecisionSettings()

    columns: dict[str, Column] = Field(default={}, max_length=MAX_COLUMNS)
    """Each column's type and rules. A column that the contract does not name is not used."""
    derived: dict[str, Derived] = Field(default={}, max_length=MAX_COLUMNS)
    """Features computed from each row, in training and in scoring."""
    reading: Reading = Reading()
    expectations: tuple[dict[str, Any], ...] = ()
    """Further Great Expectations rules."""
    validation: Validation = Validation()
    fairness: Policy = Policy()
    retrain: Retrain = Retrain()
    scoring: Scoring | None = None

    _code: dict[str, Code] = PrivateAttr(default={})

    @property
    def code(self) -> dict[str, Code]:
        """By reference, all the code that it names."""
        return self._code

    def with_code(self, folder: Path) -> Self:
        named = [each.python for each in self.derived.values()] + [each.estimator for each in self.models.values()]
        self._code = {name: read_code(name, folder) for name in (*named, self.metric) if name and is_reference(name)}
        return self

    @cached_property
    def roles(self) -> dict[str, str]:
        """The columns with a job other than being a feature or a group, by job."""
        named = {"id": self.id, "time": self.time, "weight": self.weight, "target": self.target}
        return {role: column for role, column in named.items() if column is not None} | self.logged

    @cached_property
    def logged(self) -> dict[str, str]:
        """The action and the propensity of a log of decisions."""
        return self.decision.model_dump(include={"action", "propensity"}, exclude_none=True)

    @cached_property
    def label(self) -> str | None:
        """The column of classes or of actions, whose values a model gives back as the user writes them."""
        return next((name for name in self.roles.values() if self.all_columns[name].type == "label"), None)

    @cached_property
    def needed_roles(self) -> list[str]:
        """The columns of the roles that every row must fill. Anomalies need no label, and late labels come later."""
        can_lack_target = self.task == "anomaly" or self.labels is not None
        return [name for role, name in self.roles.items() if not (can_lack_target and role == "target")]

    @cached_property
    def group_columns(self) -> list[str]:
        return [rule.column for rule in self.fairness.groups]

    @cached_property
    def features(self) -> dict[str, Column]:
        if item := self.association.item:
            return {item: self.columns.get(item, Column(type="category"))}
        held_back = {*self.roles.values(), *self.group_columns}
        return {
            name: column
            for name, column in self._listed.items()
            if (name not in held_back if column.feature is None else column.feature)
        }

    @cached_property
    def _listed(self) -> dict[str, Column]:
        return self.columns | {name: derived.column for name, derived in self.derived.items()}

    @cached_property
    def scores(self) -> list[str]:
        """The columns that are candidates themselves."""
        return [entry.score for entry in self.models.values() if entry.score]

    @cached_property
    def directions(self) -> dict[str, int]:
        """1 or -1 for each monotone column."""
        signs = {"increasing": 1, "decreasing": -1}
        return {name: signs[column.monotone] for name, column in self._listed.items() if column.monotone}

    @cached_property
    def uncast(self) -> list[str]:
        """Columns that only a function reads, such as photos. It is given their cells as they are."""
        cast = {*self._listed, *self.roles.values(), *self.group_columns, *self.scores}
        return list(dict.fromkeys(name for each in self.derived.values() for name in each.inputs if name not in cast))

    @cached_property
    def file_columns(self) -> dict[str, Column]:
        return {name: column for name, column in self.all_columns.items() if name not in self.derived}

    def inputs_of(self, name: str) -> list[str]:
        """The columns that a derived one reads. Raises ValueError for any that it may not."""
        derived, order = self.derived[name], list(self.derived)
        # SQL ignores the case of a name.
        spelled = {each.lower(): each for each in self.all_columns}
        written = names_in(derived.sql) if derived.sql else derived.inputs
        inputs = [each if each in self.all_columns else spelled.get(each.lower(), each) for each in written]
        for each in inputs:
            if each in (self.target, *self.logged.values()):
                raise ValueError(f"{each!r} is not known when a row is scored, so no feature may read it. Leave it out")
            if each in order[order.index(name) :]:
                raise ValueError(f"{each!r} is not derived yet. List it before {name!r}")
            if each not in self.all_columns and each.lower() in CLOCKS:
                raise outside_the_row(each)
            if each not in self.all_columns or (derived.sql and each in self.uncast):
                advice = nearest(each, self.columns)[:-1]
                raise ValueError(
                    f"{each!r} is not under `columns`; list it there, with feature: false if need be. {advice}"
                )
        if not inputs:
            raise ValueError("it reads no column, so every row gets the same value. Remove it")
        return list(dict.fromkeys(inputs))

    def with_inputs(self, names: Iterable[str]) -> list[str]:
        """These columns, and all that they are derived from."""
        found = dict.fromkeys(names)
        for name in reversed(self.derived):
            if name in found:
                found |= dict.fromkeys(self.inputs_of(name))
        return list(found)

    def sources(self, names: Iterable[str]) -> list[str]:
        """The columns of the files that give these."""
        return [name for name in self.with_inputs(names) if name not in self.derived]

    @cached_property
    def all_columns(self) -> dict[str, Column]:
        """Every column that is stored: those listed, the derived ones, and those that only another key names."""
        columns = self._listed | self.features | dict.fromkeys(self.uncast, Column(type="text"))
        for name in self.scores:
            columns.setdefault(name, Column(type="number"))
        for rule in self.fairness.groups:
            columns.setdefault(rule.column, Column(type="number" if rule.cuts else "category"))
        types: dict[str, ColumnType] = {
            "id": "category",
            "time": "datetime",
            "weight": "number",
            "target": _TARGET_TYPES.get(self.task, "label"),
            "action": "label",
            "propensity": "number",
        }
        for role, name in self.roles.items():
            column = columns.get(name, Column(type=types[role]))
            # An id is text so that long numbers stay exact, and a label so that 1, 1.0 and true agree.
            if types[role] == "label" or (role == "id" and name not in self.features):
                column = column.model_copy(update={"type": types[role], "minimum": None, "maximum": None})
            if role == "target" and self.positive in self.reading.missing_values:
                column = column.model_copy(update={"spellings": (*column.spellings, self.positive)})
            columns[name] = column
        return columns

    @model_validator(mode="after")
    def _sections_suit_the_task(self) -> Self:
        for name in get_args(TaskName):
            if (
                name != self.task
                and name in type(self).model_fields
                and getattr(self, name).model_dump(exclude_defaults=True)
            ):
                raise ValueError(f"the {name} section is for `task: {name}`; remove it, or change the task")
        return self

    @model_validator(mode="after")
    def _late_labels_can_be_joined(self) -> Self:
        if self.labels and not (self.id and self.target and self.task in ("classification", "regression")):
            raise ValueError("labels are joined by id, for classification or regression; name `id:` and `target:`")
        target = self.columns.get(str(self.target))
        if self.labels and target and (target.required or target.max_missing is not None):
            raise ValueError(f"{self.target!r} comes later, in `labels`; remove its required and max_missing")
        return self

    @model_validator(mode="after")
    def _own_work_agrees(self) -> Self:
        for name in self.derived:
            if name in self.columns:
                raise ValueError(f"{name!r} is under both columns and derived; keep one, or rename the derived one")
            if name in self.roles.values():
                raise ValueError(f"{name!r} is derived, so it cannot be {self._job(name)}; use a column of the files")
        for name in self.scores:
            if name == self.target or self.all_columns[name].type not in ("number", "integer", "boolean"):
                raise ValueError(f"{name!r} cannot be a score: use a column of numbers that is not the target")
        return self

    def _job(self, name: str) -> str:
        return next(
            (f"the {role} of this task" for role, column in self.roles.items() if column == name), "cut into bands"
        )

    @model_validator(mode="after")
    def _roles_agree(self) -> Self:
        if len(set(self.roles.values())) < len(self.roles):
            raise ValueError(f"{', '.join(self.roles)} must each name a different column")
        for role, column in self.logged.items():
            if column in self.features or column in self.group_columns:
                raise ValueError(f"the {role} {column!r} cannot also be a feature or a group; remove it there")
        if self.target in self.features or self.target in self.group_columns:
            raise ValueError(f"the target {self.target!r} cannot also be a feature or a group; remove it there")
        if self.retrain.window and not self.time:
            raise ValueError("retrain.window needs a time column; name it with `time:`")
        numeric = ("number", "integer")
        needs: list[tuple[str | None, tuple[str, ...]]] = [(self.time, ("datetime", *numeric)), (self.weight, numeric)]
        needs += [(self.time, ("datetime",))] if self.retrain.window else []
        needs += [(self.target, (*numeric, "boolean"))] if self.task in _TARGET_TYPES else []
        needs += [(self.decision.propensity, numeric)]
        needs += [(rule.column, numeric) for rule in self.fairness.groups if rule.cuts]
        for name, types in needs:
            if name and self.all_columns[name].type not in types:
                raise ValueError(f"column {name!r} must be of type {' or '.join(types)} to be {self._job(name)}")
        for name in self.group_columns:
            if self.all_columns[name].type in ("text", "vector", "items", "datetime") or name == self.id:
                raise ValueError(f"{name!r} cannot be a group: use a category, or a number with cuts")
        return self
