"""Settle which class each label and prediction stands for. Whatever is unclear is refused, never guessed."""

from collections.abc import Iterable
from dataclasses import dataclass

from mlpipe.auditing.from_file.question import Question
from mlpipe.auditing.from_file.survey import Survey
from mlpipe.data.groups import in_order
from mlpipe.errors import InputError
from mlpipe.io.cells import BLANKS
from mlpipe.io.labels import label_key
from mlpipe.settings import Scalar


@dataclass(frozen=True)
class Classes:
    """From a label's key to its class; with two, 1 is the positive. A key that is not listed means missing."""

    actual: dict[str, int]
    predicted: dict[str, int]
    names: list[str] | None = None
    """Only for several classes."""


def settle_classes(question: Question, survey: Survey) -> Classes:
    if not survey.counts[question.label]:
        raise InputError(f"column {question.label!r} is empty in every row. Name the column of true outcomes.")
    if question.positive is None:
        return _several(question, survey)
    actual = _two_labels(question, survey)
    return Classes(actual, _two_predictions(question, survey, actual) if question.prediction else {})


def _two_labels(question: Question, survey: Survey) -> dict[str, int]:
    found, positive = _commonest_first(survey, question.label), str(label_key(question.positive))
    if positive not in found:
        raise InputError(
            f"the positive value {question.positive!r} never occurs in column {question.label!r}, "
            f"which holds {survey.shown(found)}. Give one of those as --positive."
        )
    named, others = _keys(question.negative), [key for key in found if key != positive]
    # "none" or "-" may be the name of the other class, but not where another value is there for that.
    negatives = [key for key in others if key not in BLANKS or key in named] or others
    if not negatives:
        raise InputError(f"every label in {question.label!r} is positive. An audit needs rows of both classes.")
    if not set(negatives) <= named and (named or len(negatives) > 1):
        raise InputError(
            f"besides the positive value, column {question.label!r} holds {survey.shown(negatives)}. Name each "
            "negative one with --negative and each that means unknown with --missing-value, "
            "or leave out --positive to audit every class."
        )
    return {**dict.fromkeys([*negatives, *named], 0), positive: 1}


def _two_predictions(question: Question, survey: Survey, actual: dict[str, int]) -> dict[str, int]:
    found, positives = _commonest_first(survey, str(question.prediction)), _keys(question.predicted_positive)
    holds = f"column {question.prediction!r} holds {survey.shown(found)}"
    if not positives <= set(found):
        raise InputError(f"{holds}, but not {survey.shown(sorted(positives - set(found)))}. Fix --predicted-positive.")
    if positives:
        return {key: int(key in positives) for key in found if key in positives or key in actual or key not in BLANKS}
    if any(key not in actual and key not in BLANKS for key in found):
        raise InputError(
            f"the predictions are not spelled like the labels: {holds}, and {question.label!r} holds "
            f"{survey.shown(list(actual))}. Name the predictions that mean positive with --predicted-positive or, "
            "if they are scores, use --score with --threshold."
        )
    return actual


def _several(question: Question, survey: Survey) -> Classes:
    labels, guesses = (set(survey.counts[str(name)]) for name in (question.label, question.prediction))
    missing = BLANKS - (labels & guesses)
    labels, guesses = labels - missing, guesses - missing
    if len(labels) <= 2:
        raise InputError(
            f"column {question.label!r} holds {survey.shown(sorted(labels))}. "
            "Say which label counts as positive, with --positive."
        )
    if guesses - labels and (labels - guesses or len(guesses - labels) > len(labels)):
        raise InputError(
            f"the predictions are not spelled like the labels: only {question.prediction!r} holds "
            f"{survey.shown(sorted(guesses - labels))}. Spell both columns alike or, "
            "for a predicted amount, add --task regression."
        )
    keys = in_order(question.label, labels | guesses)
    places = {key: place for place, key in enumerate(keys)}
    return Classes(places, places, [survey.spellings[key] for key in keys])


def _commonest_first(survey: Survey, column: str) -> list[str]:
    return [key for key, _ in survey.counts[column].most_common()]


def _keys(values: Iterable[Scalar]) -> set[str]:
    return {str(label_key(value)) for value in values}
