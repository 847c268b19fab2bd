"""Build an ONNX graph with arithmetic. Numbers are doubles, by [row, column]."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10


class Graph:
    def __init__(self, taken_names: Sequence[str]) -> None:
        self._names = (name for number in count() if (name := f"v{number}") not in taken_names)
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def input(self, name: str, kind: int, size: int | None) -> "Value":
        """Of shape [N], or [N, size] for a vector."""
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["N", size] if size else ["N"]))
        return Value(self, name) if size else self.apply("Unsqueeze", Value(self, name), np.array([1]))

    def output(self, name: str, kind: int, column: "Value") -> None:
        self._nodes.append(helper.make_node("Squeeze", [column.name, self._name_of(np.array([1]))], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["N"]))

    def apply(self, operator: str, *operands: Any, domain: str = "", **attributes: Any) -> "Value":
        names, result = [self._name_of(each) for each in operands], next(self._names)
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return Value(self, result)

    def _name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, float)
        array = array.astype(float) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name

    def model(self, name: str, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="mlpipe")
        helper.set_model_props(model, metadata)
        return model


def _operator(name: str, is_swapped: bool = False) -> Any:
    return lambda self, other: self.graph.apply(name, *((other, self) if is_swapped else (self, other)))


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    __array_ufunc__ = None  # So that an array on the left leaves the operation to us.
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __matmul__ = _operator("Div"), _operator("MatMul")
    __gt__, __ge__, __lt__ = _operator("Greater"), _operator("GreaterOrEqual"), _operator("Less")
    __or__, equals = _operator("Or"), _operator("Equal")

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> "Value":
        return self.graph.apply(operator, self, *operands, **attributes)

    def where(self, then: Any, otherwise: Any) -> "Value":
        return self.apply("Where", then, otherwise)

    def clip(self, low: float, high: float) -> "Value":
        return self.apply("Clip", low, high)

    def total(self) -> "Value":
        """Of each row."""
        return self.apply("ReduceSum", np.array([1]))

    def columns(self, places: Sequence[int]) -> "Value":
        return self.apply("Gather", np.array(places, np.int64), axis=1)

    def as_number(self) -> "Value":
        return self.apply("Cast", to=TensorProto.DOUBLE)

    def as_float32(self) -> "Value":
        """Rounded as the model's own float32 numbers are, so that a tree's cut falls on the same side."""
        return self.apply("Cast", to=TensorProto.FLOAT).as_number()

    def look_up(self, table: np.ndarray) -> "Value":
        """For a column of codes, the rows of a table."""
        codes = self.apply("Cast", to=TensorProto.INT64)
        return self.graph.apply("GatherND", table.reshape(len(table), -1), codes)

    def count_above(self, edges: np.ndarray, operator: str = "Greater") -> "Value":
        """How many of the edges each value is above. NaN is above none."""
        return self.apply(operator, np.append(edges, np.nan)).as_number().total()


def side_by_side(columns: Sequence[Value]) -> Value:
    return columns[0].apply("Concat", *columns[1:], axis=1)


def added(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])
