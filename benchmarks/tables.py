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


def _categories(codes, sizes):
    return {name: pd.Categorical.from_codes(codes[name], [f"v{n}" for n in range(sizes[name])]) for name in sizes}


def orders(rows, seed=0):
    """Whether an order is sent back depends on pairs of shop, product and weekday, and a little on its price."""
    world, random = np.random.default_rng(777), np.random.default_rng(seed)
    sizes = {"shop": 150, "product": 400, "weekday": 7, "courier": 20}
    codes = {name: (size * random.random(rows) ** 1.5).astype(int) for name, size in sizes.items()}
    price = random.lognormal(3, 1, rows).astype(np.float32)
    logit = 0.3 * (np.log(price) - 3) + sum(world.normal(0, 0.3, sizes[name])[codes[name]] for name in sizes)
    for one, other in (("shop", "product"), ("shop", "courier"), ("product", "weekday")):
        logit += world.normal(0, 0.45, (sizes[one], sizes[other]))[codes[one], codes[other]]
    return pd.DataFrame(_categories(codes, sizes) | {"price": price, "y": (random.logistic(size=rows) < logit - 1) * 1})


def claims(rows, seed=0):
    """Whether a claim is denied. Providers and procedures have hidden traits that multiply. Slopes vary by payer."""
    world, random = np.random.default_rng(4242), np.random.default_rng(seed)
    sizes = {"provider": 3000, "procedure": 250, "payer": 40, "state": 50, "channel": 4}
    codes = {name: (size * random.random(rows) ** 2.5).astype(int) for name, size in sizes.items()}
    codes["state"] = np.where(random.random(rows) < 0.9, codes["provider"] % 50, codes["state"])
    amount, age, delay = random.normal(size=(3, rows))
    logit = sum(world.normal(0, 0.25, sizes[name])[codes[name]] for name in sizes) + 0.3 * np.tanh(age) * (delay > 0)
    for _ in range(3):
        logit += 0.3 * world.normal(size=3000)[codes["provider"]] * world.normal(size=250)[codes["procedure"]]
    logit += world.normal(0, 0.5, 40)[codes["payer"]] * amount + world.normal(0, 0.3, 250)[codes["procedure"]] * age
    logit += world.normal(0, 0.4, (40, 50, 4))[codes["payer"], codes["state"], codes["channel"]]
    numbers = {"amount": np.exp(5 + amount), "age": (50 + 15 * age).round(), "delay": np.exp(2 + delay).round()}
    return pd.DataFrame(_categories(codes, sizes) | numbers | {"y": (random.logistic(size=rows) < logit - 1.5) * 1})
