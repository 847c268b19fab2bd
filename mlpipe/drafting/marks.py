"""Draft the marks for no value, and say what each takes from a column of names."""

import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.drafting.drafted import Drafted
from mlpipe.errors import listed
from mlpipe.io.cells import (
    BLANKS,
    NAMING_TYPES,
    USUAL_MARKS,
    CastSettings,
    as_text,
    is_bytes,
    is_na_a_place,
    is_text,
    plain,
)


def expect_blanks(columns: list[Drafted], given: Reading) -> Reading:
    """A later file's exporter may write a mark for no value that today's files lack. Beside EU, NA is a place."""
    named = [column for column in columns if column.type in ("category", "label")]
    places = {column.name for column in named if is_na_a_place(_spellings(column))}
    marks = [*given.missing_values, *(mark for mark in USUAL_MARKS if mark != "NA" or not places)]
    reading = given.model_copy(update={"missing_values": tuple(dict.fromkeys(marks))})
    for column in named:
        kept = [*column.settings.get("values", ()), *column.settings.get("spellings", ())]
        own = [*column.settings.pop("missing_values", ()), *([] if column.name in places or "NA" in kept else ["NA"])]
        # Each mark is listed in one place, so that one edit undoes it.
        if own := [mark for mark in dict.fromkeys(own) if mark not in marks]:
            column.settings["missing_values"] = own
    for column in (column for column in columns if column.type in NAMING_TYPES):
        _remark_on_marks(column, reading)
    return reading


def _spellings(column: Drafted) -> list[str]:
    return plain(column.conformed({"type": "category"}).table[0]).drop_null().unique().to_pylist()


def _remark_on_marks(column: Drafted, reading: Reading) -> None:
    cells, source = plain(column.raw.column(0)), CastSettings(column.raw.field(0), Column(**column.settings), reading)
    if not (is_text(cells.type) or is_bytes(cells.type)):
        return
    texts = pc.utf8_trim_whitespace(as_text(cells))
    suspects = pa.array({*BLANKS, *map(str.lower, source.markers)} - {""})
    found = pc.value_counts(texts.filter(pc.is_in(pc.utf8_lower(texts), suspects))).to_pylist()
    counts = {pair["values"]: pair["counts"] for pair in found}
    lost = sorted(filter(source.is_blank if column.type == "items" else source.markers.__contains__, counts))
    key = "values" if "values" in column.settings else "spellings"
    for is_own, edit in ((False, "add it"), (True, "move it from `missing_values`")):
        if marks := [mark for mark in lost if (mark in source.column.missing_values) == is_own]:
            column.remarks.append(
                f"{listed(marks)} taken to mean {'no label' if column.type == 'label' else 'missing'} in "
                f"{sum(counts[mark] for mark in marks):,} of the rows seen; to keep one as a value, {edit} to `{key}`"
            )
    if "NA" in counts and "NA" not in lost:
        column.remarks.append(
            f"'NA' is kept as a value in {counts['NA']:,} of the rows seen; "
            "if it means missing, add it to this column's `missing_values`"
        )
