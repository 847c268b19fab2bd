"""Run as a program: for each file that a tick puts in place, a tick is killed just before that, and one just after.

Each has a new file to score, and is followed by a tick that is left alone. The killed ones are forks, to start quickly.
"""

import os
import signal
import sys
from itertools import count
from pathlib import Path

import pandas as pd

from mlpipe.data.project import load_project
from mlpipe.monitoring.schedule import score_new_files


def tick(contract):
    score_new_files(load_project(contract), lambda *_: None)


def is_killed(contract, moment):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    moments, replace = count(), os.replace

    def replace_or_die(draft, path):
        for step in (lambda: replace(draft, path), lambda: None):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            step()

    os.replace = replace_or_die
    tick(contract)
    os._exit(0)


if __name__ == "__main__":
    contract = Path(sys.argv[1])
    for number in count():
        rows = pd.DataFrame({"loan": [number], "income": 5e4, "debt": 0.0, "noise": 0.0, "job": "none"})
        rows.to_csv(contract.parent / "to_score" / f"{number}.csv", index=False)
        if number and not is_killed(contract, number - 1):
            break
        tick(contract)
