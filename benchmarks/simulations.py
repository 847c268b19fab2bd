"""Does the audit of every row tell the truth about the model that ships?

    python benchmarks/simulations.py [TRIALS]

Each trial draws a table from a known world, and runs mlpipe's own fits, selection and nested audit without the servers.
The shipped model's true rates are then measured on 40,000 fresh rows.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from mlpipe.auditing.tally import tally_binary
from mlpipe.contract.model import Contract
from mlpipe.data.keys import UNIT
from mlpipe.estimators.membership import fit_membership, plan_layout
from mlpipe.tasks.classification import BinaryClassification
from mlpipe.training import nested
from mlpipe.training.assessment import assess
from mlpipe.training.block_fits import fit_block, settled_params
from mlpipe.training.candidates import candidates_of
from mlpipe.training.fits import trial_count
from mlpipe.training.loading import encode, holdout_of, learn_encoder
from mlpipe.training.selection import HeldOut, NeedsHints, select

FEATURES = ["a", "b", "c", "d"]
ALGORITHMS = ["logistic_regression", "gradient_boosting", "naive_bayes", "blend"]


def _rows(random, rows, ill, a, b, is_woman):
    columns = dict(zip(FEATURES, [a, b, *random.normal(size=(2, rows))], strict=True))
    labels = {"sex": np.where(is_woman, "f", "m"), "y": ill.astype(int).astype(str)}
    coded = {name: pa.array(values).dictionary_encode() for name, values in labels.items()}
    return pa.table(columns | coded | {UNIT: random.integers(2**63, size=rows, dtype=np.uint64)})


def linear(rows, random, handicap=0.0, tells_sex=0.0):
    is_woman, ill = random.random(rows) < 0.5, random.random(rows) < 0.35
    a = random.normal(size=rows) + ill * (1.6 - handicap * is_woman)
    return _rows(random, rows, ill, a, random.normal(size=rows) + tells_sex * is_woman, is_woman)


def curved(rows, random):
    a, b = random.normal(size=(2, rows))
    ill = random.random(rows) < expit(1.5 * a * b + a - 1)
    return _rows(random, rows, ill, a, b, random.random(rows) < 0.4)


def base_rates(rows, random):
    """Fair probabilities give unequal rates, and the features tell the sexes apart, so a repair can work."""
    is_woman = random.random(rows) < 0.5
    ill = random.random(rows) < np.where(is_woman, 0.28, 0.40)
    return _rows(
        random, rows, ill, random.normal(size=rows) + 1.6 * ill, random.normal(size=rows) + 3 * is_woman, is_woman
    )


WORLDS: dict[str, Callable] = {
    "linear": linear,
    "curved": curved,
    "base rates": base_rates,
    "gap of 0.12": lambda rows, random: linear(rows, random, handicap=0.385),
}


@cache
def fresh(world):
    return WORLDS[world](40_000, np.random.default_rng(10**6))


@dataclass(frozen=True)
class Trial:
    verdict: str
    is_blocked: bool
    is_repaired: bool
    true_gap: float
    true_sensitivity: float
    gaps_covered: list[bool]
    rates_covered: list[bool]


def trial(world, rows, seed, algorithms=ALGORITHMS, **keys):
    contract = Contract(
        name="m", data="d", target="y", positive=1, algorithms=algorithms,
        columns={name: {"type": "number"} for name in FEATURES}, fairness={"groups": ["sex"]}, **keys,
    )  # fmt: skip
    task, table = (
        BinaryClassification(contract, {"0": 0, "1": 1}, [0, 1]),
        WORLDS[world](rows, np.random.default_rng(seed)),
    )
    folds = np.arange(rows) * 5 // rows
    truth, names = holdout_of(task, [table]).truth, [name for name in algorithms if name != "blend"]
    layout = plan_layout(truth.groups, truth.y, contract.fairness)

    def learn(learned, params, eval_set):
        encoder = learn_encoder(task, table.filter(learned))
        batch = encode(task, table.filter(learned), encoder, True)
        if eval_set is not None:
            eval_set = encode(task, table.filter(eval_set), encoder, False)
        fits = {name: fit_block(task, name, params[name], batch, encoder, eval_set, None, 1, 1.0) for name in params}
        features = batch.x.for_trees()
        return (
            encoder,
            fits,
            partial(fit_membership, features, truth.groups[learned], batch.y, contract.fairness, 0, layout),
        )

    defaults = {name: {} for name in names}
    tried = [learn(folds != fold, defaults, folds == fold)[1] for fold in range(trial_count(rows * 4 // 5))]
    others = [tried[:fold] + tried[fold + 1 :] for fold in range(5)]
    settled = [{name: settled_params([fits[name] for fits in some], True) for name in names} for some in others]
    learned = [learn(folds != fold, settled[fold], None) for fold in range(5)]
    xs = [encoder.encode(table.filter(folds == fold)) for fold, (encoder, _, _) in enumerate(learned)]
    margins = {
        name: np.vstack([fits[name].fitted.margins(x) for (_, fits, _), x in zip(learned, xs, strict=True)])
        for name in names
    }
    held_out = HeldOut(margins, truth)
    candidates = candidates_of(task, {name: assess(task, margins[name], truth) for name in names}, margins, truth)

    def choose(failed):
        return select(task, candidates, held_out, nested.outlook_for(rows, rows, failed))

    def audit_of(winner, failed):
        others = {fold: held_out[folds != fold] for fold in range(5)}
        choices = {
            fold: nested.choose_for_fold(task, some, nested.outlook_for(rows, len(some.truth), failed), winner)
            for fold, some in others.items()
        }
        return nested.pool(task, held_out, folds, choices, winner, failed)

    try:
        selection, pooled = nested.select_and_audit(task, choose, audit_of, [])
    except NeedsHints:
        hints = [membership().predict(x.for_trees()) for (*_, membership), x in zip(learned, xs, strict=True)]
        held_out = HeldOut(margins, truth, np.vstack(hints))
        selection, pooled = nested.select_and_audit(task, choose, audit_of, [])
    chosen, audit = selection.chosen, task.judge(pooled.assessment.tally, contract.fairness)
    params = {name: settled_params([fits[name] for _, fits, _ in learned]) for name in chosen.members}
    encoder, fits, membership = learn(np.ones(rows, bool), params, None)
    x, world_truth = encoder.encode(fresh(world)), holdout_of(task, [fresh(world)]).truth
    hints = membership().predict(x.for_trees()) if chosen.repair_of else None
    outcome = chosen.assessment.decision_rule.outcome(chosen.joined(list(fits.values())).fitted.margins(x), hints)
    tally = tally_binary(world_truth.groups, world_truth.y, outcome.value, outcome.scores[:, 1])
    said, true = audit.to_dict(), task.judge(tally, contract.fairness).to_dict()

    def covered(ours, theirs, keys):
        return [ours[key]["low"] <= theirs[key]["value"] <= ours[key]["high"] for key in keys]

    gaps = ["sensitivity_gap", "specificity_gap"]
    return Trial(
        audit.verdict,
        bool(selection.refusal) or not audit.clears,
        bool(chosen.repair_of),
        max(abs(true["groups"][0][key]["value"]) for key in gaps),
        true["overall"]["sensitivity"]["value"],
        covered(said["groups"][0], true["groups"][0], gaps),
        covered(said["overall"], true["overall"], ["sensitivity", "specificity", "auc"]),
    )


def summary(trials):
    shares = {
        "gaps covered": np.mean([each.gaps_covered for each in trials]),
        **dict(zip(["sens.", "spec.", "AUC"], np.mean([each.rates_covered for each in trials], axis=0), strict=True)),
        "pass": np.mean([each.verdict == "pass" for each in trials]),
        "pass with gap >= 0.115": np.mean([each.verdict == "pass" and each.true_gap >= 0.115 for each in trials]),
        "blocked": np.mean([each.is_blocked for each in trials]),
        "repaired": np.mean([each.is_repaired for each in trials]),
        "true gap": np.mean([each.true_gap for each in trials]),
        "sens. >= 0.8": np.mean([each.true_sensitivity >= 0.8 for each in trials]),
    }
    return {name: round(float(share), 3) for name, share in shares.items()}


def main(count):
    floor = {"operating_point": {"min_sensitivity": 0.8}}
    cases = [(world, rows, floor) for rows in (500, 4000) for world in ("linear", "curved")]
    cases += [(world, rows, {}) for rows in (500, 4000) for world in WORLDS]
    found = {}
    for number, (world, rows, keys) in enumerate(cases):
        trials = [trial(world, rows, 1000 * number + seed, **keys) for seed in range(count)]
        found[f"{world}, {rows}{', floor' * bool(keys)}"] = summary(trials)
        print(world, rows, keys, found[next(reversed(found))], file=sys.stderr, flush=True)
    print(pd.DataFrame(found).T.to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
