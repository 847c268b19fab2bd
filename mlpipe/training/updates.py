"""On large data, the fits of one run are kept, so that the next can add only the new rows to them."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from distributed import Client, Future

from mlpipe import stored
from mlpipe.data.dataset import Dataset
from mlpipe.data.rows import Rows
from mlpipe.data.split import TRAINING, Split
from mlpipe.estimators.base import IncrementalEstimator, MergingEstimator
from mlpipe.features.encoder import Encoder
from mlpipe.futures import submit
from mlpipe.io.storage import Storage
from mlpipe.model.own_parts import stored_form
from mlpipe.tasks.base import Task
from mlpipe.training.block_fits import Fit
from mlpipe.training.plan import FoldPlan

MOST_GROWTH = 1.3
"""Past this many times the rows that the encoding was learned at, everything is fitted afresh."""


@dataclass(frozen=True)
class Update:
    encoder: Future
    fits: dict[str, Future]
    new_rows: Rows
    first_rows: int


def plan_update(client: Client, storage: Storage, dataset: Dataset, plan: FoldPlan) -> Update | None:
    """None unless every row that was learned from is still there, unchanged and under the same contract."""
    index = _index(storage)
    rows, files = dataset.rows(TRAINING), dataset.validated.accepted_by_file()
    if (
        not (index and index["algorithms"])
        or index["terms"] != _terms(dataset, plan)
        or not index["files"].items() < files.items()
    ):
        return None
    if not index.get("labels", {}).items() <= dataset.validated.labels_by_file().items():
        return None
    earlier = Split(**index["split"])
    moved_on = (earlier.validation_from or 0) <= (dataset.split.validation_from or 0)
    same_sides = (earlier.identity, earlier.start) == (dataset.split.identity, dataset.split.start) and moved_on
    new_rows = dataset.rows_not_in(set(index["files"]), TRAINING)
    if not (same_sides and new_rows and index["rows"] < rows.count <= MOST_GROWTH * index["first_rows"]):
        return None
    if earlier.time:  # The cut-off has moved, so old files have new training rows too.
        old = dataset.validated.parts([source for source in dataset.validated.usable if source.key in index["files"]])
        times_from = (None,) * len(new_rows.parts) + (earlier.validation_from,) * len(old)
        new_rows = replace(new_rows, parts=(*new_rows.parts, *old), times_from=times_from)
    file = storage / "fits" / index["file"]
    kept = submit(client, "load earlier fits", _load, file, priority=10)
    if kept.exception():
        return None
    fits = {name: submit(client, "earlier fit", _earlier_fit, kept, name, priority=10) for name in index["algorithms"]}
    encoder = submit(client, "earlier encoding", _earlier_encoder, kept, priority=10)
    return Update(encoder, fits, replace(new_rows, count=rows.count - index["rows"]), index["first_rows"])


def remember_fits(
    storage: Storage, dataset: Dataset, plan: FoldPlan, encoder: Future, fits: dict[str, Future], update: Update | None
) -> None:
    """Data that a worker can load at once is quick to learn afresh, and is not kept.

    Nor are weighted fits: most algorithms cannot give new rows a weight against what they learned before.
    """
    rows, folder = dataset.rows(TRAINING).count, storage / "fits"
    name = f"{dataset.validated.snapshot.digest}.msgpack"
    if rows > plan.rows_at_once and not (plan.contract.search or plan.contract.weight):
        (folder / "index.json").remove()
        kept = submit(encoder.client, "keep fits", _save, plan.task, folder / name, encoder, fits).result()
        index = {"terms": _terms(dataset, plan), "files": dataset.validated.accepted_by_file(), "rows": rows}
        index["labels"] = dataset.validated.labels_by_file()
        index |= {"split": asdict(dataset.split), "file": name, "algorithms": kept}
        (folder / "index.json").write_json(index | {"first_rows": update.first_rows if update else rows})
        for file in folder.children():
            if file.name not in (name, "index.json"):
                file.remove()
    else:
        folder.remove()


def forget_fits_of_lost_rows(storage: Storage, files: dict[str, int]) -> None:
    """k-NN's hold rows. `files` has the accepted rows of each file that is still there."""
    index = _index(storage)
    if not index or not index["files"].items() <= files.items():
        (storage / "fits").remove()


def _index(storage: Storage) -> dict[str, Any] | None:
    try:
        return (storage / "fits" / "index.json").read_json()
    except ValueError:  # Cut short; the fits are made afresh.
        return None


def _terms(dataset: Dataset, plan: FoldPlan) -> list[Any]:
    return [dataset.validated.snapshot.contract, plan.task.labels]


def _save(task: Task, file: Storage, encoder: Encoder, fits: dict[str, Fit]) -> list[str]:
    """Those that can take in more rows."""
    fits = {
        name: replace(fit, fitted=stored_form(fit.fitted))
        for name, fit in fits.items()
        if fit.sums or issubclass(task.estimator(name), IncrementalEstimator | MergingEstimator)
    }
    file.write(stored.dumps({"encoder": encoder, "fits": fits}))
    return list(fits)


def _load(file: Storage) -> dict[str, Any]:
    with file.open() as stream:
        return stored.loads(stream.read())


def _earlier_encoder(kept: dict[str, Any]) -> Encoder:
    return kept["encoder"]


def _earlier_fit(kept: dict[str, Any], name: str) -> Fit:
    return replace(kept["fits"][name], seconds=0.0, is_update=True)
