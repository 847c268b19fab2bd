"""Synthetic tables for the benchmarks."""

import numpy as np
import pandas as pd

LEVELS = (2, 4, 8, 16, 40, 200)


def synthetic(rows, seed=0, numbers=14):
    """`numbers` numeric and six categorical columns, and a yes/no target with curves and interactions."""
    world, random = np.random.default_rng(12345), np.random.default_rng(seed)
    x = random.normal(size=(rows, numbers)).astype(np.float32)
    logit = x[:, :8] @ world.normal(0, 0.35, 8) + 0.7 * x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.8 * (x[:, 3] > 1)
    frame = pd.DataFrame({f"x{place}": column for place, column in enumerate(x.T)})
    frame["x4"] = np.exp(frame["x4"])
    frame.loc[random.random(rows) < 0.05, "x5"] = np.nan
    for place, count in enumerate(LEVELS):
        codes = random.integers(count, size=rows)
        names = ["female", "male"] if place == 0 else [f"v{level}" for level in range(count)]
        frame["sex" if place == 0 else f"c{place}"] = pd.Categorical.from_codes(codes, names)
        logit += world.normal(0, 0.35 if place else 0, count)[codes] + (place == 1) * (codes == 0) * 0.8 * x[:, 6]
    frame["y"] = pd.Categorical.from_codes((random.logistic(size=rows) < logit - 1).astype(int), ["no", "yes"])
    return frame
