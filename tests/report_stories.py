"""Real runs, one for each way that a run can end."""

import numpy as np
import pytest
from projects import CONTRACT, patients, useless_for_women

MARKUP = "<img src=x> [a](http://x.invalid) ![b](c) www.x.invalid me@x.invalid *d* `e` | f &amp; {{ 7 * 7 }} \"q'"


def repaired(folder):
    """Men are ill more often, and `noise` gives the sex away."""
    frame, random = patients(5000), np.random.default_rng(1)
    male = frame["sex"] == "male"
    ill = random.random(len(frame)) < np.where(male, 0.45, 0.25)
    frame = frame.assign(
        ill=np.where(ill, "yes", "no"), marker=random.normal(size=len(ill)) + 1.5 * ill, noise=frame["noise"] + 5 * male
    )
    folder.contract(
        algorithms=["logistic_regression", "decision_tree", "naive_bayes", "knn"],
        parameters={"knn": {"weights": "none"}},
        intended_use="Decide whom to invite to a second test.",
        operating_point={"min_sensitivity": 0.75},
    )
    return folder.add("first", frame).run()


def refused(folder):
    return folder.add("first", patients(300).assign(marker=99.0)).run()


def blocked(folder):
    return folder.add("first", useless_for_women(1500)).run()


def waiting(folder):
    waivers = [{"where": {"sex": sex}, "reason": "Agreed by the ethics board."} for sex in ("female", "male")]
    folder.contract(algorithms=["knn"], fairness={"groups": ["sex"], "waivers": waivers}, retrain={"approval": True})
    return folder.add("first", useless_for_women(1500)).run()


def failing_champion(folder):
    folder.add("first", patients(1000)).run()
    later = useless_for_women(2500, seed=1)
    return folder.add("second", later.assign(noise=later["noise"] + 3)).run()


def ungrouped(folder):
    frame = patients(500)
    folder.contract(task="regression", target="cost", positive=None, fairness=None, algorithms=["linear_regression"])
    return folder.add("first", frame.assign(cost=3 * frame["marker"] + patients(500, 1)["noise"])).run()


def marked_up(folder):
    """Every name and value that a user can choose holds markup. There are three classes."""
    frame = useless_for_women(1200)
    frame["ill"] = np.where(frame["site"] == "east", "maybe", frame["ill"])
    frame.loc[:20, "marker"] = 99
    for name in ("site", "sex", "ill"):
        frame[name] += f"\n\n# {MARKUP}"
    columns = {f"{name} {MARKUP}": column for name, column in CONTRACT["columns"].items()}
    frame.columns = [f"{name} {MARKUP}" for name in frame.columns]
    sex = f"sex {MARKUP}"
    folder.contract(
        columns=columns,
        target=f"ill {MARKUP}",
        positive=None,
        intended_use=f"1. {MARKUP}\n\n    code\n---",
        algorithms=["logistic_regression", "decision_tree", "naive_bayes"],
        fairness={"groups": [sex], "waivers": [{"where": {sex: frame[sex][0]}, "reason": MARKUP}]},
    )
    return folder.add("<img src=x> *a*", frame).add("<img src=y> [a](b)", frame.iloc[:50, 2:]).run()


STORIES = (repaired, refused, blocked, waiting, failing_champion, ungrouped, marked_up)


def of(*stories):
    """Gives a test the `story` and `result` fixtures of these stories alone."""
    return pytest.mark.parametrize("story", stories, indirect=True)
