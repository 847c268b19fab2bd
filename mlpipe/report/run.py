"""The documents of one run, all made from its JSON."""

from mlpipe.report import cohort, leaderboard, markdown, split, story, tree
from mlpipe.report.blocks import Block, Bullets, Heading, Text, capped
from mlpipe.report.card import model_card
from mlpipe.report.layout import Entry
from mlpipe.report.pages import render


def run_documents(result: Entry) -> dict[str, str]:
    card = model_card(result)
    page = render(
        "run_report.html",
        result=result,
        audit=result["audit"],
        chosen=story.chosen(result),
        card=card,
        story=story,
        split=split,
        cohort=cohort,
        leaderboard=leaderboard,
        tree=tree,
    )
    return {
        "report.html": page,
        "model_card.md": markdown.document([Heading(f"Model card: {result['name']}", 1), *card]),
    }


def report_title(result: Entry) -> str:
    """A run that wrote no report points to an earlier one."""
    return "Report" if "mlflow" in result else "Earlier report"


def summary(result: Entry) -> str:
    """Short Markdown, also for a run that trained nothing."""
    rows = result["rows"]
    facts = [
        story.in_use(result),
        result["audit"].get("sentence"),
        rows and f"Rows: {rows['read']:,} read, {rows['accepted']:,} accepted, {rows['quarantined']:,} quarantined.",
        *capped([f"{file['name']} is rejected: {file['reason']}" for file in result["rejected_files"]], 5),
        result["report"] and f"{report_title(result)}: {result['report']}",
    ]
    blocks: list[Block] = [Heading(f"{result['name']}: {story.headline(result).title}", 1)]
    blocks += [Text(text, is_loud=True) for text in (*story.alarms(result), *story.cautions(result))]
    blocks += [Text(story.reason(result)), Bullets([fact for fact in facts if fact])]
    if result.get("advice"):
        blocks += [Heading("What you can change"), Bullets(result["advice"])]
    if result["candidates"]:
        blocks += [Heading(f"Candidates, {split.in_validation(result)}"), leaderboard.brief(result)]
    return markdown.document(blocks)
