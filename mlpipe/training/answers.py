"""On large data, a model's answers for the test rows are kept, so that as the champion it need not give them again."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpipe import stored
from mlpipe.data.keys import PRINT
from mlpipe.data.parts import Span
from mlpipe.state.storage import Storage


@dataclass(frozen=True)
class Answers:
    """Those of one run's chosen model, by a hash of each row's features and groups, so no changed row is found."""

    folder: Storage

    def keep(self, span: Span, table: pa.Table, values: np.ndarray) -> None:
        prints = table[PRINT].to_numpy()
        order = np.argsort(prints)
        (self.folder / f"{span[0]!r}_{span[1]!r}").write(stored.dumps([prints[order], values[order]]))

    def recall(self, span: Span, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row has an answer, and the answers; those of the other rows mean nothing."""
        prints = table[PRINT].to_numpy()
        is_known, values = np.zeros(len(table), bool), np.zeros(len(table), np.intp)
        for file in self.folder.children():
            if _overlaps(file.name, span) and (content := file.read()):
                kept_prints, kept_values = stored.loads(content)
                places = np.searchsorted(kept_prints, prints) % len(kept_prints)
                found = kept_prints[places] == prints
                is_known, values = is_known | found, np.where(found, kept_values[places], values)
        return is_known, values


def answers_of(storage: Storage, run: str) -> Answers:
    return Answers(storage / "answers" / run)


def forget_answers(storage: Storage, but_of: str | None) -> None:
    for folder in (storage / "answers").children():
        if folder.name != but_of:
            folder.remove()


def _overlaps(name: str, span: Span) -> bool:
    start, is_block, stop = name.partition("_")
    return bool(is_block) and float(start) < span[1] and span[0] < float(stop)
