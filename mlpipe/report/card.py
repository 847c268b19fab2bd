"""What the model card says. The page and the Markdown file both show these blocks."""

from collections.abc import Callable, Iterable, Iterator

from mlpipe.auditing.wording import is_too_small, unproven_text
from mlpipe.data.groups import group_name
from mlpipe.errors import listed
from mlpipe.report import averages, cohort, layout, split, story
from mlpipe.report.blocks import Block, Bullets, Heading, Table, Text, capped
from mlpipe.report.layout import Entry, capital, metric_text, spoken, with_interval

_MOST_NAMES, _MOST_GROUPS, _MOST_INTERSECTIONS = 30, 30, 10
_TARGET_IS = {"anomaly": "It is audited by {}, and does not learn from it.", "decision": "It acts to raise {}."}


def model_card(result: Entry) -> list[Block]:
    """A part with nothing to say is left out."""
    parts: dict[str, Callable[[Entry], Iterable[Block]]]
    parts = {"Status": _status, "Intended use": _use, "Data and exclusions": _data}
    if story.chosen(result):
        parts |= {
            "The model": _model,
            "How the threshold was chosen": _threshold,
            f"Results on the {split.audited(result)}": _results,
            "Internal and external validation": cohort.internal_and_external,
            "Results by group": _groups,
            "Unproven groups": _unproven,
            "Waivers": _waivers,
            "Repair": _repair,
            "Training rows in the model": _privacy,
        }
    filled = {title: list(part(result)) for title, part in parts.items()}
    return [block for title, blocks in filled.items() if blocks for block in (Heading(title), *blocks)]


def _status(result: Entry) -> Iterator[Block]:
    unproven = f" {result['audit']['sentence']}" if result["audit"].get("unproven") else ""
    yield Text(f"{story.headline(result).title}.{unproven} {story.in_use(result)}")
    yield from (Text(alarm, is_loud=True) for alarm in story.alarms(result))
    yield from (Text(caution, is_loud=True) for caution in story.cautions(result))
    yield Text(f"This run's decision: {story.reason(result)}")
    if story.chosen(result) and not result.get("registered_version"):
        yield Text("This card describes the candidate of this run, which was not put to use.")


def _use(result: Entry) -> Iterator[Block]:
    contract = result["contract"]
    yield Text(contract["intended_use"].strip() or "Not stated. Write it in the contract, as intended_use.")
    target = (
        ""
        if contract["target"] is None
        else " " + _TARGET_IS.get(contract["task"], "It predicts {}.").format(contract["target"])
    )
    positive = "" if contract["positive"] is None else f" The positive class is {contract['positive']}."
    yield Text(f"The task is {contract['task']}.{target}{positive}")


def _data(result: Entry) -> Iterator[Block]:
    quality, contract = result["quality"], result["contract"]
    facts = [
        f"Source: {contract['data']}. Files: {len(quality['files']):,}. Data version: {story.data_version(quality)}.",
        f"Snapshot of the data and the contract: {result['snapshot']}.",
    ]
    if result.get("split"):
        facts.append(split.description(result))
    broken = sorted((rule for rule in quality["rules"] if rule["scope"] == "row"), key=lambda rule: -rule["broken"])
    facts += capped(
        [f"Rows excluded by “{rule['rule']}”: {rule['broken']:,}." for rule in broken if rule["broken"]], 10
    )
    facts += capped([f"{file['name']} is rejected: {file['reason']}" for file in result["rejected_files"]], 10)
    yield Bullets([*facts, *capped(result["notes"], 10)])
    yield split.flow(result)


def _model(result: Entry) -> Iterator[Block]:
    line, contract = story.chosen(result) or {}, result["contract"]
    settings = listed((f"{name} = {value}" for name, value in line["parameters"].items()), _MOST_NAMES)
    facts = {
        "Algorithm": f"{spoken(line['algorithm'])}, fitted on {line['rows_used']:,} rows",
        "Settings": settings,
        "Features": listed(contract["features"], _MOST_NAMES),
        "Not used as features": listed(contract["not_features"], _MOST_NAMES),
        "Made by": f"mlpipe {contract['mlpipe']}, run {result['run']}, seed {contract['seed']}",
    }
    yield Bullets([f"{title}: {fact}." for title, fact in facts.items() if fact])
    if line.get("holds_code"):
        yield Text(
            "This model holds code that the contract named, and loading it runs that code. "
            "Load it only from a store that you trust.",
            is_loud=True,
        )


def _threshold(result: Entry) -> Iterator[Block]:
    decision = (story.chosen(result) or {})["decision"]
    if "positive" in decision:
        repair = result.get("repair") or {}
        yield Text(
            f"A row is called {decision['positive']} when its calibrated probability is {decision['threshold']:.4g} or "
            f"more. {_threshold_origin(result)}{' The repair then moves this threshold for some rows.' * bool(repair)}"
        )
        if thresholds := repair.get("thresholds"):
            rows = [(each["name"], f"{each['threshold']:.4g}") for each in thresholds[:_MOST_GROUPS]]
            yield Table(("Group", "Threshold"), rows)
            cut = f"{len(rows):,} of {len(thresholds):,} are shown. " * (len(rows) < len(thresholds))
            yield Text(f"{cut}A group value that training did not see does not move the threshold.")
    elif "threshold" in decision:
        yield Text(
            f"A row is flagged when its score is above {decision['threshold']:.4g}. This was set on "
            f"{split.chosen_on(result)}, to flag the contract's alert budget. No label had a part in it."
        )
    elif "classes" in decision:
        repair = ", after the repair's adjustment" if result.get("repair") else ""
        yield Text(f"There is no threshold: the prediction is the likeliest class{repair}.")


def _threshold_origin(result: Entry) -> str:
    point = result["contract"]["operating_point"]
    if point.get("threshold"):
        return "The contract fixes it."
    if costs := point.get("costs"):
        missed, false = costs["false_negative"], costs["false_positive"]
        return f"It has the lowest expected cost when a missed positive costs {missed:g} and a false alarm {false:g}."
    aim = "the best sum of sensitivity and specificity"
    for floor, other in (("sensitivity", "specificity"), ("specificity", "sensitivity")):
        if (least := point[f"min_{floor}"]) is not None:
            aim = f"the best {other} at a {floor} of at least {100 * least:g}%, with a margin for chance"
    apart = f"The {split.audited(result)} had no part in it."
    if split.is_pooled(result):
        apart = "For the audit, each fold was given a threshold that was chosen without its rows."
    return f"The threshold was chosen on {split.chosen_on(result)}, aiming at {aim}. {apart}"


def _results(result: Entry) -> Iterator[Block]:
    if test := result.get("test"):
        overall = result["audit"].get("overall", {})
        count = overall.get("n", test["rows"])
        sample = f" Figures that the audit lacks are of a random {test['rows']:,} of them." * (test["rows"] < count)
        yield Text(f"Measured on {count:,} rows.{sample} In brackets is the 95% interval. {story.weights_note(result)}")
        rows = [(story.metric_title(result, name), metric_text(name, entry)) for name, entry in test["metrics"].items()]
        keys = [key for key in ("calibration_slope", "calibration_intercept") if overall.get(key)]
        rows += [(capital(spoken(key)), with_interval(overall[key])) for key in keys]
        yield Table(("Metric", "Value"), rows)


def _groups(result: Entry) -> Iterator[Block]:
    audit = result["audit"]
    yield Text(audit["sentence"])
    if view := averages.view_of(audit):
        table = averages.table(view, _MOST_GROUPS)
        yield from (table, Text(f"On all {split.audited(result)}. {averages.caption(view, table)}".strip()))
    sections = layout.sections(audit, _MOST_GROUPS, _MOST_INTERSECTIONS) if view is not audit else []
    if sections:
        measures = layout.HEADLINES[audit["kind"]]
        rows = [_group_row(group, audit["kind"], section.note) for section in sections for group in section.groups]
        yield Table(("Group", "Rows", *measures.values(), "Verdict"), rows)
    if hidden := sum(section.hidden for section in sections):
        yield Text(f"And {hidden:,} more group{'s' * (hidden > 1)}, none with a worse verdict. All are in result.json.")


def _group_row(group: Entry, kind: str, note: str) -> list[str]:
    name = group["name"] + (f" (weakest class: {group['class']})" if "class" in group else "")
    figures = [with_interval(group[measure], is_rate=kind != "errors") for measure in layout.HEADLINES[kind]]
    figures = ["too few"] * len(figures) if is_too_small(group) else figures
    return [name, f"{group['n']:,}", *figures, layout.status(group) + f" ({note})" * bool(note)]


def _unproven(result: Entry) -> Iterator[Block]:
    if result["audit"]["verdict"] != "not_audited":
        texts = capped([f"{unproven_text(group)}." for group in result["audit"]["unproven"]], _MOST_NAMES)
        texts += filter(None, [layout.open_intersections(result["audit"])])
        yield Bullets(texts) if texts else Text("None among those that gate.")


def _waivers(result: Entry) -> Iterator[Block]:
    """Those that the contract holds, then the failures that they let through."""
    waivers, failures = result["contract"]["fairness"]["waivers"], result["audit"]["failures"]
    if not waivers:
        yield Text("None.")
        return
    yield Bullets([f"{group_name(waiver['where'])}: {waiver['reason']}" for waiver in waivers])
    waived = [f"{capital(failure['text'])}." for failure in failures if failure["waiver"]]
    yield Text("They let these failures through:" if waived else "No failure in this run needed them.")
    if waived:
        yield Bullets(capped(waived, _MOST_NAMES))


def _repair(result: Entry) -> Iterator[Block]:
    if result.get("repair"):
        yield Text(story.repair_text(result))
        yield Text(f"Without the repair, on the same rows — {result['repair']['audit_before']['sentence']}")
    else:
        yield Text(f"None. {story.repairs_tried(result)}")


def _privacy(result: Entry) -> Iterator[Block]:
    if (story.chosen(result) or {})["holds_rows"]:
        is_teams = (story.chosen(result) or {}).get("holds_code")
        holds = "Its estimator is the team's own, and may hold" if is_teams else "The saved model holds"
        yield Text(f"{holds} training rows. Protect it as you protect the data.", is_loud=True)
    else:
        yield Text("The saved model holds no training rows. It does hold what it learned, such as category names.")
    holders = [line for line in result["candidates"] if line.get("holds_rows")]
    if others := [spoken(line["algorithm"]) for line in holders if not (line["chosen"] or line.get("private"))]:
        yield Text(
            f"These other candidates, saved in MLflow, hold training rows, or may: {listed(others, _MOST_NAMES)}."
        )
