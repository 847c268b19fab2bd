import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import mlpipe
from mlpipe.data.project import load_project
from mlpipe.model.model import load_model
from mlpipe.tasks.clustering import Clustering
from mlpipe.tasks.other_decision_rules import Clusters
from mlpipe.tracking.lookup import find_model

CENTRES = np.array([[20, 20_000, 1], [60, 20_000, 9], [40, 90_000, 5], [80, 90_000, 15]])
FEATURES = ["years", "income", "visits"]


def customers(sizes, seed=0, spread=1.0):
    """The columns' scales differ a thousandfold, and only the first kind is mostly female."""
    random = np.random.default_rng(seed)
    kind = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame(random.normal(CENTRES[kind], spread * np.array([2, 3000, 0.5])), columns=FEATURES)
    return frame.assign(sex=np.where(random.random(len(kind)) < np.where(kind == 0, 0.9, 0.3), "f", "m")), kind


def test_planted_clusters_are_found_described_and_keep_their_numbers(folder, drafted, served):
    frame, kind = customers([900, 600, 300])
    wild = frame[:3].assign(income=[1e9, 1e12, 1e15])
    drafted(pd.concat([frame, wild]), task="clustering", groups=["sex"])
    folder.path.write_text(folder.path.read_text().replace("maximum:", "max_missing: 1}  #"))
    result = folder.run()
    first = mlpipe.predict(folder.path, frame)["prediction"]
    assert (result["outcome"], result["audit"]["verdict"]) == ("promoted", "not_audited")
    assert result["rows"]["quarantined"] == 0
    assert len(result["candidates"][0]["decision"]["clusters"]) == 3
    assert adjusted_rand_score(kind, first) > 0.99
    assert served().predict(frame)["prediction"].equals(first)
    clusters = result["candidates"][0]["explanation"]["clusters"]
    described = re.match(r"low years \(mean ([\d.]+), against", clusters[first[0]]["description"])
    assert float(described[1]) == pytest.approx(20, abs=0.5)
    assert "low years" in Path(result["report"]).read_text().lower()
    make_up = result["audit"]["make_up"][first[0]]["groups"][0]
    assert (make_up["where"], make_up["share"]) == ({"sex": "f"}, pytest.approx(0.9, abs=0.06))
    assert sum(group["n"] for group in result["audit"]["groups"]) == result["split"]["rows"]["test"]

    # The order of sizes is turned over, and a new kind outnumbers them all.
    later, later_kind = customers([10, 900, 1800, 2500], seed=1)
    second = folder.add("second", later).run()
    assert second["champion"]["version"] == 2, second["reason"]
    assert (mlpipe.predict(folder.path, frame)["prediction"] == first).mean() > 0.99
    assert set(mlpipe.predict(folder.path, later[later_kind == 3])["prediction"]) == {3}


def test_inertia_over_several_blocks_is_within_a_hundredth_of_scikit_learns(folder, drafted, edit):
    frame, _ = customers([200_000, 100_000, 60_000, 40_000], spread=8)
    drafted(frame[FEATURES], task="clustering")
    edit("max_k: 12", "k: 6")
    result = folder.run()
    assert result["candidates"][0]["rows_used"] == result["split"]["rows"]["training"] > 250_000
    scaled, labels = pd.DataFrame(scale(frame[FEATURES])), mlpipe.predict(folder.path, frame)["prediction"]
    inertia = ((scaled - scaled.groupby(labels).transform("mean")) ** 2).to_numpy().sum()
    assert labels.nunique() == 6
    assert inertia <= 1.01 * KMeans(6, n_init=3, random_state=0).fit(scaled).inertia_


def test_the_three_cultivars_of_the_wine_data_are_found(folder, drafted):
    wine = load_wine(as_frame=True)
    drafted(wine.data, task="clustering")
    folder.run()
    found = mlpipe.predict(folder.path, wine.data)["prediction"]
    assert found.nunique() == 3 and adjusted_rand_score(wine.target, found) > 0.8


def test_no_stored_centre_is_a_row(folder, drafted, edit):
    frame, _ = customers([30, 30, 10])
    drafted(frame[FEATURES], task="clustering")
    edit("max_k: 12", "k: 20")
    folder.run()
    assert len(load_model(find_model(folder.project, "champion")[1]).fitted.centres) == 20
    assert mlpipe.predict(folder.path, frame)["distance"].min() > 1e-4


def test_the_number_of_a_cluster_that_is_gone_is_not_used_again():
    task = Clustering(load_project(Path(mlpipe.__file__).parents[1] / "data_contracts/segments.yaml").contract)
    rows = np.repeat([0, 10, 14], [50, 20, 200])[:, None]
    old, new = -np.abs(rows - [0.1, 10.1, 90]), -np.abs(rows - [10.1, 14.1, 0.1])
    assert task.follow(Clusters([0, 1, 2], 3), new, Clusters([4, 0, 2], 5), old) == Clusters([0, 5, 4], 6)
