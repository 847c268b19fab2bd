"""Promote, keep or block. `decide` is the whole rule."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.special import ndtri

from mlpipe.training.faults import ALPHA, Fault

_FAR_FROM_PROVEN = 0.3
_GROWTH_NEEDED = (2, 6, 10)
"""For the first champion, the second, and any later one: each has less left to gain from more of the same data."""


class Reason(Enum):
    NO_CANDIDATE = "blocked", "no candidate clears the checks on the validation rows"
    FAILS_TEST_ROWS = "blocked", "the challenger has a fault on the test rows"
    FAILS_NEW_ROWS = "blocked", "the challenger has a fault on the new rows"
    UNCONFIRMED_DATA = "blocked", "all rows were replaced by rows unlike them"
    UNCONFIRMED_LOSS = "blocked", "the challenger cannot be compared, and its figure is worse"
    NO_CHAMPION = "promoted", "there is no champion"
    CHAMPION_MISFIT = "promoted", "the champion no longer fits the contract"
    CHAMPION_FAILS = "promoted", "the champion has a fault that the challenger has not"
    NEW_SPLIT = "promoted", "the challenger cannot be compared, and its figure is no worse"
    CLEARLY_BETTER = "promoted", "the challenger is clearly better"
    PROVEN = "promoted", "the challenger is proven and about as good, and the champion is far from proven"
    MORE_DATA = "promoted", "the challenger is no worse, and has learned from much more or newer data"
    NOT_BETTER = "kept", "the challenger is not clearly better"

    @property
    def outcome(self) -> str:
        return self.value[0]


@dataclass(frozen=True)
class Lead:
    """The challenger's metric minus the champion's, so that more is better."""

    value: float
    error: float
    margin: float
    """A smaller difference is not worth a change of model."""
    is_paired: bool
    """On the same rows. If not, against the figure that the champion had when it was promoted."""


@dataclass(frozen=True)
class Incumbent:
    fits_contract: bool
    faults_shed: list[Fault]
    """Its faults on rows on which the challenger has been checked too."""
    proof_gained: float
    """If the challenger is proven: how far past the limit its own gap may be, as a share of the limit."""
    lead: Lead | None
    comparisons: int
    """How many challengers it has met, this one included."""
    growth: float
    """Its data and all that came since, as a multiple of its data: in rows or in time."""
    promotions: int
    """Its own, and those before it."""
    data_replaced_by_unlike: bool


@dataclass(frozen=True)
class Evidence:
    has_candidate: bool
    faults_on_test_rows: list[Fault]
    faults_on_new_rows: list[Fault]
    champion: Incumbent | None
    is_confirmed: bool
    """The user has passed --accept."""


def decide(evidence: Evidence) -> Reason:
    """The first reason that applies."""
    if not evidence.has_candidate:
        return Reason.NO_CANDIDATE
    if evidence.faults_on_test_rows:
        return Reason.FAILS_TEST_ROWS
    if evidence.faults_on_new_rows:
        return Reason.FAILS_NEW_ROWS
    if evidence.champion is None:
        return Reason.NO_CHAMPION
    return _against(evidence.champion, evidence.is_confirmed)


def _against(champion: Incumbent, is_confirmed: bool) -> Reason:
    lead = champion.lead
    if champion.data_replaced_by_unlike and not is_confirmed:
        return Reason.UNCONFIRMED_DATA
    if not champion.fits_contract:
        return Reason.CHAMPION_MISFIT
    # A drop alone is no reason: the new rows may be harder for every model.
    if any(fault.kind != "drop" for fault in champion.faults_shed):
        return Reason.CHAMPION_FAILS
    if lead is None or not lead.is_paired:
        is_no_worse = lead is not None and lead.value >= ndtri(ALPHA / 2) * lead.error
        return Reason.NEW_SPLIT if is_no_worse or is_confirmed else Reason.UNCONFIRMED_LOSS
    # Each further challenger must be surer of its lead, or one would win by luck in the end.
    if lead.value >= lead.margin and lead.value > -ndtri(ALPHA / 2 / champion.comparisons) * np.nan_to_num(lead.error):
        return Reason.CLEARLY_BETTER
    if champion.proof_gained >= _FAR_FROM_PROVEN and lead.value >= -max(lead.margin, 2 * lead.error):
        return Reason.PROVEN
    if lead.value >= -lead.margin and champion.growth >= _GROWTH_NEEDED[: champion.promotions][-1]:
        return Reason.MORE_DATA
    return Reason.NOT_BETTER
