"""A decision tree's explanation as rules."""

from mlpipe.report.layout import Entry


def rules(node: Entry) -> list[tuple[list[str], Entry]]:
    """Each leaf below this node, from left to right, with the conditions that lead to it."""
    if not node["children"]:
        return [([], node)]
    return [([child["condition"], *path], leaf) for child in node["children"] for path, leaf in rules(child)]
