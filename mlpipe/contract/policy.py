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
    """With false, this column's groups are reported but cannot block a model."""
    gate_on: Literal["rates", "calibration"] = "rates"
    """What to judge. rates: sensitivity and specificity. calibration: calibration and AUC, for unequal base rates."""
    max_gap: Share | None = None
    """This column's own limit, in place of fairness.max_gap."""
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
    """The group that may fail, such as {sex: female}."""
    reason: str = Field(min_length=1)
    """Why that is acceptable. The model card shows it."""


class Policy(Settings):
    groups: tuple[GroupRule, ...] = Field(default=(), max_length=MAX_GROUP_COLUMNS)
    """The subgroup columns to audit."""
    max_gap: Share = 0.10
    """The largest allowed gap in sensitivity or specificity between a group and the other rows."""
    max_bias: float = Field(default=0.25, gt=0)
    """For regression: the largest allowed gap in mean error, in standard deviations of the target."""
    max_error_ratio: float | None = Field(default=None, gt=1)
    """The largest allowed ratio of a group's error rate (or absolute error) to that of the other rows."""
    max_calibration_error: float = Field(default=0.05, gt=0, le=1)
    """With gate_on calibration: the largest allowed gap between a group's mean probability and its positive rate."""
    max_auc_gap: float = Field(default=0.10, gt=0, le=1)
    """With gate_on calibration: how far a group's AUC may be below that of the other groups."""
    require_pass: bool = False
    """Promote only on a pass, not on an inconclusive verdict."""
    waivers: tuple[Waiver, ...] = ()
    """Groups that may fail without blocking the model."""
    repair: Literal["plug_in", "group_thresholds", "none"] = "plug_in"
    """How to narrow the gaps of a failing model. Only group_thresholds needs the group columns to score."""
    max_repair_cost: Share = 0.03
    """The most balanced accuracy (for regression, the share of RMSE) that may be given up to close the gaps."""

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
    """Choose the threshold that gives at least this sensitivity."""
    min_specificity: Share | None = None
    """Choose the threshold that gives at least this specificity."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    """A fixed threshold on the calibrated probability."""
    costs: Costs | None = None
    """The cost of each kind of error. The threshold then minimises the expected cost."""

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
                "a threshold can have only one aim; keep one key here, and put any other minimum under `floors`"
            )
        return self
