"""Read a contract, and say where it is wrong."""

import re
import typing
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.resolver import VersionedResolver

from mlpipe.contract.model import Contract
from mlpipe.errors import InputError, nearest
from mlpipe.limits import MAX_CONTRACT_NESTING, MAX_CONTRACT_VALUES

Place = tuple[str | int, ...]


class ContractError(InputError):
    """A fault at a known place in the contract, found after it was read."""

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(place, problem)
        self.place, self.problem = place, problem

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.problem}" if self.place else self.problem

    def located(self, text: str, source: str) -> InputError:
        line = _line_of(_yaml().compose(text), self.place)
        return InputError(f"{source}{f', line {line}' if line else ''}: {self}")


class _CodesStayText(VersionedResolver):
    """010 and 2024-01-01 are names of things here, not a number and a date."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_code = str(tag).endswith(":timestamp") or (value is not None and re.fullmatch(r"0\d+", value))
        return self.DEFAULT_SCALAR_TAG if is_code else tag


def parse_contract(text: str, source: str = "the contract") -> Contract:
    """`source` names its file, beside which the code that it names is found."""
    try:
        document = _document(text)
    except _Oversized as error:
        raise InputError(f"{source}, {error}") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = str(getattr(error, "problem", None) or error).split(" with value")[0]
        raise InputError(
            f"{place}: {problem}. Give each key once, indent with spaces, and quote text with : or #."
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{source} holds no `key: value` lines. Draft a contract with `mlpipe init`.")
    try:
        return Contract.model_validate(document).with_code(Path(source).absolute().parent)
    except ValidationError as invalid:
        # A misspelt key also makes its right spelling "missing", and is the more useful of the two.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise _explain(first).located(text, source) from None


class _Oversized(Exception):
    pass


@lru_cache(maxsize=4)
def _document(text: str) -> Any:
    """A command and its flow both read the contract, which takes seconds with thousands of columns."""
    _refuse_oversized(text)
    return _yaml().load(text)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _CodesStayText
    return yaml


def _refuse_oversized(text: str) -> None:
    """Measured on the parser's events, with aliases written out, before anything is built."""
    values, sizes = 0, {}
    open_collections: list[tuple[str | None, int]] = []
    for event in _yaml().parse(text):
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, values))
        if isinstance(event, CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        if isinstance(event, NodeEvent):
            values += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(open_collections) > MAX_CONTRACT_NESTING or values > MAX_CONTRACT_VALUES:
            raise _Oversized(
                f"line {event.start_mark.line + 1}: a contract may nest {MAX_CONTRACT_NESTING} levels deep "
                f"and hold {MAX_CONTRACT_VALUES:,} values, aliases written out. Simplify it."
            )


def _explain(error: Any) -> ContractError:
    place, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        return ContractError(place, f"unknown key. {nearest(str(place[-1]), _keys_at(place[:-1]))}")
    if kind == "missing":
        return ContractError(place, "this key is needed. Add it.")
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
        return ContractError(place, f"{error['input']!r} is not known. {nearest(str(error['input']), choices)}")
    plainly = {
        "string_pattern_mismatch": "use up to 100 letters, digits, dots, dashes and underscores",
        "float_parsing": "write a plain number, such as 0.1 for ten percent",
        "less_than_equal": f"write at most {error.get('ctx', {}).get('le')}; a share of ten percent is 0.1",
        "string_type": "write some text here, or remove the key",
        "tuple_type": "write a list, such as [a, b]",
        "model_type": "write keys and values here, such as {key: value}",
    }
    return ContractError(place, plainly.get(kind, error["msg"].removeprefix("Value error, ")) + ".")


def _keys_at(place: Place) -> list[str]:
    kind: Any = Contract
    for step in place:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            kind = kind.model_fields[str(step)].annotation
        else:
            kind = typing.get_args(kind)[typing.get_origin(kind) is dict]
    model = next(each for each in (kind, *typing.get_args(kind)) if hasattr(each, "model_fields"))
    return [field.alias or name for name, field in model.model_fields.items()]


def _line_of(node: Node, place: Place) -> int | None:
    line = None
    for step in place:
        children = {}
        if isinstance(node, MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if str(step) not in children:
            break
        key, node = children[str(step)]
        line = key.start_mark.line + 1
    return line
