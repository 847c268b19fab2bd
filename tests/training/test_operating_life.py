"""Random sequences of what happens to a data folder in a year, with what must hold after each step."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from projects import patients

import mlpipe
from mlpipe.data.split import TRAINING, VALIDATION
from mlpipe.tracking.registry import Registry
from mlpipe.training import champion, publishing
from mlpipe.training.run import Run

KILL_POINTS = [(Run, "finish"), (Registry, "set_champion"), (publishing, "_register"), (Run, "forget_lost_rows")]


class Killed(BaseException):
    pass


def killed(*_):
    raise Killed


class Life:
    def __init__(self, folder, seed):
        self.folder, self.random, self.files, self.made = folder, np.random.default_rng(seed), {}, 0

    def write(self, name, frame):
        self.files[name] = frame
        self.folder.add(name, frame)

    def any_file(self):
        return self.random.choice(sorted(self.files))

    def new_name(self):
        self.made += 1
        return f"file{self.made}"

    def add(self):
        name = self.new_name()
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(10 * self.made + np.arange(500) // 50, "D")
        self.write(name, patients(500, self.made).assign(day=days))

    def export_again(self):
        self.write(self.new_name(), self.files[self.any_file()].sample(frac=0.7, random_state=self.made))

    def duplicate(self):
        name = self.any_file()
        copies = self.files[name][:200].assign(patient=lambda own: own.patient + self.new_name())
        self.write(name, pd.concat([self.files[name], copies], ignore_index=True))

    def correct(self):
        name = self.any_file()
        frame = self.files[name].reset_index(drop=True)
        frame.loc[:9, "ill"] = frame.ill[:10].map({"yes": "no", "no": "yes"})
        self.write(name, frame)

    def remove(self):
        if len(self.files) > 1:
            name = self.any_file()
            del self.files[name]
            (self.folder.data / f"{name}.parquet").unlink()

    def rerun(self):
        pass


@pytest.mark.parametrize(("seed", "keys"), [(0, {}), (1, {"id": "patient"}), (2, {"time": "day"})])
def test_rows_add_up_no_model_is_judged_on_what_it_learned_and_the_champion_loads(
    folder, sides_of, dask_client, monkeypatch, seed, keys
):
    life, learned, judged = Life(folder.contract(**keys), seed), {}, []
    submit = champion.submit

    def watching(client, name, function, *arguments, **options):
        if function is champion._compare:
            table = arguments[-1].result().holdout.table
            judged.append((table["marker"].to_numpy(), ~arguments[-2].exposure(table).is_learned))
        return submit(client, name, function, *arguments, **options)

    monkeypatch.setattr(champion, "submit", watching)
    steps = [life.add, life.add, life.export_again, life.duplicate, life.correct, life.remove, life.rerun]
    for step in [life.add, *life.random.permutation(steps), life.add]:
        step()
        _, rows = sides_of(folder)
        learns = set(rows.marker[rows.side.isin([TRAINING, VALIDATION])])
        before, judged[:] = mlpipe.status(folder.path)["champion"], []
        if before and life.random.random() < 0.4:
            with monkeypatch.context() as patch, suppress(Killed):
                patch.setattr(*KILL_POINTS[life.random.integers(len(KILL_POINTS))], killed)
                folder.run(accept=True)
            assert len(mlpipe.predict(folder.path, patients(3))) == 3
            before, judged[:] = mlpipe.status(folder.path)["champion"], []
            learned.setdefault(before["version"], learns)
        result = folder.run()
        result = folder.run(accept=True) if result.get("question") else result

        counts = result["rows"]
        assert counts["read"] == sum(map(len, life.files.values())) == counts["accepted"] + counts["quarantined"]
        assert len(pd.read_parquet(folder.project.local / "quarantine.parquet")) == counts["quarantined"]
        for tested, fair in judged:
            assert not learns & set(tested), f"the challenger, after {step.__name__}"
            assert not learned[before["version"]] & set(tested[fair]), f"the champion, after {step.__name__}"
        learned.setdefault(result["champion"]["version"], learns)
        assert len(mlpipe.predict(folder.path, patients(3))) == 3
    assert len(learned) > 1 and judged
