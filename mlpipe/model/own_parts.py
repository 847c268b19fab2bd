"""The parts of a fitted model that are the user's own: estimators and score columns, alone or in a blend."""

from dataclasses import replace

from mlpipe.estimators.base import Fitted
from mlpipe.estimators.blend import Blend
from mlpipe.estimators.score_column import Score
from mlpipe.estimators.user_model import UserModel


def members_of(fitted: Fitted) -> list[Fitted]:
    return fitted.members if isinstance(fitted, Blend) else [fitted]


def user_estimators(fitted: Fitted) -> list[UserModel]:
    return [member for member in members_of(fitted) if isinstance(member, UserModel)]


def score_columns(fitted: Fitted) -> list[str]:
    return [member.column for member in members_of(fitted) if isinstance(member, Score)]


def columns_kept_for(fitted: Fitted) -> list[str]:
    """Those that it takes as they are cast."""
    return [*score_columns(fitted), *(name for model in user_estimators(fitted) for name in model.layout.types)]


def stored_form(fitted: Fitted) -> Fitted:
    if isinstance(fitted, Blend):
        return replace(fitted, members=list(map(stored_form, fitted.members)))
    return fitted.as_stored if isinstance(fitted, UserModel) else fitted
