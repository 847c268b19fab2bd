"""The sections of a contract that belong to one task, each named after it."""

from typing import Self

from pydantic import Field, model_validator

from mlpipe.limits import MAX_CLUSTERS
from mlpipe.settings import Settings


class ClusteringSettings(Settings):
    k: int | None = Field(default=None, ge=2, le=MAX_CLUSTERS)
    """The number of clusters. By default, the best from 2 to max_k by Calinski-Harabasz index and silhouette."""
    max_k: int = Field(default=12, ge=2, le=MAX_CLUSTERS)


class AssociationSettings(Settings):
    item: str | None = None
    """The column of items: one in each row, with the basket as `id`, or a list in each row."""
    min_support: float = Field(default=0.01, gt=0, le=1)
    """The share of baskets that must hold all the items of a rule."""
    min_confidence: float = Field(default=0.25, gt=0, le=1)
    """Of the baskets that hold a rule's left side, the share that must hold its right side."""
    max_items: int | None = Field(default=None, ge=2)
    """The most items in one rule, counting both sides."""
    recommend: int = Field(default=5, ge=1, le=100)
    """The most items that `predict` gives a basket."""


class AnomalySettings(Settings):
    alert_budget: float = Field(default=0.01, gt=0, le=0.5)
    """The share of rows to flag."""


class DecisionSettings(Settings):
    action: str | None = None
    """The column of the action that was taken."""
    propensity: str | None = None
    """The column of the probability with which the logging policy took that action."""
    max_harm: float = Field(default=0, ge=0)
    """How much mean reward a group may lose against the logging policy."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.action is None) != (self.propensity is None):
            raise ValueError("name both the action and the propensity column")
        return self
