"""Make a model's graph, and check it against the model."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pyarrow as pa

from mlpipe.errors import InputError, MlpipeError, listed
from mlpipe.exporting.answers import Rule, add_outputs, class_text
from mlpipe.exporting.encoding import UNSEEN, EncodedGraph, Inputs
from mlpipe.exporting.graph import Graph
from mlpipe.exporting.margins import margins
from mlpipe.model.model import Model

TOLERANCE = 1e-4
ROWS_TO_CHECK = 2000


def to_onnx(model: Model, metadata: dict[str, str]) -> bytes:
    _refuse_what_has_no_graph(model)
    plain = _with_derived_as_inputs(model)
    graph = Graph(list(plain.columns))
    x = EncodedGraph(Inputs(graph, plain))
    assert isinstance(model.decision_rule, Rule)
    add_outputs(model.decision_rule, margins(model.fitted, x), x)
    expressions = {each.name: each.sql for each in model.derived}
    metadata = metadata | {"algorithm": model.name} | ({"derived": json.dumps(expressions)} if expressions else {})
    saved = graph.model(model.name, metadata).SerializeToString()
    _check(plain, saved)
    return saved


def _refuse_what_has_no_graph(model: Model) -> None:
    columns = _with_derived_as_inputs(model).input_columns
    if not isinstance(model.decision_rule, Rule):
        raise InputError("only a classification or a regression can be exported. Serve this model through MLflow.")
    if code := [*model.user_parts, *(each.name for each in model.derived if each.code)]:
        raise InputError(
            f"{model.name} cannot be exported, as it uses your own code or score: {listed(code)}. "
            "Serve it through MLflow, or export another candidate with --model."
        )
    grouped = {rule["column"] for rule in model.group_rules}
    for name, column in columns.items():
        if column.type in ("text", "items") or (column.type == "datetime" and name in grouped):
            raise InputError(
                f"the {column.type} column {name!r} cannot be exported. "
                "Serve the model through MLflow, or train without that column."
            )
        if name in ("prediction", "probability", *(f"probability_{each}" for each in model.decision_rule.outputs)):
            raise InputError(f"the column {name!r} has the name of one of the graph's outputs. Rename it, and retrain.")


def _with_derived_as_inputs(model: Model) -> Model:
    known = model.columns | {each.name: each.entry for each in model.derived}
    used = [*model.encoder.types, *(rule["column"] for rule in model.group_rules)]
    return replace(model, columns={name: known[name] for name in used}, derived=[], expectations=[])


def _check(model: Model, saved: bytes) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session, inputs = onnxruntime.InferenceSession(saved, options), made_up_inputs(model)
    expected = model.score(as_table(model, inputs))
    for output, found in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        wanted = expected[output.name].to_pylist()
        if found.dtype == object:
            agrees = found == np.array(list(map(class_text, wanted)))
        else:
            agrees = np.isclose(found, wanted, rtol=TOLERANCE / 100, atol=TOLERANCE)
        if not agrees.all():
            raise MlpipeError(
                f"the graph's {output.name} differs from the model's in {(~agrees).sum()} of {len(agrees):,} rows, "
                "so nothing was written. Serve the model through MLflow, and please report this."
            )


def made_up_inputs(model: Model) -> dict[str, np.ndarray]:
    """Rows like those it learned from, with gaps, unseen values and far ones."""
    random, inputs = np.random.default_rng(0), {}
    for name, column in model.input_columns.items():
        is_gap = random.random(ROWS_TO_CHECK) < 0.05
        if column.type == "category":
            names = [text for levels in model.encoder.categories if levels.column == name for text in levels.names]
            names += sorted(model.known_groups(name))
            inputs[name] = np.where(is_gap, "", random.choice(np.array([*names, UNSEEN], object), ROWS_TO_CHECK))
            continue
        cuts = [cut for rule in model.group_rules if rule["column"] == name for cut in rule["cuts"]] or [0, 2]
        scales = [(scale.center, scale.scale) for scale in model.encoder.numbers if scale.column == name]
        center, spread = np.array(scales or [(np.mean(cuts), np.ptp(cuts) or 1)]).T
        values = center + spread * random.standard_t(4, (ROWS_TO_CHECK, len(center)))
        if column.type == "datetime":
            values = np.round(values * 86_400)
        elif column.type in ("integer", "boolean"):
            values = np.round(values.clip(0, 1) if column.type == "boolean" else values)
        values[is_gap] = np.nan
        inputs[name] = values if column.size else values[:, 0]
    return inputs


def as_table(model: Model, inputs: dict[str, np.ndarray]) -> pa.Table:
    """The rows that the graph's inputs stand for."""

    def cells(name: str, values: np.ndarray) -> pa.Array:
        kind = model.input_columns[name].type
        if kind == "vector":
            return pa.array([None if np.isnan(row).all() else row for row in values], pa.list_(pa.float64()))
        plain = pa.array(values, from_pandas=True)
        if kind == "datetime":
            return plain.cast(pa.int64()).cast(pa.timestamp("s", "UTC"))
        return plain.cast(pa.bool_()) if kind == "boolean" else plain

    return pa.table({name: cells(name, values) for name, values in inputs.items()})
