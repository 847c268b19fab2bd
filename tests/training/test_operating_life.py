"""Random sequences of what happens to a data folder in a year, with what must hold after each step."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from projects import patients

import mlpipe
from mlpipe.tracking.registry import Registry
from mlpipe.training import champion, publishing
from mlpipe.training.fits import prepare_folds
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
def test_rows_add_up_no_model_is_judged_on_what_it_learned_and_the_champion_loads(folder, monkeypatch, seed, keys):
    from mlpipe.flows import stages

    life, learned, checked = Life(folder.contract(**keys), seed), {}, []
    submit = champion.submit

    def watching(client, name, function, *arguments, **options):
        """Each scorer's training rows are noted when it is made, and here compared with those it answers for."""
        if function is champion._compare:
            _, model, record, copies, scored = arguments
            table = scored.result().holdout.table
            for scorer, rows in record._scorers(model.result(), table, copies):
                assert not learned[scorer.encoder.numbers[0].center] & set(table["marker"].to_numpy()[rows])
                checked.append(rows.sum())
        return submit(client, name, function, *arguments, **options)

    def noting(*arguments):
        folds = prepare_folds(*arguments)
        for fold in (*folds.each, folds.final):
            markers = learned[fold.encoder.result().numbers[0].center] = set(fold.table.result()["marker"].to_numpy())
            assert not (fold.validation_table and markers & set(fold.validation_table.result()["marker"].to_numpy()))
        return folds

    monkeypatch.setattr(champion, "submit", watching)
    monkeypatch.setattr(stages, "prepare_folds", noting)
    steps = [life.add, life.add, life.export_again, life.duplicate, life.correct, life.remove, life.rerun]
    for step in [life.add, *life.random.permutation(steps), life.add]:
        step()
        if learned and life.random.random() < 0.4:
            with monkeypatch.context() as patch, suppress(Killed):
                patch.setattr(*KILL_POINTS[life.random.integers(len(KILL_POINTS))], killed)
                folder.run(accept=True)
            assert len(mlpipe.predict(folder.path, patients(3))) == 3
        result = folder.run()
        result = folder.run(accept=True) if result.get("question") else result

        counts = result["rows"]
        assert counts["read"] == sum(map(len, life.files.values())) == counts["accepted"] + counts["quarantined"]
        assert len(pd.read_parquet(folder.project.local / "quarantine.parquet")) == counts["quarantined"]
        assert len(mlpipe.predict(folder.path, patients(3))) == 3
    assert sum(checked) > 3000 and mlpipe.status(folder.path)["champion"]["version"] > 1
