"""Which differences from the reference raise an alarm: those that are both large and beyond chance.

Five families of tests share the 5% of ordinary batches that may alarm: inputs, scores, answers, rates and the gate.
Each divides its share among its tests, so more columns and groups bring no more false alarms.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr

from mlpipe.auditing.intervals import divide
from mlpipe.features.categories import FIRST_LEVEL, OTHER
from mlpipe.monitoring.bins import LAST_LEVEL, Input
from mlpipe.monitoring.counts import EVERYONE, Group
from mlpipe.monitoring.differences import MODERATE, chance_of_bins, chance_of_shares, share_distance, stability_index
from mlpipe.monitoring.estimates import RATES, expected_cells
from mlpipe.monitoring.reference import FEWEST_ROWS, Reference, Sums

ALPHA = 0.01
_ANSWER_SHIFT = 0.2
"""Cohen's h: from 50% to 60%, or from 2% to 6%."""
_RATE_DROP = 0.1
"""In one rate, or in the two together."""
_NEW_GROUPS = 0.25
_ERROR_RISE = 1.2
_FEWEST_ROWS_A_LEVEL, _LONG_TAIL = 10, 0.002

Batch = dict[Group, Sums]


@dataclass(frozen=True)
class Alarm:
    kind: Literal["input", "score", "selection", "performance"]
    group: Group
    measure: str
    """What `before` and `now` are values of."""
    before: float
    now: float
    column: str | None = None
    answer: int | None = None
    is_measured: bool = False


def input_alarms(reference: Reference, inputs: list[Input], batch: Batch) -> Iterator[Alarm]:
    """The less the model leans on a column, the further it may move."""
    groups = [group for group in batch if group in reference.held_out]
    alpha, told = ALPHA / max(1, len(inputs) * len(groups)), set()
    for each in inputs:
        pairs = {group: compared_bins(reference, each, batch, group) for group in groups}
        for group in _shifted(pairs, MODERATE / reference.weight(each.column), alpha):
            if (each.column, group) not in told:
                told.add((each.column, group))
                yield Alarm("input", group, *_main_change(each, *pairs[group]), column=each.column)


def group_alarms(reference: Reference, batch: Batch) -> Iterator[Alarm]:
    """A group column in which many rows have new values. Nothing else can be checked for those groups."""
    for column in dict.fromkeys(group[0] for group in batch if group):
        counts = []
        for sums in (reference.held_out, batch) if reference.labels(str(column)) else ():
            known = sum(sums[group]["rows"] for group in reference.held_out if group[:1] == (column,) and group in sums)
            counts.append((float(sums[EVERYONE]["rows"] - known), float(sums[EVERYONE]["rows"])))
        before, now = [unseen / rows for unseen, rows in counts] or (0, 0)
        if now - before > _NEW_GROUPS and _beyond_chance(counts, reference, ALPHA / len(batch)):
            yield Alarm("input", EVERYONE, "unseen", before, now, column=column)


def compared_bins(reference: Reference, each: Input, batch: Batch, group: Group) -> np.ndarray:
    """The reference's counts and the batch's, in observations.

    Which values of a long tail were seen in training is luck, so there the rare ones count as unseen.
    """
    name = f"input {each.name}"
    pair = np.array([reference.held_out[group][name], batch[group][name]]) / reference.repeats
    if each.edges is None:
        everyone, codes = reference.held_out[EVERYONE][name], np.arange(each.width)
        is_tail = (codes == LAST_LEVEL) & (everyone[OTHER] > _LONG_TAIL * everyone.sum())
        is_rare = (codes >= FIRST_LEVEL) & (everyone < _FEWEST_ROWS_A_LEVEL) | is_tail
        pair[:, OTHER] += pair[:, is_rare].sum(axis=1)
        pair[:, is_rare] = 0
    return pair


def shift_of(pair: np.ndarray) -> float:
    return stability_index(pair[0], pair[1], deviations=1) if pair.sum(axis=1).min() >= 1 else 0.0


def _shifted(pairs: dict[Group, np.ndarray], limit: float, alpha: float) -> list[Group]:
    """When everyone has shifted, a group is named too only if the shift is mostly its own."""
    found = [group for group, pair in pairs.items() if shift_of(pair) >= limit and chance_of_bins(*pair) <= alpha]
    if EVERYONE not in found:
        return found
    others = {group: (pairs[EVERYONE] - pairs[group]).clip(0) for group in found[1:]}
    own = [group for group, rest in others.items() if rest[1].sum() >= FEWEST_ROWS]
    return [EVERYONE, *(group for group in own if 4 * shift_of(others[group]) < shift_of(pairs[group]))]


def _main_change(each: Input, before: np.ndarray, now: np.ndarray) -> tuple[str, float, float]:
    before, now = before / before.sum(), now / now.sum()
    changes = np.abs(now - before)
    special = {"missing": each.missing} | ({"unseen": OTHER} if each.edges is None else {})
    for measure, place in special.items():
        if changes[place] >= changes.sum() / 4:
            return measure, before[place], now[place]
    if each.edges is None:
        place = int(changes.argmax())
        return "one_value", before[place], now[place]
    below = np.cumsum([before[:-1], now[:-1]], axis=1)
    above = below[:, -1:] - below
    place = int(np.abs(below[0] - below[1]).argmax())
    measure, shares = ("high", above) if below[1, place] < below[0, place] else ("low", below)
    return measure, shares[0, place], shares[1, place]


def score_alarms(reference: Reference, batch: Batch) -> Iterator[Alarm]:
    groups = [group for group in batch if reference.answers(group)]
    shifted = set(groups)
    for baseline in (reference.held_out, reference.own):
        known = [group for group in groups if group in baseline]
        pairs = {group: np.array([baseline[group]["scores"], batch[group]["scores"]]) for group in known}
        found = _shifted(
            {g: pair / reference.repeats for g, pair in pairs.items()}, MODERATE, ALPHA / (len(known) or 1)
        )
        shifted -= set(known) - set(found)
    for group in (group for group in groups if group in shifted):
        before, now = (float(sums["score_sum"] / sums["rows"]) for sums in (reference.held_out[group], batch[group]))
        yield Alarm("score", group, "mean_score", before, now)


def selection_alarms(reference: Reference, batch: Batch) -> Iterator[Alarm]:
    groups = [group for group in batch if reference.answers(group) and "answers" in batch[group]]
    for group in groups:
        now, baselines = (batch[group]["answers"], [sums["answers"] for sums in reference.answers(group)])
        distances = np.array([share_distance(before / before.sum(), now / now.sum()) for before in baselines])
        least = np.maximum(distances.min(axis=0), -distances.max(axis=0))
        answers = [1] if len(now) == 2 else np.argsort(-least).tolist()
        for answer in (answer for answer in answers if least[answer] >= _ANSWER_SHIFT):
            shares = [(counts[answer], counts.sum()) for counts in (*baselines, now)]
            if _beyond_chance(shares, reference, ALPHA / len(groups) / len(answers)):
                before, after = (float(divide(*shares[place])) for place in (0, -1))
                yield Alarm("selection", group, "selection_rate", before, after, answer=answer)
                break


def rate_alarms(
    reference: Reference, cells: dict[Group, np.ndarray], is_measured: bool, alpha: float
) -> Iterator[Alarm]:
    """`cells` run over classes and CELLS. Like is compared with like: an estimate with the reference's estimate."""
    groups = [group for group in cells if "measured" in reference.held_out.get(group, ())]
    for group in groups:
        held_out = reference.held_out[group]
        baselines = [expected_cells(sums, held_out)[0] for sums in reference.answers(group)]
        both = np.array([held_out["measured"] if is_measured else baselines[0], *baselines[1:], cells[group]])
        cases = {name: (both[..., hit], both[..., hit] + both[..., miss]) for name, (hit, miss) in RATES.items()}
        rates = {name: divide(*pair) for name, pair in cases.items()}
        drops = {name: np.nan_to_num(values[:-1].min(axis=0) - values[-1]) for name, values in rates.items()}
        for name, drop in drops.items():
            is_large = (drop >= _RATE_DROP) | ((sum(drops.values()) >= _RATE_DROP) & (drop >= _RATE_DROP / 2))
            for answer in np.flatnonzero(is_large).tolist():
                shares = list(zip(cases[name][0][:, answer], cases[name][1][:, answer], strict=True))
                if _beyond_chance(shares, reference, alpha / len(groups) / len(drop)):
                    before, now = rates[name][[0, -1], answer]
                    yield Alarm("performance", group, name, before, now, None, answer, is_measured)


def error_alarms(reference: Reference, measured: dict[Group, np.ndarray], alpha: float) -> Iterator[Alarm]:
    """Of a regression. `measured` has the tally's ERRORS."""
    groups = [group for group in measured if "measured" in reference.held_out.get(group, ())]
    for group in groups:
        rows, _, absolute, squared = np.array([reference.held_out[group]["measured"][0], measured[group][0]]).T[:4]
        before, now = means = absolute / rows
        variance = (squared / rows - means**2).max() * (reference.repeats / rows).sum()
        is_large = rows.min() >= FEWEST_ROWS and now > _ERROR_RISE * before
        if is_large and ndtr(divide(before - now, np.sqrt(max(variance, 0)))) <= alpha / len(groups):
            yield Alarm("performance", group, "mae", before, now, is_measured=True)


def _beyond_chance(shares: list[tuple[float, float]], reference: Reference, alpha: float) -> bool:
    """Whether the last of these counts, each out of a total, differs from each of the others."""
    *baselines, now = np.array(shares) / reference.repeats
    return all(chance_of_shares(*before, *now) <= alpha for before in baselines)
