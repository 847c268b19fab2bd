"""The contract: one YAML file that says what a model learns from and what it must prove."""

from functools import cached_property
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from mlpipe.contract.columns import Column, ColumnType, Reading
from mlpipe.contract.live import Duration, Retrain, Scoring
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.contract.sections import AnomalySettings, AssociationSettings, ClusteringSettings, DecisionSettings
from mlpipe.limits import MAX_COLUMNS
from mlpipe.settings import Scalar, Settings, Share

TaskName = Literal["classification", "regression", "clustering", "association", "anomaly", "decision"]
_TARGET_TYPES: dict[str, ColumnType] = {"regression": "number", "decision": "number"}


class Validation(Settings):
    max_bad_rows: Share = 0.2
    """A file with a larger share of rows that break a rule is rejected whole."""
    min_rows: int = Field(default=0, ge=0)


class Contract(Settings):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")
    intended_use: str = ""
    data: str
    test_data: str | None = None
    """Test on these files, and split `data` into training and validation rows only."""
    labels: str | None = None
    """Files of id and target, for targets that arrive later than their rows."""
    state: str | None = None
    """An fsspec URL to keep validated rows and records at, for workers that share no disk."""
    id: str | None = None
    time: str | None = None
    weight: str | None = None

    task: TaskName = "classification"
    target: str | None = None
    positive: Scalar | None = None
    algorithms: tuple[str, ...] | None = Field(default=None, min_length=1)
    parameters: dict[str, dict[str, Any]] = {}
    """By algorithm: arguments for the library that fits it."""
    metric: str | None = None
    """What the winner is chosen by."""
    floors: dict[str, float] = {}
    """By metric: the worst value that may be promoted."""
    operating_point: OperatingPoint = OperatingPoint()
    prefer: Literal["best", "simple"] = "best"
    """With simple, the simplest candidate wins that is not clearly worse than the best."""
    loss: Literal["squared", "poisson", "tweedie"] = "squared"
    """What a regression is fitted by: poisson suits counts, and tweedie costs with many zeros."""
    search: Duration | None = None
    """Time to spend looking for better parameters."""
    seed: int = Field(default=0, ge=0, lt=2**31 - 1000)
    clustering: ClusteringSettings = ClusteringSettings()
    association: AssociationSettings = AssociationSettings()
    anomaly: AnomalySettings = AnomalySettings()
    decision: DecisionSettings = DecisionSettings()

    columns: dict[str, Column] = Field(max_length=MAX_COLUMNS)
    reading: Reading = Reading()
    expectations: tuple[dict[str, Any], ...] = ()
    validation: Validation = Validation()
    fairness: Policy = Policy()
    retrain: Retrain = Retrain()
    scoring: Scoring | None = None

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
            for name, column in self.columns.items()
            if (name not in held_back if column.feature is None else column.feature)
        }

    @cached_property
    def all_columns(self) -> dict[str, Column]:
        """Every column that is read: those listed, and those that only a role or a group names."""
        columns = self.columns | self.features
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
