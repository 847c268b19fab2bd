"""Association rules. They are counts, so the saved ones come from every basket."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.averages import Averages, Measure, tally_averages
from mlpipe.auditing.view import GroupView
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.data.keys import KEY, combine
from mlpipe.estimators.baskets import BasketEncoder, baskets_of, gather, run_starts
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.estimators.rules import item_numbers
from mlpipe.io.arrays import one_array
from mlpipe.tasks.base import DecisionRule, Task, refuse_keys
from mlpipe.tasks.metrics import Metric, Outcome, Truth, mean
from mlpipe.tasks.other_decision_rules import Recommended

_HIDDEN = "__mlpipe_hidden"
_NONE_HIDDEN = -1.0


def _hits(truth: Truth, outcome: Outcome) -> np.ndarray:
    return (np.asarray(outcome.scores) == truth.y[:, None]).any(axis=1)


_METRICS = {
    "hit_rate": Metric(lambda truth, outcome: mean(_hits(truth, outcome), truth.weight)),
    "coverage": Metric(lambda truth, outcome: mean(outcome.value > 0, truth.weight)),
}


@dataclass(frozen=True)
class Association(Task):
    algorithms = algorithms_for("association")
    metrics = _METRICS
    fallback_metric = "hit_rate"
    remedy = "Lower association.min_support or association.min_confidence"
    cross_validates = is_probed = False
    publishes_all_rows = True

    @classmethod
    def check(cls, contract: Contract) -> None:
        refuse_keys(contract, "target", "positive")
        item = contract.association.item
        if item is None:
            raise ContractError(("task",), "name the column of items. Add `association: {item: COLUMN}`.")
        if contract.features[item].type not in ("category", "items") or item in (contract.id, *contract.group_columns):
            problem = "the items need a column of their own, of type category, or of type items for lists. Fix it."
            raise ContractError(("association", "item"), problem)
        if contract.features[item].type == "category" and not contract.id:
            problem = "with one item in each row, name the column of baskets. Add `id:`; for lists, use type items."
            raise ContractError(("association", "item"), problem)

    @property
    def item(self) -> str:
        return str(self.contract.association.item)

    @property
    def extra_cells(self) -> int:
        return 40 if self.contract.features[self.item].type == "items" else 9

    def params(self, algorithm: str) -> dict[str, Any]:
        return self.contract.association.model_dump(exclude={"item"})

    def terms(self) -> list[Any]:
        return [self.contract.task, self.contract.association.model_dump()]

    def prepare(self, table: pa.Table) -> pa.Table:
        """A row for each basket. Where a basket's rows differ in another column, it has the value of one of them."""
        starts = run_starts(table[KEY].to_numpy()) if self.contract.id else np.arange(len(table))
        baskets = gather(one_array(table[self.item]), starts)
        return table.drop_columns(self.item).take(starts).append_column(self.item, baskets)

    def hold_out(self, table: pa.Table) -> pa.Table:
        """One item of each basket is hidden, for the rules to find from the rest. A lone item is left alone."""
        baskets = baskets_of(one_array(table[self.item]))
        held, numbers = baskets.held, item_numbers(baskets.names)
        sizes = np.diff(held.indptr)
        lots = combine(np.repeat(table[KEY].to_numpy(), sizes), numbers[held.indices])
        lowest = np.zeros(len(table), np.uint64)
        lowest[sizes > 0] = np.minimum.reduceat(lots, held.indptr[:-1][sizes > 0])
        is_hidden = (lots == np.repeat(lowest, sizes)) & np.repeat(sizes > 1, sizes)
        hidden = np.full(len(table), _NONE_HIDDEN)
        hidden[sizes > 1] = numbers[held.indices[is_hidden]]
        shown = pa.DictionaryArray.from_arrays(
            pa.array(held.indices, mask=is_hidden), pa.array(baskets.names, pa.string())
        )
        table = table.drop_columns(self.item).append_column(self.item, gather(shown, held.indptr[:-1]))
        return table.append_column(_HIDDEN, pa.array(hidden))

    def learn_encoder(self, table: pa.Table, types: dict[str, str], folds: np.ndarray) -> BasketEncoder:
        return BasketEncoder(types, self.contract.id)

    def target(self, table: pa.Table) -> np.ndarray:
        return table[_HIDDEN].to_numpy() if _HIDDEN in table.column_names else np.full(len(table), _NONE_HIDDEN)

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> Any:
        return Recommended(margins.shape[1])

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Averages:
        amounts = {
            Measure("hit_rate", "Hidden item found"): _hits(truth, outcome),
            Measure("coverage", "A rule applies"): outcome.value > 0,
        }
        return tally_averages(truth.groups, amounts, None)

    def judge(self, tally: Averages, policy: Policy, **options: Any) -> GroupView:
        sentence = (
            "Not audited: groups are shown, and do not block. These figures count baskets, and are of rules mined "
            "without them; the saved rules are mined in the same way from every basket."
        )
        return GroupView(tally, policy, sentence)

    def lacks_skill(self, tally: Averages, metrics: dict[str, dict[str, Any]]) -> list[str]:
        return [] if metrics["coverage"]["value"] else ["it has no rule that applies to any held-out basket"]
