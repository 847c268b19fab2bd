"""Real runs, one for each way that a run can end."""

import re
from html import unescape

import numpy as np
import pytest
from projects import CONTRACT, patients, useless_for_women

from mlpipe.report.run import run_documents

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
    return folder.add("second", later.assign(noise=later["noise"] + 3)).run(accept=True)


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


def _mixed(rows, seed=0):
    """The old are served worse, men lack `noise` more often, and one person is a group."""
    frame, random = patients(rows, seed), np.random.default_rng(seed + 5)
    frame["age"] = random.choice(["18 to 39", "40 to 64", "65 and over"], rows)
    frame["race"] = random.choice(["white", "black", "asian or pacific islander"], rows, p=[0.6, 0.3, 0.1])
    frame.loc[0, "race"] = "alone"
    frame.loc[(frame["age"] == "65 and over") & (frame["ill"] == "yes"), "marker"] -= 1.2
    frame.loc[random.random(rows) < np.where(frame["sex"] == "male", 0.2, 0.05), "noise"] = np.nan
    frame.loc[1:12, "marker"] = 99
    return frame.assign(people=random.uniform(0.2, 3, rows))


def mixed(folder):
    folder.contract(fairness={"groups": ["sex", "race", {"column": "age", "gate": False}], "repair": "none"})
    return folder.add("first", _mixed(2000)).run()


def external(folder):
    """With weights too."""
    (folder.root / "cohort").mkdir()
    _mixed(900, seed=3).to_parquet(folder.root / "cohort" / "leeds.parquet")
    folder.contract(test_data="cohort/", weight="people", fairness={"groups": ["sex"], "repair": "none"})
    return folder.add("first", _mixed(1200)).run()


def by_nature(folder):
    groups = ["sex", {"column": "age", "gate_on": "calibration"}]
    folder.contract(fairness={"groups": groups, "repair": "none", "max_calibration_error": 0.2})
    return folder.add("first", _mixed(1200)).run()


STORIES = (repaired, refused, blocked, waiting, failing_champion, ungrouped, marked_up, mixed, external, by_nature)


def of(*stories):
    """Gives a test the `story` and `result` fixtures of these stories alone."""
    return pytest.mark.parametrize("story", stories, indirect=True)


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", html)).split())


def parts(result):
    """The text of each section by its id, and as `top` all that comes before them."""
    top, *rest = re.split(r'<section id="(\w+)">', run_documents(result)["report.html"].partition("<main")[2])
    return {"top": words(top), **{name: words(html) for name, html in zip(rest[::2], rest[1::2], strict=True)}}


def card(result):
    return run_documents(result)["model_card.md"]
