"""Let the candidates' answers go on from the champion's, as the numbers of clusters must."""

import numpy as np

from mlpipe.futures import submit
from mlpipe.scoring.model import load_model
from mlpipe.tasks.base import Head, Task
from mlpipe.training.assessment import Assessment, assess
from mlpipe.training.contest import Contest
from mlpipe.training.course import Holdout


def follow_champion(contest: Contest, champion: bytes) -> None:
    for candidate in contest.candidates.values():
        arguments = (contest.task, champion, candidate.assessment.head, candidate.margins, contest.holdout)
        candidate.assessment = submit(contest.client, "follow champion", _follow, *arguments, priority=9).result()


def _follow(task: Task, saved: bytes, head: Head, margins: np.ndarray, holdout: Holdout) -> Assessment:
    """Only a champion of the same kind that can still score today's rows is followed."""
    champion = load_model(saved)
    if type(champion.head) is type(head) and not champion.columns_lacking(task.contract.features):
        its_margins = champion.fitted.margins(champion.encoder.encode(holdout.table))
        head = task.follow(head, margins, champion.head, its_margins)
    return assess(task, margins, holdout, head)
