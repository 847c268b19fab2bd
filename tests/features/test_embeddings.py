"""These download two small encoders, and need the `embeddings` extra."""

import base64
import io
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from manual import example_files, write_example

import mlpipe
from mlpipe import embeddings
from mlpipe.errors import InputError

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="the embeddings extra is not installed")

SIDES = {"triangle": 3, "square": 4, "disc": 60}


def photo(shape, camera, random):
    """In any colour, size, place and turn. The old camera's photos are grey."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (96, 96), tuple(random.integers(0, 90, 3)))
    circle, turn = (*map(int, random.integers(40, 57, 2)), int(random.integers(20, 32))), int(random.integers(360))
    ImageDraw.Draw(image).regular_polygon(circle, SIDES[shape], turn, fill=tuple(random.integers(150, 256, 3)))
    image.convert("L" if camera == "old" else "RGB").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def photos(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"shape": random.choice(list(SIDES), count), "camera": random.choice(["old", "new"], count)})
    return frame.assign(photo=[photo(*row, random) for row in frame.to_numpy()])


def test_photos_are_recognised_and_audited(folder, tmp_path):
    frame = photos(150, 0)
    frame.loc[7, "photo"] = frame.photo[7][:200]
    as_on_the_hub = frame.assign(photo=[{"bytes": cell, "path": None} for cell in frame.photo])
    result = write_example("images.md", folder).add("a", as_on_the_hub).run()
    assert result["outcome"] == "promoted" and result["test"]["metrics"]["accuracy"]["value"] >= 0.95
    assert {group["where"].get("camera") for group in result["audit"]["groups"]} >= {"old", "new"}
    quarantine = pd.read_parquet((folder.project.storage / "quarantine.parquet").url)
    assert quarantine.rules_broken.tolist() == ["photo_vector cannot be computed from this row"]

    new = photos(40, 1)
    scored = mlpipe.predict(folder.path, new)
    assert (scored.prediction == new["shape"]).mean() >= 0.95
    (folder.root / "first.jpg").write_bytes(new.photo[0])
    cells = ["first.jpg", base64.b64encode(new.photo[1]).decode(), "gone.jpg"]
    pd.DataFrame({"photo": cells}).to_csv(tmp_path / "new.csv", index=False)
    by_name = mlpipe.predict(folder.path, tmp_path / "new.csv")
    assert by_name.prediction[:2].equals(scored.prediction[:2]) and by_name.problems.isna().tolist() == [1, 1, 0]


def test_meaning_carries_over_to_words_never_seen(folder):
    starts = ["Hello,", "Hi team,", "Please help:", "Urgent:", "Good morning,", "Sorry, but", "Again", "Today", "Well"]
    topics = {
        "billing": ["my invoice is wrong", "you charged me twice", "I want a refund", "the fee is too high"],
        "delivery": ["my parcel is late", "the courier never came", "the box went missing", "shipping takes ages"],
    }
    rows = [(f"{a} {text}{b}", topic) for topic in topics for text in topics[topic] for a in starts for b in ".!"]
    folder.path.write_text(example_files("images.md")["meaning.yaml"])
    folder.add("a", pd.DataFrame(rows, columns=["message", "topic"])).run()
    unseen = pd.DataFrame({"message": ["overpriced bill, money back", "package delayed, still undelivered"]})
    assert mlpipe.predict(folder.path, unseen).prediction.tolist() == ["billing", "delivery"]


def test_an_encoder_loads_from_a_folder_and_a_text_does_not_depend_on_its_batch(tmp_path):
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    for kind in (transformers.AutoModel, transformers.AutoTokenizer):
        kind.from_pretrained(name).save_pretrained(tmp_path / "encoder")
    rows = pd.DataFrame({"text": ["short", None, "long " * 900, " "]})
    together = embeddings.texts(rows, "encoder", contract_folder=tmp_path)
    assert np.allclose(together[0], embeddings.texts(rows[:1], name)[0], atol=1e-5)
    assert [vector is None for vector in together] == [False, True, False, True]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="cannot be loaded"):
        embeddings.texts(rows, "empty", contract_folder=tmp_path)
