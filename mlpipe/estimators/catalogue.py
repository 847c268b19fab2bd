"""Every algorithm, by the name that a contract uses."""

from mlpipe.estimators.apriori import Apriori
from mlpipe.estimators.base import Estimator
from mlpipe.estimators.decision_tree import DecisionTree
from mlpipe.estimators.detectors import DetectorEnsemble, GaussianMixtures, IsolationForest
from mlpipe.estimators.gradient_boosting import GradientBoosting
from mlpipe.estimators.kmeans import Clusterer
from mlpipe.estimators.knn import NearestNeighbours
from mlpipe.estimators.linear import LinearRegression, LogisticRegression
from mlpipe.estimators.naive_bayes import BinnedNaiveBayes
from mlpipe.estimators.neural_network import NeuralNetwork
from mlpipe.estimators.policies import BoostedPolicy, LinearPolicy
from mlpipe.estimators.random_forest import RandomForest
from mlpipe.estimators.svm import SupportVectorMachine

ALGORITHMS: dict[str, type[Estimator]] = {
    "linear_regression": LinearRegression,
    "logistic_regression": LogisticRegression,
    "naive_bayes": BinnedNaiveBayes,
    "decision_tree": DecisionTree,
    "random_forest": RandomForest,
    "gradient_boosting": GradientBoosting,
    "svm": SupportVectorMachine,
    "knn": NearestNeighbours,
    "neural_network": NeuralNetwork,
    "kmeans": Clusterer,
    "apriori": Apriori,
    "isolation_forest": IsolationForest,
    "gaussian_mixture": GaussianMixtures,
    "ensemble": DetectorEnsemble,
    "linear_policy": LinearPolicy,
    "boosted_policy": BoostedPolicy,
}


def algorithms_for(task: str) -> tuple[str, ...]:
    return tuple(name for name, estimator in ALGORITHMS.items() if task in estimator.tasks)
