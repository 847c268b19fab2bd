"""An invented lender whose true chances of default are known, and its model, fitted without any server."""

from dataclasses import replace

import numpy as np
import pandas as pd
from direct_fits import fit, learn_encoding
from scipy.special import expit

from mlpipe.contract.model import Contract
from mlpipe.io.cast import conform
from mlpipe.io.frames import table_from_frame
from mlpipe.model.batches import score_table
from mlpipe.model.model import Model, dump_model, load_model
from mlpipe.monitoring.reference import reference_of
from mlpipe.monitoring.watch import Watch
from mlpipe.tasks.catalogue import task_type
from mlpipe.tasks.metrics import Truth

COLUMNS = {name: {"type": "number"} for name in ("income", "debt", "noise")} | {"job": {"type": "category"}}
CONTRACT = {
    "name": "model",
    "data": "incoming/",
    "id": "loan",
    "target": "defaults",
    "positive": "yes",
    "algorithms": ["logistic_regression"],
    "columns": COLUMNS,
    "fairness": {"groups": ["sex"]},
}
LIVE = {"labels": "outcomes/", "scoring": {"data": "to_score/", "out": "scored/", "every": "1h"}}


def applicants(rows, seed=0, poorer=0.0, women=0.4, extra=0, regions=3, debt_counts=1.0):
    """Women default less than their features say, so a model that is blind to sex is not calibrated for them."""
    random = np.random.default_rng(seed)
    is_woman, job = random.random(rows) < women, random.choice(3, rows, p=[0.6, 0.3, 0.1])
    income, debt = random.normal(-poorer, size=rows), random.normal(size=rows)
    risk = -1 - 1.5 * income + debt_counts * debt + 0.4 * job - 0.5 * is_woman
    return pd.DataFrame(
        {
            "loan": np.arange(rows) + 1_000_000 * seed,
            "income": 50_000 + 10_000 * income,
            "debt": debt,
            "noise": random.normal(size=rows),
            "job": pd.Categorical.from_codes(job, ["employed", "freelance", "none"]),
            "sex": pd.Categorical.from_codes(is_woman.astype(int), ["male", "female"]),
            "region": np.minimum(random.geometric(2 / (regions + 1), rows), regions),
            "defaults": pd.Categorical.from_codes((random.random(rows) < expit(risk)).astype(int), ["no", "yes"]),
            "loss": risk + random.normal(size=rows),
            "grade": np.array(["a", "b", "c"])[np.digitize(risk + random.logistic(size=rows), [-2, 0])],
        }
        | {f"x{place}": random.exponential(size=rows).round(place % 3) for place in range(extra)}
    )


class Lender:
    """Out-of-fold answers give the reference, and the model then learns from all rows."""

    def __init__(self, frame, algorithm="logistic_regression", **changes):
        self.contract = contract = Contract(**CONTRACT | changes)
        table = conform(table_from_frame(frame), contract.all_columns, contract.reading).table
        counts = frame[contract.target].value_counts().to_dict() if contract.label else {}
        task = task_type(contract).for_labels(contract, counts, {key: key for key in counts})
        y, types = task.target(table), {name: column.type for name, column in contract.features.items()}
        encoder, rows = learn_encoding(table, types, y, task.classes)
        held_out = [np.arange(len(y)) % 3 == fold for fold in range(3)]
        fits = [fit(algorithm, task.classes, rows[~fold]).model_ for fold in held_out]

        def margins_of(x):
            margins = np.vstack([each.margins(x[fold]) for each, fold in zip(fits, held_out, strict=True)])
            return margins[np.argsort(np.concatenate([np.flatnonzero(fold) for fold in held_out]))]

        truth = Truth(y, np.ones(len(y)), frame[[]])
        rule = task.fit_decision_rule(margins := margins_of(rows.x), truth)

        def loss(name):
            shuffled = margins_of(rows.x.replaced([name], rows.x[np.random.default_rng(0).permutation(len(y))]))
            before, after = (task.metric.measure(truth, rule.outcome(each)).value for each in (margins, shuffled))
            return {"column": name, "value": task.metric.sign * (before - after)}

        columns = {name: column.model_dump(exclude_defaults=True) for name, column in contract.features.items()}
        model = Model(
            algorithm, columns, {}, encoder, fit(algorithm, task.classes, rows).model_, rule, main_columns=[*types]
        )
        reference = reference_of(task, model, table, rule.outcome(margins), [loss(name) for name in types])
        self.model = load_model(dump_model(replace(model, origin={"reference": reference})))

    def check(self, *frames, labelled=False):
        watch = Watch(self.contract, self.model)
        for frame in frames:
            frame = frame if labelled else frame.drop(columns=self.contract.target)
            score_table(self.model, table_from_frame(frame), self.contract.reading, False, watch.add)
        return watch.findings()


def alarms(findings, kind):
    return [(alarm["column"], alarm["where"]) for alarm in findings["alarms"] if alarm["kind"] == kind]
