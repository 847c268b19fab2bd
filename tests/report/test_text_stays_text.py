"""No name or value from the data becomes markup."""

import re
from html import unescape

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_stories import MARKUP, marked_up, of

from mlpipe.report.blocks import Bullets, Heading, Table, Text
from mlpipe.report.markdown import document
from mlpipe.report.run import run_documents, summary

VIEWER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SIGNS = [*"\\`*_[]()<>!|&;#~$-+=.:/@1a \n\t", "www.", "http://", "amp"]


def tags(html):
    return [tag for tag in re.findall(r"<(\w+)", html) if tag != "code"]


@of(marked_up)
def test_in_the_page(result):
    page = run_documents(result)["report.html"]
    assert not {"img", "script", "link", "iframe"} & set(tags(page))
    assert not re.search(r'href="[^#]', page)
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))
    for name in ("groups", "learning", "cohort", "data", "explanations", "card", "figures"):
        assert MARKUP in unescape(sections[name]) and MARKUP not in sections[name]


@of(marked_up)
def test_in_the_card_and_the_summary(result):
    for text, tables in ((run_documents(result)["model_card.md"], 3), (summary(result), 1)):
        html = VIEWER.render(text)
        assert set(tags(html)) <= {"h1", "h2", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
        assert (tags(html).count("h1"), tags(html).count("table")) == (1, tables)
        assert MARKUP in unescape(re.sub("</?code>", "", html))
        # Some viewers link any address that is not code.
        assert "x.invalid" not in re.sub("<code>.*?</code>", "", html)


@given(st.lists(st.sampled_from(SIGNS), min_size=1, max_size=12).map("".join).filter(str.strip))
@example("`www.a`")
@example("1) a\\|b")
@settings(max_examples=300)
def test_any_text_comes_back_as_it_was_written(text):
    html = VIEWER.render(document([Heading(text), Text(text), Bullets([text]), Table([text], [[text]])]))
    assert tags(html) == ["h2", "p", "ul", "li", "table", "thead", "tr", "th", "tbody", "tr", "td"]
    assert [unescape(line) for line in re.sub("<[^>]+>", "", html).split("\n") if line] == [" ".join(text.split())] * 5
