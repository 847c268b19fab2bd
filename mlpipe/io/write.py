"""Write rows to Parquet, CSV or TSV: the whole file or nothing."""

import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mlpipe.contract.columns import Reading
from mlpipe.errors import InputError
from mlpipe.io.cells import as_text, is_bytes, is_text, plain
from mlpipe.io.files import DataFile, without_secrets
from mlpipe.io.headers import match_headers, numbered
from mlpipe.io.read import file_schema
from mlpipe.io.storage import Storage

_ENDING = re.compile(r"\.(?:parquet|parq|pq|(csv|tsv)(\.gz)?)$", re.IGNORECASE)
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-](\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)? *$"


@contextmanager
def write_batches(out: str) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function to call with each table; all need the first one's columns. `out` appears only at the end."""
    ending = _ENDING.search(out)
    if not ending:
        raise InputError(f"{without_secrets(out)} must end in .parquet, .csv, .tsv, .csv.gz or .tsv.gz. Rename it.")
    with Storage(out).writing() as file, ExitStack() as stack:
        sink = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)) if ending[2] else file
        writers: list[Any] = []

        def write(table: pa.Table) -> None:
            table = _for_spreadsheets(table) if ending[1] else table
            if not writers:
                writers.append(stack.enter_context(_writer(sink, table.schema, (ending[1] or "").lower())))
            writers[0].write_table(table)

        yield write
        if not writers:
            write(pa.table({}))


def common_schema(files: Iterable[DataFile], reading: Reading) -> pa.Schema:
    schemas = (file_schema(file, reading) for file in files)
    return merged_schema(pa.schema(zip(numbered(schema.names), schema.types, strict=True)) for schema in schemas)


def merged_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of the schemas, in a type that holds all their values: text, if nothing narrower does."""
    kinds: dict[str, pa.DataType] = {}
    for schema, _ in groupby(schemas):
        known = {position: name for name, position in match_headers(schema.names, kinds).items()}
        for position, field in enumerate(schema):
            name = known.get(position, field.name)
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            kinds[name] = _common_type(kinds.get(name, kind), kind)
    return pa.schema(kinds)


def align(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same rows under `common_schema`; a column that the table lacks is null."""
    positions = match_headers(table.column_names, schema.names)
    arrays = [
        _as_type(table.column(positions[field.name]), field.type)
        if field.name in positions
        else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other:
        return one
    if pa.types.is_timestamp(one) and pa.types.is_timestamp(other):
        return pa.timestamp("us", one.tz if one.tz == other.tz else "UTC")
    if pa.uint64() in (one, other) and pa.null() not in (one, other):
        return pa.string()
    try:
        schemas = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return pa.string()


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if column.type == kind:
        return column
    if kind == pa.string():
        return _cell_texts(plain(column))
    try:
        return plain(column).cast(kind, safe=not pa.types.is_timestamp(kind))
    except pa.ArrowInvalid:
        raise InputError(
            f"a column is {column.type} in one file and {kind} in another, and one output file cannot hold both "
            "exactly. Give it one type in all files, or score the files one at a time."
        ) from None


def _cell_texts(array: pa.Array) -> pa.Array:
    if is_bytes(array.type):
        return pc.replace_substring(as_text(array), "\0", "\\x00")
    if not pa.types.is_nested(array.type):
        return as_text(array)
    cells = array.to_pylist()
    return pa.array([None if c is None else json.dumps(c, default=str, ensure_ascii=False) for c in cells], pa.string())


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    arrays = [plain(column) for column in table.columns]
    arrays = [
        _defused(_cell_texts(array))
        if is_text(array.type) or is_bytes(array.type) or pa.types.is_nested(array.type)
        else array
        for array in arrays
    ]
    return pa.Table.from_arrays(arrays, _defused(pa.array(table.column_names, pa.string())).to_pylist())


def _defused(texts: pa.Array) -> pa.Array:
    """An apostrophe in front of whatever a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(risky).as_py():
        return texts
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)


def _writer(sink: Any, schema: pa.Schema, text_format: str) -> Any:
    if not text_format:
        # Under the usual limit of 1 MB, most of the time goes to dictionaries of numbers that never repeat.
        return pq.ParquetWriter(sink, schema, dictionary_pagesize_limit=1 << 16)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if text_format == "tsv" else ",")
    return pyarrow.csv.CSVWriter(sink, schema, write_options=options)
