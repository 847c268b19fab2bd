"""`mlpipe export`, with ONNX Runtime alone on the other side."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from projects import CONTRACT, patients

import mlpipe
from mlpipe.errors import InputError, MlpipeError
from mlpipe.exporting import answers

QUICK = ["logistic_regression", "naive_bayes", "gradient_boosting", "blend"]


def exported(folder, frame, **options):
    """The graph's answers for the rows, and `predict`'s."""
    mlpipe.export(folder.path, folder.root / "model.onnx", **options)
    session = onnxruntime.InferenceSession(folder.root / "model.onnx")
    inputs = {
        each.name: frame[each.name].fillna("").to_numpy(object)
        if "string" in each.type
        else frame[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    found = dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))
    return pd.DataFrame(found), mlpipe.predict(folder.path, frame, **options), session


def assert_agree(found, expected):
    for name, values in found.items():
        if values.dtype == float:
            np.testing.assert_allclose(values, expected[name], atol=1e-4)
        else:
            assert list(values) == list(expected[name].astype(str))


def unequal(rows, seed):
    random = np.random.default_rng(seed)
    is_man, age = random.random(rows) < 0.5, random.uniform(20, 90, rows)
    ill = random.random(rows) < 0.15 + 0.45 * is_man
    frame = pd.DataFrame(
        {"marker": random.normal(size=rows) + 1.6 * ill, "noise": random.normal(size=rows) + 4 * is_man}
    )
    return frame.assign(sex=np.where(is_man, "male", "female"), age=age, ill=np.where(ill, "yes", "no"))


@pytest.mark.parametrize("repair", ["plug_in", "group_thresholds"])
def test_a_repaired_champion_gives_predicts_answers(folder, repair):
    fairness = {"groups": ["sex", {"column": "age", "cuts": [50]}], "repair": repair, "max_repair_cost": 0.2}
    columns = {"marker": {"type": "number", "missing_values": ["-999"]}, "noise": {"type": "number"}}
    folder.contract(fairness=fairness, columns=columns, algorithms=QUICK, reading={"missing_values": ["-888"]})
    result = folder.add("a", unequal(3000, 0)).run()
    assert result["chosen"].endswith("_repaired")
    fresh = unequal(3000, 1)
    fresh.loc[::50, "marker"], fresh.loc[1::50, "marker"], fresh.loc[2::50, "noise"] = -999, np.nan, np.inf
    fresh.loc[3::50, "sex"], fresh.loc[4::50, "age"] = None, 50
    fresh.loc[5::50, "noise"] = -888
    found, expected, _ = exported(folder, fresh)
    respelled = exported(folder, fresh.assign(sex=fresh.sex.str.upper()))
    assert all(list(each.prediction) == list(expected.prediction) for each in respelled[:2])
    assert list(found) == ["prediction", "probability"]
    assert_agree(found, expected)


def test_a_derived_feature_becomes_an_input_and_a_wrong_graph_is_not_written(folder, monkeypatch):
    derived = {"ratio": {"sql": "marker / (1 + abs(noise))", "type": "number"}}
    folder.contract(derived=derived, algorithms=["logistic_regression"]).add("a", patients(600)).run()
    fresh = patients(300, 1).assign(ratio=lambda rows: rows.marker / (1 + rows.noise.abs()))
    found, expected, session = exported(folder, fresh)
    assert_agree(found, expected)
    assert json.loads(session.get_modelmeta().custom_metadata_map["derived"]) == {"ratio": derived["ratio"]["sql"]}
    monkeypatch.setattr(answers, "SURE", 1.0)
    with pytest.raises(MlpipeError, match="nothing was written"):
        mlpipe.export(folder.path, folder.root / "wrong.onnx")
    assert not (folder.root / "wrong.onnx").exists()


def test_what_has_no_graph_is_refused_by_name(folder):
    frame = patients(400).assign(note=lambda rows: "seen today " + rows.ill)
    folder.contract(columns=CONTRACT["columns"] | {"note": {"type": "text"}}, algorithms=["naive_bayes"])
    folder.add("a", frame.assign(note=frame.note.sample(frac=1, random_state=0).to_numpy())).run()
    with pytest.raises(InputError, match="text column 'note'"):
        mlpipe.export(folder.path, folder.root / "model.onnx")
    with pytest.raises(InputError, match=r"\.onnx"):
        mlpipe.export(folder.path, folder.path)


def test_hashed_combinations_give_predicts_answers(folder):
    random = np.random.default_rng(0)
    which, ends = random.integers(1000, size=14_000), random.integers(300, size=(2, 1000)).astype(str)
    is_ill = random.logistic(size=14_000) < 3 * random.normal(size=1000)[which]
    frame = pd.DataFrame({"start": ends[0, which], "end": ends[1, which], "noise": random.normal(size=14_000)})
    columns = {"start": {"type": "category"}, "end": {"type": "category"}, "noise": {"type": "number"}}
    folder.contract(columns=columns, fairness=None, algorithms=["gradient_boosting"])
    folder.add("a", frame.assign(ill=np.where(is_ill, "yes", "no"))[:12_000]).run()
    assert_agree(*exported(folder, frame[12_000:])[:2])
    assert "Mod" in {node.op_type for node in onnx.load(folder.root / "model.onnx").graph.node}
