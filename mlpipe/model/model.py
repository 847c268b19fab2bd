"""The whole of a trained model: how to cast raw rows, encode them, score them and decide."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe import stored
from mlpipe.contract.columns import Column, Reading
from mlpipe.contract.policy import GroupRule
from mlpipe.data.derived import Derivation, cast_and_derive, with_cast_columns
from mlpipe.data.groups import group_labels, spelled_as
from mlpipe.errors import UPGRADE, DamagedModel, InputError, UserCodeError
from mlpipe.estimators import blend as _blend  # noqa: F401
from mlpipe.estimators import catalogue as _algorithms  # noqa: F401  (makes their stored classes known)
from mlpipe.estimators.base import Fitted
from mlpipe.estimators.knn import Neighbours
from mlpipe.estimators.membership import Membership
from mlpipe.features.encoded import Encoded
from mlpipe.features.encoder import Encoder
from mlpipe.io.cast import Conformed
from mlpipe.io.frames import table_from_frame
from mlpipe.model.own_parts import score_columns, user_estimators
from mlpipe.model.problems import check_columns, problems
from mlpipe.model.reasons import explanations
from mlpipe.model.row_expectations import broken_expectations
from mlpipe.tasks import decision_rules as _decision_rules  # noqa: F401
from mlpipe.tasks import other_decision_rules as _other_decision_rules  # noqa: F401
from mlpipe.tasks.base import DecisionRule
from mlpipe.tasks.metrics import Outcome

FORMAT = 1

Observer = Callable[[pa.Table, Encoded, Outcome], None]
"""Is shown each batch that is scored: its cast columns, their encoding, and the answers."""


@stored.stored
@dataclass(frozen=True)
class Model:
    name: str
    """The candidate's."""
    columns: dict[str, dict[str, Any]]
    """The contract's entries for the columns of the files that scoring needs."""
    reading: dict[str, Any]
    encoder: Encoder
    fitted: Fitted
    decision_rule: DecisionRule
    membership: Membership | None = None
    """For the default repair."""
    group_rules: list[dict[str, Any]] = field(default_factory=list)
    """For thresholds by group."""
    main_columns: list[str] = field(default_factory=list)
    """The features that may be given as a row's reasons."""
    origin: dict[str, Any] = field(default_factory=dict)
    """What it learned from, for comparing it with a later model."""
    expectations: list[dict[str, Any]] = field(default_factory=list)
    """From `row_expectations`."""
    derived: list[Derivation] = field(default_factory=list)

    @cached_property
    def input_columns(self) -> dict[str, Column]:
        return {name: Column(**column) for name, column in self.columns.items()}

    @cached_property
    def input_reading(self) -> Reading:
        return Reading(**self.reading)

    @property
    def holds_rows(self) -> bool:
        """A user's estimator may. A blend never has k-NN among its members."""
        return isinstance(self.fitted, Neighbours) or bool(user_estimators(self.fitted))

    @property
    def holds_code(self) -> bool:
        """Loading it or scoring with it runs Python code that the contract named."""
        return any(each.code for each in self.derived) or any(each.holds_code for each in user_estimators(self.fitted))

    @property
    def user_parts(self) -> list[str]:
        """Its estimators and score columns that are the user's, by name."""
        return [*(each.reference for each in user_estimators(self.fitted)), *score_columns(self.fitted)]

    @property
    def imports(self) -> set[str]:
        """The top-level packages that its derived features and the user's estimators need."""
        needs = [each.code.imports if each.code else {"duckdb"} for each in self.derived]
        return set[str]().union(*needs, *(each.imports for each in user_estimators(self.fitted)))

    def cast(self, raw: pa.Table, reading: Reading | None = None) -> Conformed:
        """Its input columns, and the derived ones."""
        return cast_and_derive(raw, self.input_columns, self.derived, reading or self.input_reading)

    def columns_lacking(self, features: Mapping[str, Column]) -> list[str]:
        """The model's features that are not among these, in the same form."""
        kinds = {name: column.type.replace("integer", "number") for name, column in features.items()}
        return [
            name for name, kind in self.encoder.types.items() if kinds.get(name) != kind.replace("integer", "number")
        ]

    def for_batches(self, batches: Callable[[], Iterable[pa.Table]], reading: Reading) -> "Model":
        """The model to score these batches with, one at a time. If its answers span rows, it reads them all first."""
        return self

    def known_groups(self, column: str) -> set[str]:
        """The labels that have a threshold of their own."""
        listed = getattr(getattr(self.decision_rule, "rule", None), "groups", [])
        return {where[column] for where in listed if where.get(column)}

    def hints(self, table: pa.Table, x: Encoded) -> Any:
        """What a repair knows of each row's groups; None if there is no repair."""
        if self.group_rules:
            rules = [GroupRule(**rule) for rule in self.group_rules]
            groups = group_labels(table.select([rule.column for rule in rules]).to_pandas(), rules)
            return pd.DataFrame({name: spelled_as(groups[name], self.known_groups(name)) for name in groups})
        return self.membership.predict(x.for_trees()) if self.membership else None

    def score(
        self, raw: pa.Table, explain: bool = False, reading: Reading | None = None, observe: Observer | None = None
    ) -> dict[str, pa.Array]:
        """The columns to add to raw rows. A row that breaks the contract is scored as well as can be, and flagged."""
        reading = reading or self.input_reading
        conformed, derived = self.cast(raw, reading), {each.name: each.column for each in self.derived}
        check_columns(self.input_columns, conformed)
        with_derived = with_cast_columns(raw, conformed.table, derived if self.expectations else ())
        flags = problems(
            self.input_columns, conformed, broken_expectations(self.expectations, with_derived, reading), derived
        )
        if not len(raw):  # The libraries refuse to score no rows, but the columns and their types are still wanted.
            blank = pa.table({field.name: pa.nulls(1, field.type) for field in conformed.table.schema})
            model = replace(self, fitted=_Zeros(len(self.decision_rule.outputs))) if self.user_parts else self
            return {name: column[:0] for name, column in model.score_cast(blank, explain).items()} | {"problems": flags}
        try:
            return self.score_cast(conformed.table, explain, observe) | {"problems": flags}
        except UserCodeError as error:
            raise InputError(f"these rows cannot be scored, as {error}") from None

    def predict(self, rows: Any, explain: bool = False) -> pd.DataFrame:
        """For anything that a DataFrame can be made from."""
        if isinstance(rows, dict) and not any(np.ndim(value) for value in rows.values()):
            rows = [rows]
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        return pa.table(self.score(table_from_frame(frame), explain)).to_pandas().set_axis(frame.index)

    def outcome(self, table: pa.Table) -> tuple[Encoded, np.ndarray, Outcome]:
        """Of rows that are cast already, with the encoding and the margins on the way to it."""
        x = self.encoder.encode(table)
        margins = self.fitted.margins(x)
        return x, margins, self.decision_rule.outcome(margins, self.hints(table, x))

    def score_cast(
        self, table: pa.Table, explain: bool = False, observe: Observer | None = None
    ) -> dict[str, pa.Array]:
        x, margins, outcome = self.outcome(table)
        if observe:
            observe(table, x, outcome)
        answer = self.decision_rule.columns(outcome)
        if explain:
            answer |= explanations(self.fitted, self.decision_rule, self.main_columns, table, x, margins, outcome)
        return answer


@dataclass(frozen=True)
class _Zeros:
    """Stands in for a user's estimator, which need not take a blank row."""

    outputs: int

    def margins(self, x: Encoded) -> np.ndarray:
        return np.zeros((len(x), self.outputs))

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def dump_model(model: Model) -> bytes:
    return stored.dumps([FORMAT, stored.dumps(model)])


def load_model(data: bytes) -> Model:
    from mlpipe.model import baskets  # noqa: F401  (a stored class that is built on Model)

    try:
        version, body = stored.loads(data)
    except (ValueError, TypeError):
        raise DamagedModel from None
    later = InputError(f"this model was saved by a later mlpipe (format {version}). {UPGRADE}")
    if version > FORMAT:
        raise later
    try:
        return stored.loads(body)
    except ValueError:
        raise DamagedModel from None
    except (KeyError, TypeError):  # A class or a field that this release does not have.
        raise later from None
