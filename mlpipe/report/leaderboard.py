"""How the candidates' figures are spelled."""

from mlpipe.report.blocks import Table
from mlpipe.report.layout import Entry, amount, capital, metric_text, spoken
from mlpipe.report.split import shares_rows


def brief(result: Entry) -> Table:
    def row(line: Entry) -> list[str]:
        name = spoken(line["algorithm"]) + (" (chosen)" if line["chosen"] else "")
        figure = metric_text(result["metric"], line.get("intervals", {}).get(result["metric"]))
        return [name, figure, f"{line['rows_used']:,}", spoken(line["verdict"])]

    head = ("Algorithm", capital(spoken(result["metric"])), "Rows used", "Gate")
    return Table(head, [row(line) for line in result["candidates"]])


def why_not_the_best(result: Entry) -> str:
    if result["chosen"] == result["best"] or result.get("repair"):
        return ""
    best = next(line for line in result["candidates"] if line["algorithm"] == result["best"])
    also = "the subgroup gate" + " and simplicity" * (result["contract"].get("prefer") == "simple")
    why = "it fails the subgroup gate on these rows" if best["verdict"] == "fail" else f"the choice also weighs {also}"
    return f"The best by {spoken(result['metric'])}, {spoken(result['best'])}, was passed over: {why}."


def rows_note(result: Entry, line: Entry) -> str:
    """How the rows that a candidate learned from differ from the training rows."""
    offered = _rows_offered(result)
    if line["updated"]:
        return "updated"
    if result["contract"]["task"] == "association":
        return "every basket"
    if line["rows_used"] < offered:
        return "a sample"
    return "refitted" if line["rows_used"] > offered else ""


def rows_notes(result: Entry, lines: list[Entry]) -> list[str]:
    """What each note in the table means."""
    meanings = {
        "a sample": f"Learned from a sample of the {_rows_offered(result):,} rows",
        "updated": "Not fitted afresh, but an earlier run's fit updated with the new rows",
        "every basket": "Mined again from every basket, after its figures were measured without the held-out ones",
        "refitted": "Fitted again after it was chosen, on the validation rows too",
    }
    names = {
        note: [spoken(line["algorithm"]) for line in lines if rows_note(result, line) == note] for note in meanings
    }
    return [f"{meaning}: {'; '.join(names[note])}." for note, meaning in meanings.items() if names[note]]


def _rows_offered(result: Entry) -> int:
    split = result["split"]
    is_apart = split["folds"] > 1 and not shares_rows(result)
    return int(split["rows"]["training"] + split["rows"]["validation"] * is_apart)


def size(count: int) -> str:
    """
    >>> [size(count) for count in (950, 383_293, 12_400_000)]
    ['0.95 kB', '383 kB', '12.4 MB']
    """
    return f"{amount(count / 1e3)} kB" if count < 1e6 else f"{amount(count / 1e6)} MB"
