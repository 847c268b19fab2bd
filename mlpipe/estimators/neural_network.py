"""A multilayer perceptron. Its weights are averaged over recent steps, and it stops early on the validation rows."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from scipy.special import expit

from mlpipe.estimators.base import Batch, IncrementalEstimator, mean_loss
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0, out=x), "tanh": np.tanh, "logistic": expit, "identity": lambda x: x}
_STEPS_A_ROUND = 40
_ROUNDS_OF_PATIENCE = 4
_AVERAGING_STEP = 0.15
_FEWEST_PASSES = 3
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


def _until_no_better(
    networks: Iterator[tuple[int, Network]], loss_of: Callable[[Network], float]
) -> tuple[int, Network]:
    best_round, best = next(networks)
    best_loss = loss_of(best)
    for round_, network in networks:
        if (loss := loss_of(network)) < best_loss - 1e-4:
            best_round, best, best_loss = round_, network, loss
        elif round_ - best_round >= _ROUNDS_OF_PATIENCE:
            break
    return best_round, best


def _loss_on(check: Batch, classes: int) -> Callable[[Network], float]:
    x = check.x.for_linear(tamed=True)

    def loss(network: Network) -> float:
        y = check.y if classes else (check.y - network.center) / network.scale
        return float(np.log(mean_loss(network.forward(x), y, check.weight, classes) + 1e-3))

    return loss


class NeuralNetwork(IncrementalEstimator):
    uses_eval_set = True
    block_cells, block_rows, priority = 48e6, 700_000, 2.5
    parameters = {"hidden_layer_sizes", "activation", "alpha", "batch_size", "learning_rate_init", "max_iter"}
    search_space = {
        "hidden_layer_sizes": [[32], [128], [128, 64], [256, 128]],
        "alpha": [1e-4, 1e-2, 0.1, 1],
        "learning_rate_init": [0.001, 0.003, 0.01],
    }

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Network, dict[str, Any]]:
        """`max_iter` counts passes over the rows, and may be a fraction."""
        size = len(rows)
        params = _defaults(size * self.n_blocks) | self.params
        rows_a_round = min(size, _STEPS_A_ROUND * params["batch_size"])
        passes = params.get("max_iter", 1 if self.init else np.clip(1.2e6 / size, _FEWEST_PASSES, 60))
        most_rounds = max(1, int(np.ceil(passes * size / rows_a_round - 0.01)))
        networks = enumerate(islice(self._rounds(rows, params, rows_a_round), most_rounds), 1)
        # Blocks so large that they get the fewest passes cannot overfit, and should not have rows left out.
        may_stop = not self.init and (self.n_blocks == 1 or passes > _FEWEST_PASSES)
        if eval_set and may_stop and "max_iter" not in params:
            rounds, network = _until_no_better(networks, _loss_on(eval_set[:_ROWS_TO_CHECK], self.n_classes))
        else:
            rounds, network = deque(networks, maxlen=1).pop()
        return network, params | {"max_iter": round(rounds * rows_a_round / size, 4)}

    def _rounds(self, rows: Batch, params: dict[str, Any], size: int) -> Iterator[Network]:
        """The averaged network after each round of `size` rows, without end."""
        start = self.init
        center, scale = (start.center, start.scale) if start else self._target_scale(rows.y)
        x = np.ascontiguousarray(rows.x.for_linear(tamed=True))
        y = rows.y if self.n_classes else ((rows.y - center) / scale).astype(np.float32)
        weight = rows.weight.astype(np.float32)
        model, learn = self._learner(params)
        layers = start and start.layers
        if start:
            learn(x[: params["batch_size"]], y[: params["batch_size"]])  # Only to make the layers.
            for layer, learned in zip(model.coefs_ + model.intercepts_, layers, strict=True):
                layer[:] = learned
        for done in count():
            chosen = np.arange(done * size, (done + 1) * size) % len(x)
            learn(x[chosen], y[chosen], sample_weight=weight[chosen])
            latest = model.coefs_ + model.intercepts_
            step = _AVERAGING_STEP if start else max(_AVERAGING_STEP, 3 / (done + 3))
            layers = [old + step * (new - old) for old, new in zip(layers or latest, latest, strict=True)]
            yield Network(layers, params["activation"], center, scale)

    def _learner(self, params: dict[str, Any]) -> tuple[Any, Callable[..., Any]]:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        setup = {name: value for name, value in params.items() if name != "max_iter"}
        # The rows come in a random order already.
        model = (MLPClassifier if self.n_classes else MLPRegressor)(
            shuffle=False, random_state=self.random_state, **setup
        )
        return model, partial(
            model.partial_fit, classes=np.arange(self.n_classes)
        ) if self.n_classes else model.partial_fit
