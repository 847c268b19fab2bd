"""How models and records are written: msgpack of plain values, arrays and the dataclasses marked `@stored`.

Unlike a pickle this runs no code on loading, and does not depend on a library's version or a class's module.
A stored class's name and fields are part of the format. Add fields with defaults; list renamed ones in `_STORED_AS`.
"""

import dataclasses
from typing import Any, TypeVar

import msgpack
import numpy as np

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}
_ARRAY, _OBJECT = 1, 2
_STORED_AS = {"decision_rule": "head", "decision_rules": "heads"}
"""Fields whose name in the format is not their name in the code."""
_NAMED = {stored_name: name for name, stored_name in _STORED_AS.items()}


def stored(cls: Class) -> Class:
    if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"two stored classes are called {cls.__name__}")
    return cls


def dumps(value: Any) -> bytes:
    return msgpack.packb(value, default=_pack)


def loads(data: bytes) -> Any:
    """The value that `dumps` wrote; tuples come back as lists.

    >>> loads(dumps({"weights": np.eye(2)}))["weights"].shape
    (2, 2)
    """
    return msgpack.unpackb(data, ext_hook=_unpack, strict_map_key=False)


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return msgpack.ExtType(_ARRAY, dumps([value.dtype.str, value.shape, value.tobytes()]))
    if type(value).__name__ in _CLASSES:
        fields = {
            _STORED_AS.get(field.name, field.name): getattr(value, field.name) for field in dataclasses.fields(value)
        }
        return msgpack.ExtType(_OBJECT, dumps([type(value).__name__, fields]))
    raise TypeError(f"{type(value).__name__} cannot be stored")


def _unpack(code: int, data: bytes) -> Any:
    if code == _ARRAY:
        dtype, shape, raw = loads(data)
        return np.frombuffer(raw, dtype).reshape(shape)
    name, fields = loads(data)
    return _CLASSES[name](**{_NAMED.get(key, key): value for key, value in fields.items()})
