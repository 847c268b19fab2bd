"""A first pass over the predictions: which labels and groups there are, and how they are spelled."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.auditing.from_file.source import AuditInput, raw_column
from mlpipe.data.groups import in_order
from mlpipe.errors import InputError, listed
from mlpipe.io.categories import folded_value
from mlpipe.io.cells import EXPORTED_BLANKS, is_na_a_place, is_text
from mlpipe.io.headers import folded
from mlpipe.io.labels import label_spellings
from mlpipe.io.numbers import TRUTHS
from mlpipe.limits import MAX_CLASSES, MAX_GROUP_VALUES


@dataclass
class Survey:
    rows: int = 0
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By column, the rows with each label or group value."""
    spellings: dict[str, str] = field(default_factory=dict)
    """From a label's key to the way the data writes it."""
    respelled: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """By group column, from each value to that of the group it belongs to."""
    notes: list[str] = field(default_factory=list)

    def shown(self, keys: Sequence[str]) -> str:
        return listed((repr(self.spellings.get(key, key)) for key in keys), 6)


def take_survey(source: AuditInput, group_columns: Sequence[str]) -> Survey:
    survey, padded = Survey(), set()
    labels = [name for name, column in source.columns.items() if column.type == "label"]
    groups = [name for name in group_columns if source.columns[name].type == "category"]
    for raw, table in source.batches():
        survey.rows += table.num_rows
        for name in [*labels, *groups]:
            found = pc.value_counts(table[name].drop_null())
            values, counts = found.field(0).cast(pa.string()).to_pylist(), found.field(1).to_pylist()
            known = len(survey.counts[name])
            survey.counts[name].update(dict(zip(values, counts, strict=True)))
            if name in labels and len(survey.counts[name]) > known:
                _refuse_many_labels(name, len(survey.counts[name]))
                spellings = label_spellings(raw, name, source.columns[name], source.reading)
                survey.spellings = {key: str(value) for key, value in spellings.items()} | survey.spellings
            elif len(survey.counts[name]) > MAX_GROUP_VALUES:
                in_order(name, map(folded, survey.counts[name]))
        padded |= {name for name in groups if name not in padded and _has_outer_spaces(raw_column(raw, name))}
    if not survey.rows:
        raise InputError("the data has no rows. Check the path, or export the predictions again.")
    survey.notes += [f"Spaces around the values of {name!r} were ignored." for name in groups if name in padded]
    for name in groups:
        _settle_letter_case(survey, name)
        _settle_marks(survey, name)
    return survey


def _refuse_many_labels(name: str, count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"column {name!r} has more than {MAX_CLASSES} different values, too many for classes. For probabilities "
            "or scores use --score with --threshold; for a predicted amount, --task regression."
        )


def _has_outer_spaces(cells: pa.ChunkedArray) -> bool:
    return is_text(cells.type) and any(cell and cell != cell.strip() for cell in cells.unique().to_pylist())


def _settle_marks(survey: Survey, name: str) -> None:
    """What one format stores as null or true, another writes as NA or t."""
    values = set(survey.counts[name])
    marks = {value for value in values if value.lower() in EXPORTED_BLANKS} - {"Na"}
    marks -= {"NA"} if is_na_a_place(values) else set()
    respelled: dict[str, str | None] = dict.fromkeys(marks)
    if values & {"true", "false"} and all(value.lower() in TRUTHS for value in values - marks):
        respelled |= {value: str(TRUTHS[value.lower()]).lower() for value in values - marks}
    if marks:
        survey.notes.append(f"In {name!r}, {listed(sorted(marks))} counts as missing.")
    survey.respelled[name] = survey.respelled.get(name, {}) | respelled


def _settle_letter_case(survey: Survey, name: str) -> None:
    """Values such as "Male" and "male" are one group, as in a drafted contract."""
    alike: dict[str, list[str]] = defaultdict(list)
    for value in sorted(survey.counts[name], key=lambda value: (-survey.counts[name][value], value)):
        alike[folded_value(value)].append(value)
    sets = [values for values in alike.values() if len(values) > 1]
    if not sets:
        return
    examples = listed((" and ".join(map(repr, values)) for values in sets), 3)
    how = "letter case" if all(len(set(map(folded, values))) == 1 for values in sets) else "case or a full stop"
    survey.notes.append(f"Values of {name!r} that differ only in {how} count as one group: {examples}.")
    survey.respelled[name] = {value: values[0] for values in sets for value in values}
