"""Draft a column of text that is mostly numbers: what its other cells mean, or that its numbers are codes."""

import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.data.names import numbers_are_names
from mlpipe.drafting.drafted import MOST_UNREADABLE, Drafted, share
from mlpipe.errors import listed
from mlpipe.io.cells import BLANKS

_CURRENCY = r"[A-Z]{1,2}\$|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|ZAR|Rs\.?|kr\.?"
_UNIT = (
    rf"^[<>=≤≥ ]*[-+(]?(?:(?P<before>{_CURRENCY})\pZ*-?[\d.,' ]+|[\d.,' ]*\d\pZ*(?P<after>[%‰°µ\pL/][^\s\\]{{0,15}}))$"
)
_NO_ANSWER = re.compile(
    r"(?i)(unknown|unk|missing|refused|declined|skipped|pending|tbd|not sure|no (answer|data|response)|dk"
    r"|(don.?t|do not) know|prefer not to \w+|not (applicable|available|answered|known|recorded|stated|asked|done))"
)
_CODED_WORDS = {"diag", "diagnosis", "dx", "icd", "procedure", "section", "version"}
_MANY_VALUES, _MOST_WORDS = 20, 12


def why_a_code(column: Drafted, texts: pa.Array) -> str | None:
    # Fixed-width exports pad ages and blood pressures too: many values of few digits.
    is_padded = len(texts.unique()) > _MOST_WORDS and share(texts, r"^0\d{3}") == 0
    if share(texts, r"^(0\d+|\d{16,})$") > 0 and share(texts, r"\d[.,]\d") == 0:
        if is_padded and share(texts, r"^\d{16}") == 0 and not numbers_are_names(column.name):
            return None
        return "leading zeros or many digits make it a code, not an amount"
    dotted = [text for text in texts.unique()[:5000].to_pylist() if re.fullmatch(r"\d+\.\d+", text)]
    if not dotted:
        return None
    words = set(column.words) - {"primary", "principal", "main", "secondary", "cm"}
    if column.is_named_as_code or (words and words <= _CODED_WORDS):
        return "by its name a code, not an amount"
    # Amounts that are padded with zeros all have the same width.
    if any(re.match(r"0\d", text) for text in dotted) and len(set(map(len, dotted))) > 1:
        return "leading zeros make it a code, not an amount"
    spellings = defaultdict(list)
    for text in dotted:
        spellings[float(text)].append(text)
    twins = [spelling for spelling in spellings.values() if len(spelling) > 1]
    # Files that write amounts with different decimals give twins too, but then nearly every amount has one.
    recur = len(dotted) < len(texts) / 10 and min(spellings) >= 1 and len(twins) <= len(spellings) / 2
    is_dense = len(spellings) > (max(spellings) - min(spellings)) / 2
    if twins and recur and not is_dense:
        return f"{' and '.join(sorted(twins[0]))} both occur, so it is a code, not an amount"
    return None


def find_unit(texts: pa.Array) -> str | None:
    """What most cells, or a fair share of many different numbers, have beside the number."""
    parts = pc.extract_regex(texts, _UNIT).drop_null()
    units = Counter(pc.binary_join_element_wise(*parts.flatten(), "").to_pylist())
    if not units:
        return None
    unit, count = units.most_common(1)[0]
    if re.fullmatch(r"[eE][+-]?\d+|st|nd|rd|th", unit) or (unit not in ("%", "‰") and re.match(r".?\d|[A-Z]$", unit)):
        return None
    if not _is_one_scale(texts, unit):
        return None
    values = len(texts.unique())
    is_usual = count >= len(texts) / 2 and values > 2
    return unit if is_usual or (values > _MANY_VALUES and count >= 0.6 * units.total()) else None


def _is_one_scale(texts: pa.Array, unit: str) -> bool:
    """Not so 12% beside 0.12, or 50k beside 50000."""
    marked, bare = (
        texts.filter(pc.match_substring(texts, unit)),
        texts.filter(pc.match_substring_regex(texts, r"^[\d.,]+$")),
    )
    if not len(bare):
        return True
    sizes = [
        np.median(
            [
                len(re.findall(r"\d+", cell)[0].lstrip("0"))
                for cell in cells[:1000].to_pylist()
                if re.search(r"\d", cell)
            ]
            or [0]
        )
        for cells in (marked, bare)
    ]
    return abs(sizes[0] - sizes[1]) <= 1 and (unit != "%" or bool(sizes[1]) or not sizes[0])


def try_number(column: Drafted, texts: pa.Array, unit: str | None) -> bool:
    """Make the column a number if it is one, with the words that stand for no value."""
    settings = {"type": "number", **({"unit": unit} if unit else {})}
    odd = Counter(column.odd_cells(settings))
    words = sorted(text for text in odd if not re.search(r"\d", text))
    others = Counter({text: count for text, count in odd.items() if text not in words})
    plain = sum(
        text not in odd and text.lower() not in BLANKS and not re.search(r"^[<>≤≥]|\+$", text)
        for text in texts.unique()[:5000].to_pylist()
    )
    is_varied = plain > _MANY_VALUES
    if not (is_varied and len(words) <= _MOST_WORDS):
        words = [word for word in words if _NO_ANSWER.fullmatch(word) or re.fullmatch(r"(?i)[+-]?inf(inity)?", word)]
        others = Counter({text: count for text, count in odd.items() if text not in words})
    is_few = others.total() <= MOST_UNREADABLE * len(texts) and (not others or plain > 2 * len(others))
    # V45.81 beside 250.01, or PC 17599 beside 113803, make a column one of codes.
    coded = sum(count for text, count in others.items() if re.match(r"[^\W\d]{1,4}\W{0,2}\d{2}|\d+[A-Z]\d*$", text))
    is_measured = is_varied and others.total() < len(texts) / 2 and coded <= MOST_UNREADABLE * len(texts)
    has_bounds = column.conformed(settings).bounded
    if not (is_few or is_measured) or plain < (3 if has_bounds else 1):
        if plain > 2:
            column.remarks.append(f"not taken as a number, for cells such as {shapes(list(odd)) or 'bands'}")
        return False
    words = [word for word in words if word.lower().lstrip("+-") not in ("inf", "infinity")]
    column.retype(**settings, **({"missing_values": words} if words else {}))
    column.remarks += [f"{listed(words)} taken to mean missing"] if words else []
    column.remarks += [f"read without its {unit}"] if unit else []
    column.remarks += ['a bound such as "> 89" is read as the next number beyond it'] if has_bounds else []
    return True


def shapes(cells: list[str]) -> str:
    """The commonest forms of these cells, without their digits, as a contract is shown to others."""
    forms = Counter(re.sub(r"\d", "#", cell[:20]) for cell in cells)
    return ", ".join(repr(form) for form, _ in forms.most_common(3))
