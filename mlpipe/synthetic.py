"""The demo's data: an invented screening table."""

import numpy as np
import pandas as pd

BAD_SHARE = 0.01


def screening(rows: int, seed: int = 0) -> pd.DataFrame:
    """The disease raises marker A in adults and lowers it in children, so models without interactions fail them."""
    random = np.random.default_rng(seed)
    is_child, is_ill = random.random(rows) < 0.2, random.random(rows) < 0.3
    age = np.where(is_child, random.integers(2, 18, rows), random.integers(18, 91, rows))

    def measured(mean: float | np.ndarray, spread: float, shift: float | np.ndarray) -> np.ndarray:
        """`shift` is what the disease adds, in standard deviations."""
        return (mean + spread * (random.normal(size=rows) + shift * is_ill)).round(1)

    frame = pd.DataFrame(
        {
            "patient_id": [f"SYNTHETIC-{seed}-{number:06d}" for number in range(rows)],
            "age": age,
            "sex": random.choice(["female", "male"], rows),
            "site": random.choice(["north", "south", "east", "west"], rows),
            "smoker": ~is_child & (random.random(rows) < 0.18 + 0.1 * is_ill),
            "bmi": np.where(random.random(rows) < 0.08, np.nan, measured(np.where(is_child, 19, 26), 2.5, 0.3)),
            "marker_a": measured(50, 6, np.where(is_child, -2.4, 2.2)),
            "marker_b": measured(12, 2, 0.9),
            "blood_pressure": measured(100 + age / 3, 10, 0.3),
            "disease": np.where(is_ill, "yes", "no"),
        }
    )
    mistakes = {"age": 999, "site": "nroth", "blood_pressure": 0.0, "disease": None}
    bad = random.permutation(rows)[: max(len(mistakes), int(BAD_SHARE * rows))]
    for place, (column, value) in enumerate(mistakes.items()):
        frame.loc[bad[place :: len(mistakes)], column] = value
    return frame
