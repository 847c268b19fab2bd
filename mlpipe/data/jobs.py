"""Cutting files into the pieces that workers validate."""

from collections.abc import Iterator

from mlpipe.contract.columns import Reading
from mlpipe.data.ingest import Job
from mlpipe.data.snapshot import SnapshotFile
from mlpipe.errors import FileError
from mlpipe.io.read import plan_pieces, rows_a_piece, sliced

FILES_A_TASK = 500
_ROWS_A_SLOW_TASK = 2000


def plan_jobs(sources: list[SnapshotFile], reading: Reading) -> tuple[list[Job], dict[str, str]]:
    jobs, errors = [], {}
    for source in sources:
        try:
            pieces = sliced(plan_pieces(source.file, reading))
        except FileError as error:
            errors[source.key] = str(error).removeprefix(f"{source.file.name}: ")
        else:
            jobs += [Job(source.key, piece, len(pieces)) for piece in pieces]
    return jobs, errors


def bundled(jobs: list[Job], calls_functions: bool) -> Iterator[list[Job]]:
    """A function may take long over each row, so then the pieces are spread over more tasks."""
    bundle: list[Job] = []
    rows = 0
    for job in sorted(jobs, key=lambda job: (job.key, job.piece.index)):
        most_rows = _ROWS_A_SLOW_TASK if calls_functions else rows_a_piece(job.piece.width)
        if bundle and (rows + job.piece.rows > most_rows or len(bundle) == FILES_A_TASK):
            yield bundle
            bundle, rows = [], 0
        bundle.append(job)
        rows += job.piece.rows
    if bundle:
        yield bundle
