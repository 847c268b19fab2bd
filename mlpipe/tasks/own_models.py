"""The algorithm behind each entry under a contract's `models`."""

from mlpipe.contract.code import Code
from mlpipe.contract.model import Contract
from mlpipe.errors import UserCodeError
from mlpipe.estimators.base import Estimator
from mlpipe.estimators.score_column import ScoreColumn
from mlpipe.estimators.user_estimator import IncrementalUserEstimator, UserEstimator, build

_learns_in_blocks: dict[str, bool] = {}


def own_algorithm(contract: Contract, name: str) -> type[Estimator]:
    entry, directions = contract.models[name], contract.directions
    if entry.score:
        # It reads nothing but its column, so only a monotone column that it is derived from can move it the wrong way.
        behind = set(contract.with_inputs([entry.score])) & set(directions)
        keeps = entry.score in directions or not behind
        settings = {"column": entry.score, "direction": directions.get(entry.score, 0), "keeps_monotone": keeps}
        return type(name, (ScoreColumn,), settings)
    code = contract.code[str(entry.estimator)]
    promised = {column: sign for column, sign in directions.items() if column in contract.features}
    return type(
        name,
        (IncrementalUserEstimator if _has_partial_fit(code) else UserEstimator,),
        {
            "code": code,
            "types": {feature: column.type for feature, column in contract.features.items()},
            "directions": promised if entry.keeps_monotone else {},
            "keeps_monotone": entry.keeps_monotone,
            "row_limit": entry.max_rows,
        },
    )


def _has_partial_fit(code: Code) -> bool:
    if (key := repr(code)) not in _learns_in_blocks:
        try:
            _learns_in_blocks[key] = hasattr(build(code), "partial_fit")
        except UserCodeError:  # The fit meets it again, and fails only this candidate.
            return False
    return _learns_in_blocks[key]
