"""What the audit is asked to check: the `fairness` and `operating_point` sections of a contract."""

from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from mlpipe.limits import MAX_GROUP_COLUMNS, MAX_GROUP_VALUES
from mlpipe.settings import Scalar, Settings, Share


class GroupRule(Settings):
    column: str
    cuts: tuple[float, ...] = Field(default=(), max_length=MAX_GROUP_VALUES)
    """Cut a number into bands. Each cut starts a band: [18, 65] gives under 18, 18 to under 65, and 65 or over."""
    gate: bool = True
    """False reports this column's groups without letting them block a model."""
    gate_on: Literal["rates", "calibration"] = "rates"
    """For groups that differ by nature, as ages do for death: calibration gates on calibration and on AUC instead."""
    max_gap: Share | None = None
    reference: Scalar | None = None
    """Compare the other groups with this one, not with all other rows."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _cuts_rise(self) -> Self:
        if any(low >= high for low, high in pairwise(self.cuts)):
            raise ValueError("write the cuts in rising order, each once")
        return self


class Waiver(Settings):
    where: dict[str, Scalar | None] = Field(min_length=1)
    reason: str = Field(min_length=1)


class Policy(Settings):
    groups: tuple[GroupRule, ...] = Field(default=(), max_length=MAX_GROUP_COLUMNS)
    max_gap: Share = 0.10
    """How far a group's sensitivity or specificity may fall short."""
    max_bias: float = Field(default=0.25, gt=0)
    """Regression: how far a group's mean signed error may differ, in standard deviations of the target."""
    max_error_ratio: float | None = Field(default=None, gt=1)
    """How many times the others' error rate (regression: absolute error) a group's may be."""
    max_calibration_error: float = Field(default=0.05, gt=0, le=1)
    """With gate_on calibration: how far a group's mean probability may be from its observed share."""
    max_auc_gap: float = Field(default=0.10, gt=0, le=1)
    """With gate_on calibration: how far a group's AUC may fall short of that within the other groups."""
    require_pass: bool = False
    """Promote only on a pass, not on an inconclusive verdict."""
    waivers: tuple[Waiver, ...] = ()
    repair: Literal["plug_in", "group_thresholds", "none"] = "plug_in"
    max_repair_cost: Share = 0.03
    """The balanced accuracy (regression: the share of RMSE) that may be given up to clear the gate."""

    @model_validator(mode="after")
    def _columns_agree(self) -> Self:
        columns = [rule.column for rule in self.groups]
        if len(set(columns)) < len(columns):
            raise ValueError("a column is listed twice under groups; list each once")
        for column in (column for waiver in self.waivers for column in waiver.where):
            if column not in columns:
                raise ValueError(f"a waiver names {column!r}, which is not under groups; add it there or fix the name")
        return self


class Costs(Settings):
    false_negative: float = Field(gt=0)
    false_positive: float = Field(gt=0)


class OperatingPoint(Settings):
    """With no key, the threshold gives the best sum of sensitivity and specificity."""

    min_sensitivity: Share | None = None
    min_specificity: Share | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """A fixed one, on the calibrated probability."""
    costs: Costs | None = None
    """Of the two errors. The threshold is then the one with the lowest expected cost."""

    @property
    def fixed_threshold(self) -> float | None:
        costs = self.costs
        return costs.false_positive / (costs.false_positive + costs.false_negative) if costs else self.threshold

    @property
    def has_floor(self) -> bool:
        return (self.min_sensitivity, self.min_specificity) != (None, None)

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if len(self.model_dump(exclude_none=True)) > 1:
            raise ValueError(
                "one threshold can aim at one floor; keep one key here and put a second floor under floors"
            )
        return self
