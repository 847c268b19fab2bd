"""Blocks as Markdown, in which no value can become a link, an image, a table or HTML."""

import re
from collections.abc import Iterable

from mlpipe.report.blocks import Block, Bullets, Heading, Table, Text

_WORD_OR_SIGN = re.compile(r"[\w./:@%?=+-]+|[^ ]")
_LIKE_AN_ADDRESS = re.compile(r"//|@|www\.|\w\.[^\W\d]{2}", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_BLOCK = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+>]))")
_ENTITIES = {"<": "&lt;", "&": "&amp;"}


def document(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def plain(text: str) -> str:
    r"""One line that is shown as it is written.

    >>> print(plain("1. *a* <b> | roc_auc\nsee www.example.org"))
    1\. \*a\* &lt;b> \| roc_auc see `www.example.org`
    """
    return _STARTS_A_BLOCK.sub(r"\g<0>\\", _WORD_OR_SIGN.sub(_escaped, " ".join(text.split())))


def _escaped(match: re.Match[str]) -> str:
    word = match[0]
    if _LIKE_AN_ADDRESS.search(word):  # Many viewers link a bare address however it is escaped, but never in code.
        address = word.rstrip(".:")
        return f"`{address}`{word[len(address) :]}"
    return _ENTITIES.get(word) or _MARKUP.sub(r"\\\g<0>", word)


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {plain(text)}"
        case Text(text, is_loud):
            return f"**Warning:** {plain(text)}" if is_loud else plain(text)
        case Bullets(items):
            return "\n".join(f"- {plain(item)}" for item in items)
        case Table(head, rows):
            lines = [map(plain, head), ["---"] * len(head), *(map(plain, row) for row in rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
