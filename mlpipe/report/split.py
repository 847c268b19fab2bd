"""Which rows did what, in words that are true of each kind of audit."""

from mlpipe.errors import listed
from mlpipe.report.blocks import Table
from mlpipe.report.layout import Entry

_AUDITED_ROWS = {
    "out_of_fold": "held-out rows",
    "forward": "held-out later rows",
    "holdout": "test rows",
    "test_data": "external test rows",
}


def kind(result: Entry) -> str:
    split = result.get("split") or {}
    return split.get("audit", "test_data" if split.get("separate_test_set") else "holdout")


def audited(result: Entry) -> str:
    return _AUDITED_ROWS[kind(result)]


def is_pooled(result: Entry) -> bool:
    """Whether the audit is of the folds' fits, and not of the very model that ships."""
    return kind(result) in ("out_of_fold", "forward")


def shares_rows(result: Entry) -> bool:
    """Whether the split counts a row under each job that it has."""
    return is_pooled(result) or bool(result.get("internal"))


def description(result: Entry) -> str:
    split, contract = result["split"], result["contract"]
    apart = f" All rows of one {contract['id']} stay together." * (split["by"] == "id")
    if kind(result) == "out_of_fold":
        how = f"Rows are dealt at random into {split['folds']} folds, and each is audited by a fit to the others."
    elif kind(result) == "forward":
        how = (
            f"Rows are ordered by {contract['time']}. Those from {split['test_from']} on are audited, "
            "each by a fit to earlier rows."
        )
    elif split["by"] == "time":
        starts = [f"{side} rows from {start}" for side in ("validation", "test") if (start := split[f"{side}_from"])]
        how = "; ".join([f"Rows are split by {contract['time']}", *starts]) + "."
    else:
        how = "Rows are split at random."
    if is_pooled(result):
        return f"{how}{apart} The new model is one more fit, which has learned from the audited rows too."
    files = listed((file["name"] for file in result["quality"]["files"] if file["is_test"]), 10)
    return how + apart + f" The external test rows are from {files}." * bool(files)


def chosen_on(result: Entry) -> str:
    folds, rows = result["split"]["folds"], result["split"]["rows_chosen_on"]
    return f"{rows:,} rows, in {folds}-fold cross-validation" if folds > 1 else f"{rows:,} validation rows"


def in_validation(result: Entry) -> str:
    """Where candidates were compared. With folds, no rows are set aside for that alone."""
    return "in cross-validation" if result["split"]["folds"] > 1 else "on the validation rows"


def flow(result: Entry) -> Table:
    """From the rows read to the rows audited."""
    rows, sides = result["rows"], (result.get("split") or {}).get("rows")
    steps = {"Read": rows["read"], "Less: quarantined": rows["quarantined"]}
    if other := rows["read"] - rows["quarantined"] - rows["accepted"]:
        steps["Less: without a label yet"] = other
    steps["Accepted"] = rows["accepted"]
    if sides:
        jobs = {"Training rows": sides["training"]}
        jobs |= {} if shares_rows(result) else {"Validation rows": sides["validation"]}
        jobs |= {} if is_pooled(result) else {f"Audited, as {audited(result)}": sides["test"]}
        if unused := rows["accepted"] - sum(jobs.values()):
            steps["Less: outside the window, or sharing an id or a copy with another part of the split"] = unused
        steps |= jobs | ({"Of those, held out once and audited": sides["test"]} if is_pooled(result) else {})
    return Table(("Step", "Rows"), [(step, f"{count:,}") for step, count in steps.items()])
