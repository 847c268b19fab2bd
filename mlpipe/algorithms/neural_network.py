"""A multilayer perceptron. Its weights are averaged over recent steps, and it stops early on the validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from mlpipe.algorithms.base import Algorithm, Batch, Lesson, rows_within
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0, out=x), "tanh": np.tanh, "logistic": expit, "identity": lambda x: x}
_PARAMETERS = {"hidden_layer_sizes", "activation", "alpha", "batch_size", "learning_rate_init", "max_iter"}
_STEPS_A_ROUND = 40
_ROUNDS_OF_PATIENCE = 4
_ROWS_AT_ONCE = 4096
_ROWS_TO_CHECK = 10_000


@stored
@dataclass(frozen=True)
class Network:
    layers: list[np.ndarray]
    """Each layer's weights, then each layer's biases."""
    activation: str
    center: float
    scale: float

    def margins(self, x: Encoded) -> np.ndarray:
        matrix = x.for_linear(tamed=True)
        pieces = [matrix[start : start + _ROWS_AT_ONCE] for start in range(0, len(x), _ROWS_AT_ONCE)]
        return np.vstack([self.forward(piece.astype(np.float64)) for piece in pieces]) * self.scale + self.center

    def forward(self, x: np.ndarray) -> np.ndarray:
        depth = len(self.layers) // 2
        for layer in range(depth):
            x = (_ACTIVATIONS[self.activation](x) if layer else x) @ self.layers[layer] + self.layers[depth + layer]
        return x

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _defaults(rows: int) -> dict[str, Any]:
    batch = int(np.clip(rows / 25, 32, 512))
    return {
        "hidden_layer_sizes": [64, 32],
        "activation": "relu",
        "batch_size": batch,
        "learning_rate_init": 0.004,
        # scikit-learn divides the penalty by the batch's rows; this eases it as the rows grow.
        "alpha": round(batch * (4 / rows + 1e-4), 6),
    }


def fit(lesson: Lesson) -> tuple[Network, dict[str, Any]]:
    """`max_iter` counts passes over the rows, and may be a fraction."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    rows, start = lesson.rows, lesson.start
    params = _defaults(len(rows) * lesson.blocks) | lesson.params
    setup = {name: value for name, value in params.items() if name != "max_iter"}
    # The rows come in a random order already.
    model = (MLPClassifier if lesson.classes else MLPRegressor)(shuffle=False, random_state=lesson.seed, **setup)
    center, scale = (start.center, start.scale) if start else lesson.target_scale()
    x = np.ascontiguousarray(rows.x.for_linear(tamed=True))
    y = rows.y if lesson.classes else ((rows.y - center) / scale).astype(np.float32)
    weight = rows.weight.astype(np.float32)
    classes = {"classes": np.arange(lesson.classes)} if lesson.classes else {}
    if start:
        model.partial_fit(x[:2], y[:2], **classes)
        for layer, learned in zip(model.coefs_ + model.intercepts_, start.layers, strict=True):
            layer[:] = learned

    size = min(len(x), _STEPS_A_ROUND * params["batch_size"])
    passes = params.get("max_iter", 1 if start else np.clip(1.2e6 / len(x), 3, 60))
    stops_early = lesson.check is not None and "max_iter" not in params and lesson.blocks == 1 and not start
    loss_of = _loss_on(lesson.check[:_ROWS_TO_CHECK], lesson.classes) if lesson.check and stops_early else None
    network, best, best_loss, best_round = start, start, np.inf, 0
    for round_ in range(1, int(np.ceil(passes * len(x) / size - 1e-3)) + 1):
        chosen = np.arange((round_ - 1) * size, round_ * size) % len(x)
        model.partial_fit(x[chosen], y[chosen], sample_weight=weight[chosen], **classes)
        latest = model.coefs_ + model.intercepts_
        step = max(0.15, 3 / (round_ + 2)) if not start else 0.15
        layers = [
            old + step * (new - old) for old, new in zip(network.layers if network else latest, latest, strict=True)
        ]
        network = Network(layers, params["activation"], center, scale)
        loss = loss_of(network) if loss_of else -round_
        if loss < best_loss - 1e-4:
            best, best_loss, best_round = network, loss, round_
        elif round_ - best_round >= _ROUNDS_OF_PATIENCE:
            break
    return best, params | {"max_iter": round(best_round * size / len(x), 4)}


def _loss_on(check: Batch, classes: int) -> Any:
    x = check.x.for_linear(tamed=True)

    def loss(network: Network) -> float:
        raw = network.forward(x)
        if not classes:
            losses = (raw[:, 0] - (check.y - network.center) / network.scale) ** 2
        elif classes == 2:
            losses = np.logaddexp(0, np.where(check.y, -raw[:, 0], raw[:, 0]))
        else:
            losses = logsumexp(raw, axis=1) - raw[np.arange(len(x)), check.y]
        return float(np.log(np.average(losses, weights=check.weight) + 1e-3))

    return loss


NEURAL_NETWORK = Algorithm(
    fit,
    parameters=lambda classes: _PARAMETERS,
    block_rows=rows_within(48e6, most=700_000),
    past_one_block="continue",
    updates=True,
    explanation="feature importance",
    slowness=2.5,
    search_space={
        "hidden_layer_sizes": [[32], [128], [128, 64], [256, 128]],
        "alpha": [1e-4, 1e-2, 0.1, 1],
        "learning_rate_init": [0.001, 0.003, 0.01],
    },
)
