"""One peer, from its imports to its test scores. Run it with a Python that has that peer installed.

python benchmarks/peers.py handbuilt|lightgbm|flaml|autogluon TRAIN TEST TARGET POSITIVE [SECONDS] [GROUP]

Prints one line of JSON with the test AUC, and the seconds that it all took.
"""

import json
import os
import sys
import tempfile
import time
import warnings

EXACT_SVM_ROWS = 20_000  # It does not finish on more.
QUIET = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def lightgbm(rows, labels, unseen, seconds, group):
    """One untuned fit on all rows, with native categories."""
    import lightgbm

    kinds = {name: rows[name].astype("category").dtype for name in rows.select_dtypes(exclude="number")}
    params = {"objective": "binary", "num_leaves": 512, "verbose": -1}
    trees = lightgbm.train(params, lightgbm.Dataset(rows.astype(kinds), labels), 100)
    return {"best": trees.predict(unseen.astype(kinds))}


def flaml(rows, labels, unseen, seconds, group):
    import flaml

    search = flaml.AutoML(task="classification", metric="roc_auc", time_budget=seconds, seed=0, verbose=0)
    search.fit(rows, labels)
    return {"best": search.predict_proba(unseen)[:, 1]}


def autogluon(rows, labels, unseen, seconds, group):
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor(label="_label", eval_metric="roc_auc", verbosity=0)
    predictor.fit(rows.assign(_label=labels), presets="medium_quality", time_limit=seconds)
    return {"best": predictor.predict_proba(unseen, as_multiclass=False)}


def handbuilt(rows, labels, unseen, seconds, group):
    """Prefect, Great Expectations, Dask, scikit-learn, Fairlearn and MLflow, glued together with their defaults."""
    os.environ["PREFECT_HOME"] = os.getcwd()
    import mlflow
    from distributed import Client
    from prefect import flow
    from sklearn.model_selection import train_test_split

    categories = list(rows.select_dtypes(exclude="number"))
    rows, unseen = (frame.astype(dict.fromkeys(categories, object)) for frame in (rows, unseen))

    @flow
    def pipeline():
        validate(rows, categories)
        local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
        with Client(n_workers=2, threads_per_worker=1, **local) as client:
            [sides] = client.scatter([train_test_split(rows, labels, test_size=0.2, random_state=0)], broadcast=True)
            trained = client.gather(
                {name: client.submit(train, name, own, sides, categories, group) for name, own in estimators().items()}
            )
        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        for name, (model, auc, by_group) in trained.items():
            with mlflow.start_run(run_name=name):
                mlflow.log_metric("auc", auc)
                mlflow.log_table(by_group.reset_index(), "groups.json")
                saving = {"serialization_format": "cloudpickle", "pip_requirements": ["scikit-learn"]}
                mlflow.sklearn.log_model(model, name="model", **saving)
        winner = max(trained, key=lambda name: trained[name][1])
        return {"best": margins(trained[winner][0], unseen), "others": {name: own[0] for name, own in trained.items()}}

    found = pipeline()
    return found | {"others": lambda: {name: margins(model, unseen) for name, model in found["others"].items()}}


def estimators():
    """Slowest first, under mlpipe's names."""
    from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree

    return {
        "neural_network": neural_network.MLPClassifier(early_stopping=True),
        "random_forest": ensemble.RandomForestClassifier(),
        "svm": svm.SVC(),
        "knn": neighbors.KNeighborsClassifier(),
        "gradient_boosting": ensemble.HistGradientBoostingClassifier(),
        "decision_tree": tree.DecisionTreeClassifier(),
        "logistic_regression": linear_model.LogisticRegression(max_iter=500),
        "naive_bayes": naive_bayes.GaussianNB(),
    }


def validate(rows, categories):
    import great_expectations as gx

    rules = [
        gx.expectations.ExpectColumnValuesToBeInSet(column=name, value_set=rows[name].dropna().unique().tolist())
        if name in categories
        else gx.expectations.ExpectColumnValuesToBeBetween(column=name, min_value=-1e9, max_value=1e9)
        for name in rows
    ]
    batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(rows)
    assert batch.validate(gx.ExpectationSuite("rules", expectations=rules)).success


def train(name, estimator, sides, categories, group):
    from fairlearn import metrics
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rows, held_rows, labels, held_labels = sides
    indicators = OneHotEncoder(max_categories=100, handle_unknown="ignore", sparse_output=False)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoding = ColumnTransformer([("categories", indicators, categories)], remainder=numbers)
    taken = slice(EXACT_SVM_ROWS if name == "svm" else None)
    model = make_pipeline(encoding, estimator).fit(rows[taken], labels[taken])
    held = margins(model, held_rows)
    rates = {"sensitivity": metrics.true_positive_rate, "specificity": metrics.true_negative_rate}
    audit = metrics.MetricFrame(
        metrics=rates, y_true=held_labels, y_pred=(held > 0) * 1, sensitive_features=held_rows[group]
    )
    return model, roc_auc_score(held_labels, held), audit.by_group


def margins(model, rows):
    return (
        model.decision_function(rows) if hasattr(model, "decision_function") else model.predict_proba(rows)[:, 1] - 0.5
    )


def main(peer, train_file, test_file, target, positive, seconds=60, group="sex"):
    began = time.time()
    os.environ.update(QUIET)
    warnings.simplefilter("ignore")
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    rows, unseen = pd.read_parquet(train_file), pd.read_parquet(test_file)
    labels, truth = ((frame.pop(target).astype(str) == positive) * 1 for frame in (rows, unseen))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chdir(scratch)
        scores = {"handbuilt": handbuilt, "lightgbm": lightgbm, "flaml": flaml, "autogluon": autogluon}[peer](
            rows, labels, unseen, int(seconds), group
        )
        result = {"wall_s": time.time() - began, "auc": roc_auc_score(truth, scores["best"])}
        # Scoring the losers is for the comparison of each algorithm with its twin, and is not timed.
        twins = {name: roc_auc_score(truth, own) for name, own in scores.get("others", dict)().items()}
    print(json.dumps(result | {"algorithms": twins}))


if __name__ == "__main__":
    main(*sys.argv[1:])
