"""Get every file of a snapshot through ingest, on the cluster, skipping the pieces that have a manifest."""

from collections import defaultdict

from distributed import Client, as_completed

from mlpipe.contract.model import Contract
from mlpipe.data.derived import derivations_of, forget_other_results
from mlpipe.data.ingest import CHANGED, Job, ingest, results_folder
from mlpipe.data.jobs import FILES_A_TASK, bundled, plan_jobs
from mlpipe.data.keys import KeyColumns
from mlpipe.data.pruning import erase_removed_rows, read_manifests
from mlpipe.data.segments import Segment
from mlpipe.data.snapshot import SnapshotFile
from mlpipe.futures import submit
from mlpipe.io.storage import Storage, digest
from mlpipe.progress import say

PARTS_FORMAT = 2

Pieces = dict[str, dict[int, list[Segment]]]
"""By file key and piece."""


def rules_name(contract: Contract, key_columns: KeyColumns) -> str:
    """Changes with anything that changes what ingest stores."""
    columns = {
        name: column.model_dump(exclude={"feature"}, exclude_defaults=True)
        for name, column in contract.all_columns.items()
    }
    groups = [(rule.column, rule.cuts) for rule in contract.fairness.groups]
    reading = contract.reading.model_dump(exclude_defaults=True)
    roles = [contract.roles, contract.needed_roles]
    derived = [derivation.definition for derivation in derivations_of(contract, contract.derived)]
    return digest(PARTS_FORMAT, columns, groups, reading, roles, contract.expectations, key_columns, *derived)


def ingest_missing(
    client: Client, contract: Contract, key_columns: KeyColumns, folder: Storage, sources: list[SnapshotFile]
) -> tuple[dict[str, list[Segment]], dict[str, str]]:
    """By key: the segments of each file that could be read, and the reason for each that could not.

    A file that is changing has neither.
    """
    erase_removed_rows(folder.parent.parent, sources, folder.name)
    forget_other_results(results_folder(folder), contract, {source.key for source in sources})
    pieces = _stored_pieces(folder, sources)
    needed = [source for source in sources if not _is_whole(pieces[source.key]) and not source.is_changing]
    errors: dict[str, str] = {}
    jobs: list[Job] = []
    batches = [needed[start : start + FILES_A_TASK] for start in range(0, len(needed), FILES_A_TASK)]
    for plan in [submit(client, "plan files", plan_jobs, batch, contract.reading) for batch in batches]:
        planned, failed = plan.result()
        jobs += [job for job in planned if job.piece.index not in pieces[job.key]]
        errors |= failed
    bundles = bundled(jobs, calls_functions=any(each.python for each in contract.derived.values()))
    tasks = [submit(client, "validate", ingest, contract, key_columns, folder, some) for some in bundles]
    for done, (_, (segments, failed)) in enumerate(as_completed(tasks, with_results=True, loop=client.loop), 1):
        _note(pieces, segments)
        errors |= failed
        if len(tasks) > 4 and done % -(-len(tasks) // 10) == 0:
            say(f"Validated {done:,} of {len(tasks):,} partitions")
    whole = [source.key for source in sources if _is_whole(pieces[source.key]) and source.key not in errors]
    errors = {key: reason for key, reason in errors.items() if reason != CHANGED}
    return {key: [segment for _, piece in sorted(pieces[key].items()) for segment in piece] for key in whole}, errors


def _stored_pieces(folder: Storage, sources: list[SnapshotFile]) -> Pieces:
    """Pieces of two versions of a Delta table do not fit together, even where the rows are the same."""
    by_version: dict[int | None, Pieces] = defaultdict(lambda: defaultdict(dict))
    for manifest in read_manifests(folder).values():
        for version in {segment.version for segment in manifest}:
            _note(by_version[version], [segment for segment in manifest if segment.version == version])
    whole = {key: some for pieces in by_version.values() for key, some in pieces.items() if _is_whole(some)}
    return {source.key: whole.get(source.key) or by_version[source.file.version][source.key] for source in sources}


def _note(pieces: Pieces, manifest: list[Segment]) -> None:
    """A piece that two tasks have stored, as after a crash, counts once."""
    fresh: dict[tuple[str, int], list[Segment]] = defaultdict(list)
    for segment in manifest:
        fresh[segment.key, segment.piece].append(segment)
    for (key, piece), segments in fresh.items():
        pieces[key].setdefault(piece, segments)


def _is_whole(pieces: dict[int, list[Segment]]) -> bool:
    return bool(pieces) and len(pieces) == next(iter(pieces.values()))[0].pieces
