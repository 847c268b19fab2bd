"""Derived features from a frozen pretrained encoder: `mlpipe.embeddings:images` and `mlpipe.embeddings:texts`.

`model` is an id on the Hugging Face Hub, or a folder. Only weights are loaded: code in a model's files never runs.
"""

import base64
import io
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.errors import InputError

PACKAGES = ("torch", "transformers", "PIL")
_IMAGES_AT_ONCE, _TEXTS_AT_ONCE = 16, 32
_MOST_TOKENS = 512
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
"""Pillow would hand some others to outside programs."""

Vectors = list[np.ndarray | None]


def images(rows: pd.DataFrame, model: str, revision: str = "main", contract_folder: Path = Path()) -> Vectors:
    """A cell holds bytes, a path, base64 text, or Hugging Face's struct of bytes and path."""
    network, processor = _load("AutoImageProcessor", _located(model, contract_folder), revision)
    network = getattr(network, "vision_model", network)
    cells = _only_column(rows)
    vectors: Vectors = [None] * len(cells)
    for places in _batches(np.flatnonzero(cells.notna()), _IMAGES_AT_ONCE):
        opened = {place: _image(cells.iloc[place], contract_folder) for place in places}
        readable = {place: image for place, image in opened.items() if image is not None}
        for place in opened.keys() - readable.keys():
            vectors[place] = np.zeros(0, np.float32)  # No vector has this size, so the row is quarantined.
        if readable:
            pixels = processor(images=list(readable.values()), return_tensors="pt")["pixel_values"]
            for place, vector in zip(readable, _pooled(network(pixel_values=pixels)), strict=True):
                vectors[place] = vector
    return vectors


def texts(
    rows: pd.DataFrame, model: str, revision: str = "main", prefix: str = "", contract_folder: Path = Path()
) -> Vectors:
    """The mean of the tokens' vectors, scaled to length 1."""
    network, tokenizer = _load("AutoTokenizer", _located(model, contract_folder), revision)
    codes, distinct = pd.factorize(_only_column(rows).astype("str").str.strip().replace("", None))
    vectors: Vectors = [None] * (len(distinct) + 1)
    longest = min(tokenizer.model_max_length, _MOST_TOKENS)
    # Texts of like length need little padding.
    for places in _batches(np.argsort(distinct.str.len()), _TEXTS_AT_ONCE):
        batch = [prefix + text for text in distinct[places]]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        sums = (network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1).numpy()
        for place, vector in zip(places, sums, strict=True):
            vectors[place] = vector / np.linalg.norm(vector)
    return [vectors[code] for code in codes]


def _only_column(rows: pd.DataFrame) -> pd.Series:
    if rows.shape[1] != 1:
        raise InputError("an encoder reads one column. List one under `from`, and derive a feature for each.")
    return rows.iloc[:, 0]


def _batches(places: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (places[start : start + size] for start in range(0, len(places), size))


def _located(name: str, folder: Path) -> str:
    beside = folder / os.path.expanduser(name)
    return str(beside) if os.path.exists(beside) else name


@cache
def _load(preparer: str, model: str, revision: str) -> tuple[Any, Any]:
    try:
        import torch
        import transformers
    except ImportError:
        raise InputError("embeddings need PyTorch. Install it with `pip install 'mlpipe-audit[embeddings]'`.") from None
    transformers.logging.disable_progress_bar()
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    try:
        network = transformers.AutoModel.from_pretrained(model, dtype=torch.float32, **options)
        return network.eval().requires_grad_(False), getattr(transformers, preparer).from_pretrained(model, **options)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the encoder {model!r} cannot be loaded: {cause} Check its name, or give a folder.") from None


def _image(cell: Any, folder: Path) -> Any:
    """Upright and in colour; None if it cannot be read."""
    from PIL import Image, ImageOps

    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    try:
        if isinstance(cell, str):
            path = _located(cell, folder)
            cell = Path(path).read_bytes() if os.path.isfile(path) else base64.b64decode(cell)
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(cell), formats=_FORMATS))
        if image.mode.startswith("I;16"):  # Converting would clip these to white, as X-rays often are.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
        return None


def _pooled(output: Any) -> np.ndarray:
    """A transformer's first token, or the mean of a convolutional network's last map."""
    hidden = output.last_hidden_state
    return (hidden[:, 0] if hidden.ndim == 3 else hidden.mean(dim=(2, 3))).numpy().copy()
