"""Texts and lists of items as hashed tokens. The work is done on arrays of characters, so it suits any script."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BITS = 20
WORD_BUCKETS = 2**_BITS
"""Whole words and items fall below this, and stems and pairs of words above it."""
BUCKETS = 2 * WORD_BUCKETS
_STEM_LETTERS = 4
_BYTES_AT_ONCE = 30_000
_SPACE, _LETTER, _ALONE = 0, 1, 2
# Scripts written without spaces. Each character is a word, so that pairs of words are pairs of characters.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
# Saved models depend on these.
_SCRAMBLE, _PAIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_BY_PLACE = np.cumprod(np.full(64, 0xD6E8FEB86659FD93, np.uint64))


@dataclass(frozen=True)
class Tokens:
    """The words or items of some rows, in order."""

    text: str
    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray
    hashes: np.ndarray
    stems: np.ndarray | None
    """Hashes of each word's first letters, or of a number's length. Items have none."""

    def spelling(self, token: int) -> str:
        return self.text[self.starts[token] : self.ends[token]]

    def word_buckets(self) -> np.ndarray:
        return _bucket(self.hashes)

    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the bucket of every word, stem and pair of neighbouring words."""
        if self.stems is None:
            return self.rows, self.word_buckets()
        paired = np.flatnonzero(self.rows[1:] == self.rows[:-1])
        others = np.concatenate([self.stems, self.hashes[paired] * _PAIR + self.hashes[paired + 1]])
        rows = np.concatenate([self.rows, self.rows, self.rows[paired]])
        return rows, np.concatenate([self.word_buckets(), _bucket(others) + WORD_BUCKETS])


def in_pieces(values: pa.Array) -> Iterator[pa.Array]:
    """Tokenising takes many times the memory of the text. That of a few rows fits the processor's cache."""
    sizes = pc.binary_length(values) if pa.types.is_string(values.type) else pc.list_value_length(values)
    total = np.cumsum(sizes.fill_null(0).to_numpy(), dtype=np.int64)
    cuts = [0, *(np.flatnonzero(np.diff(total // _BYTES_AT_ONCE)) + 1), len(values)]
    return (values[start:end] for start, end in pairwise(cuts))


def tokenise(values: pa.Array) -> Tokens:
    """Words are runs of letters and digits, in any case. Each sign or emoji is a word too.

    >>> tokens = tokenise(pa.array(["WIN £100!", None, "你好"]))
    >>> [tokens.spelling(place) for place in range(len(tokens.rows))], tokens.rows.tolist()
    (['win', '£', '100', '!', '你', '好'], [0, 0, 0, 0, 2, 2])
    """
    return _words(values) if pa.types.is_string(values.type) else _items(values)


def _words(values: pa.Array) -> Tokens:
    text, characters, ends_of_rows = _joined(values)
    kinds = _ASCII_KINDS.take(characters, mode="clip")
    beyond = np.flatnonzero(characters >= len(_ASCII_KINDS))
    present, places = np.unique(characters[beyond], return_inverse=True)
    kinds[beyond] = np.array([_kind(character) for character in present.tolist()], np.uint8)[places]
    is_letter, is_shown = kinds == _LETTER, kinds != _SPACE
    joined = is_letter[1:] & is_letter[:-1]
    starts = np.flatnonzero(is_shown & ~np.append(False, joined))
    ends = np.flatnonzero(is_shown & ~np.append(joined, False)) + 1
    sums = _running_hashes(characters, starts)
    before, first = sums.take(starts), characters.take(starts)
    stems = sums.take(np.minimum(ends, starts + _STEM_LETTERS)) - before
    numbers = np.flatnonzero((first >= ord("0")) & (first <= ord("9")))
    stems[numbers] = ends[numbers] - starts[numbers]
    rows = np.repeat(np.arange(len(values)), np.diff(np.searchsorted(starts, ends_of_rows), prepend=0))
    return Tokens(text, starts, ends, rows, sums.take(ends) - before, stems)


def _items(values: pa.Array) -> Tokens:
    text, characters, ends = _joined(values.flatten())
    starts = np.append(0, ends + 1)[:-1]
    rows = np.repeat(np.arange(len(values)), pc.list_value_length(values).fill_null(0))
    sums = _running_hashes(characters, starts)
    return Tokens(text, starts, ends, rows, sums[ends] - sums[starts], None)


def _joined(values: pa.Array) -> tuple[str, np.ndarray, np.ndarray]:
    """All the texts with a space after each, that text's characters, and where those spaces are."""
    texts = [unicodedata.normalize("NFKC", text or "").casefold() for text in values.to_pylist()]
    text = " ".join([*texts, ""])
    ends = np.cumsum([len(text) + 1 for text in texts], dtype=np.intp) - 1
    return text, np.frombuffer(text.encode("utf-32-le"), "<u4"), ends


@cache
def _kind(code: int) -> int:
    character = chr(code)
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return _SPACE
    is_unspaced = unicodedata.name(character, "").startswith(_UNSPACED)
    return _LETTER if category[0] in "LMN" and not is_unspaced else _ALONE


_ASCII_KINDS = np.array([_kind(code) for code in range(128)], np.uint8)


def _running_hashes(characters: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sums such that `sums[end] - sums[start]` is a hash of a token, or of its beginning, wherever it stands."""
    steps = np.ones(len(characters), np.uint8)  # Their sums wrap around at a multiple of 64.
    steps[starts] = 1 - np.diff(starts, prepend=0)
    steps[starts[:1]] -= 1
    places = np.cumsum(steps, dtype=np.uint8) & 63
    return np.cumulative_sum(_BY_PLACE.take(places) * characters, include_initial=True)


def _bucket(hashes: np.ndarray) -> np.ndarray:
    return (((hashes ^ (hashes >> 31)) * _SCRAMBLE) >> (64 - _BITS)).astype(np.int32)
