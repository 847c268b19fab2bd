"""What a worker does with a few pieces of files: cast, validate, and store the good rows and the bad.

A manifest is written last. A piece that has one is never read again under the same rules.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe import stored
from mlpipe.contract.model import Contract
from mlpipe.data.derived import cast_and_derive, derivations_of, with_cast_columns
from mlpipe.data.groups import group_labels
from mlpipe.data.keys import KeyColumns, with_keys
from mlpipe.data.parts import write_part
from mlpipe.data.quarantine import write_bad_rows
from mlpipe.data.row_rules import broken_rules, unchecked_rows
from mlpipe.data.rules import NO_LABEL, compile_rules
from mlpipe.data.segments import Segment
from mlpipe.errors import FileError, InputError
from mlpipe.io.cast import Conformed
from mlpipe.io.cells import without
from mlpipe.io.files import list_files
from mlpipe.io.headers import match_headers
from mlpipe.io.labels import label_spellings
from mlpipe.io.read import Batch, Piece, column_names, naming, read_every_row, rows_a_piece
from mlpipe.io.storage import Storage, digest
from mlpipe.io.stray_rows import EMPTY, Strays, is_stray
from mlpipe.limits import MAX_CLASSES, MAX_GROUP_LABEL_LENGTH, MAX_GROUP_VALUES

CHANGED = "it changed while it was being read"


@dataclass(frozen=True)
class Job:
    """A piece of the file whose content has this key."""

    key: str
    piece: Piece
    pieces: int


@dataclass(frozen=True)
class _Chunk:
    segment: Segment
    raw: pa.Table
    conformed: Conformed
    strays: Strays


def ingest(
    contract: Contract, key_columns: KeyColumns, folder: Storage, jobs: list[Job]
) -> tuple[list[Segment], dict[str, str]]:
    """The segments stored, and by key the reason for each file that could not be read."""
    # The random ending keeps a worker left over from a killed run from writing over this task's parts.
    name = f"{digest([(job.key, job.piece.index) for job in jobs])}-{secrets.token_hex(4)}"
    segments: list[Segment] = []
    errors: dict[str, str] = {}
    for number, chunks in enumerate(_bundles(contract, jobs, results_folder(folder), errors)):
        segments += _store(contract, key_columns, folder / f"{name}-{number}", chunks)
    segments = [segment for segment in segments if segment.key not in errors]
    (folder / f"{name}.manifest").write(stored.dumps(segments))
    return segments, errors


def results_folder(parts: Storage) -> Storage:
    """Of Python features. It is beside the parts, as it outlasts a change of the rules."""
    return parts.parent.parent / "derived"


def _bundles(contract: Contract, jobs: list[Job], results: Storage, errors: dict[str, str]) -> Iterator[list[_Chunk]]:
    """Small files are validated together, as each call of Great Expectations has a fixed cost."""
    most_rows = rows_a_piece(sum(column.size or 1 for column in contract.all_columns.values()))
    chunks: list[_Chunk] = []
    rows = 0
    for job in jobs:
        try:
            for chunk in _chunks(contract, job, results / job.key):
                chunks.append(chunk)
                rows += chunk.segment.rows
                if rows >= most_rows * 0.9:
                    yield chunks
                    chunks, rows = [], 0
        except FileError as error:
            errors[job.key] = str(error).removeprefix(f"{job.piece.file.name}: ")
    if chunks:
        yield chunks


def _chunks(contract: Contract, job: Job, results: Storage) -> Iterator[_Chunk]:
    columns, reading, file = contract.file_columns, contract.reading, job.piece.file
    derivations = derivations_of(contract, contract.derived)
    shown = {name for each in derivations for name in (*each.uncast, each.name) if not contract.all_columns[name].size}
    headers = column_names(file, reading)
    used = set(match_headers(headers, columns).values())
    extra = [header for place, header in enumerate(headers) if place not in used]
    first_row = job.piece.first_row
    for batch in map(_without_empty_rows, read_every_row(job.piece, reading, columns)):
        raw = _with_strays_blank(batch)
        with naming(file):
            piece = job.piece.index if file.version is None else (file.version, job.piece.index)
            cache = results / digest(piece, first_row, len(raw), reading.model_dump(exclude_defaults=True))
            conformed = cast_and_derive(raw, columns, derivations, reading, cache)
            _check_groups(contract, conformed.table)
        spellings = {}
        if contract.label:
            spellings = label_spellings(raw, contract.label, columns[contract.label], reading)
            if len(spellings) > MAX_CLASSES:
                raise FileError(
                    f"{contract.label} has over {MAX_CLASSES} classes. Merge some, or use task: regression."
                )
        segment = Segment(job.key, job.piece.index, job.pieces, first_row, len(raw), conformed.absent, extra, spellings)
        first_row += len(raw)
        segment.bounded, segment.version = conformed.bounded, file.version
        yield _Chunk(segment, with_cast_columns(batch.table, conformed.table, shown), conformed, batch.strays)
    if not _is_unchanged(job):
        raise FileError(CHANGED)


def _without_empty_rows(batch: Batch) -> Batch:
    if EMPTY not in batch.strays:
        return batch
    empty = batch.strays[EMPTY]
    others = {why: rows - np.searchsorted(empty, rows) for why, rows in batch.strays.items() if why != EMPTY}
    return Batch(Batch(batch.table, {EMPTY: empty}).data, others)


def _with_strays_blank(batch: Batch) -> pa.Table:
    """So that a repeated header or a total adds no class and no group."""
    if not (batch.strays and batch.table.num_columns):
        return batch.table
    gone = is_stray(batch.strays, len(batch.table))
    return pa.Table.from_arrays([without(column, gone) for column in batch.table.columns], schema=batch.table.schema)


def _check_groups(contract: Contract, table: pa.Table) -> None:
    """Too many groups in one file must set that file aside, not stop every run from now on."""
    if len(table) > MAX_GROUP_VALUES or any(_has_long_text(table[name]) for name in contract.group_columns):
        try:
            groups_of(table, contract)
        except InputError as error:
            raise FileError(str(error)) from None


def _has_long_text(column: pa.ChunkedArray) -> bool:
    return any(len(str(value)) > MAX_GROUP_LABEL_LENGTH for value in column.to_pylist())


def groups_of(table: pa.Table, contract: Contract) -> pd.DataFrame:
    if not contract.group_columns:
        return pd.DataFrame(index=pd.RangeIndex(len(table)))
    return group_labels(table.select(contract.group_columns).to_pandas(), contract.fairness.groups)


def _is_unchanged(job: Job) -> bool:
    if job.piece.file.version is not None:
        return True
    try:
        return [file.signature for file in list_files(job.piece.file.url)] == [job.piece.file.signature]
    except InputError:
        return False


def _store(contract: Contract, key_columns: KeyColumns, stem: Storage, chunks: list[_Chunk]) -> list[Segment]:
    table = pa.concat_tables(chunk.conformed.table for chunk in chunks).unify_dictionaries().combine_chunks()
    sizes = [chunk.segment.rows for chunk in chunks]
    owners, starts = np.repeat(np.arange(len(chunks)), sizes), np.cumsum([0, *sizes])
    rules = [rule for rule in compile_rules(contract) if rule.scope != "whole"]
    broken = broken_rules(contract, rules, table, [chunk.conformed for chunk in chunks], starts)
    strays = _strays(chunks, starts)
    stray = is_stray(strays, len(table))
    broken = {name: rows[~stray[rows]] for name, rows in broken.items()} | strays
    shares = {rule.name for rule in rules if rule.scope == "share"}
    faults = {name: rows for name, rows in broken.items() if name not in shares}
    bad, lost = np.zeros(len(table), bool), np.zeros(len(table), bool)
    for name, rows in faults.items():
        lost[rows] = True
        bad[rows] |= name != NO_LABEL and name not in strays

    table, repeats = with_keys(contract, key_columns, table, owners)
    write_part(stem.parent / f"{stem.name}.arrow", table, np.flatnonzero(~lost))
    if lost.any():
        write_bad_rows(
            stem.parent / f"{stem.name}.bad",
            list(contract.all_columns),
            [chunk.raw for chunk in chunks],
            starts,
            faults,
        )

    def per_chunk(rows: np.ndarray) -> list[int]:
        return np.bincount(owners[rows], minlength=len(chunks)).tolist()

    counts = {"accepted": per_chunk(~lost), "bad": per_chunk(bad), "twins": per_chunk(~lost & (repeats > 0))}
    by_rule = {name: per_chunk(rows) for name, rows in broken.items()}
    skipped = {name: per_chunk(rows) for name, rows in unchecked_rows(rules, table).items()}
    groups = groups_of(table, contract)
    labels = table[contract.label].to_pandas().array if contract.label else None
    for place, chunk in enumerate(chunks):
        segment, span = chunk.segment, slice(starts[place], starts[place + 1])
        segment.part, segment.part_rows, segment.start = stem.name, len(table), int(starts[place])
        segment.accepted, segment.bad, segment.twins = (counts[name][place] for name in ("accepted", "bad", "twins"))
        segment.broken = {name: count[place] for name, count in by_rule.items() if count[place]}
        segment.unchecked = {name: count[place] for name, count in skipped.items()}
        data = ~stray[span] if strays else slice(None)
        segment.groups = {
            column: _group_counts(groups[column].array[span][data], lost[span][data]) for column in groups
        }
        by_label = {} if labels is None else _group_counts(labels[span], lost[span])
        segment.labels = {key: read - gone for key, (read, gone) in by_label.items() if key and read > gone}
    return [chunk.segment for chunk in chunks]


def _strays(chunks: list[_Chunk], starts: np.ndarray) -> Strays:
    found: dict[str, list[np.ndarray]] = {}
    for chunk, start in zip(chunks, starts, strict=False):
        for reason, rows in chunk.strays.items():
            found.setdefault(reason, []).append(start + rows)
    return {reason: np.concatenate(rows) for reason, rows in found.items()}


def _group_counts(labels: Any, lost: np.ndarray) -> dict[str | None, list[int]]:
    names = [None, *labels.categories]
    codes = labels.codes.astype(np.intp) + 1
    read, gone = np.bincount(codes, minlength=len(names)), np.bincount(codes[lost], minlength=len(names))
    return {names[code]: [int(read[code]), int(gone[code])] for code in np.flatnonzero(read)}
