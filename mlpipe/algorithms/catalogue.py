"""Every algorithm, by the name that a contract uses."""

from mlpipe.algorithms.apriori import Apriori
from mlpipe.algorithms.base import Estimator
from mlpipe.algorithms.decision_tree import DecisionTree
from mlpipe.algorithms.detectors import DetectorEnsemble, GaussianMixtures, IsolationForest
from mlpipe.algorithms.gradient_boosting import GradientBoosting
from mlpipe.algorithms.kmeans import Clusterer
from mlpipe.algorithms.knn import NearestNeighbours
from mlpipe.algorithms.linear import LinearRegression, LogisticRegression
from mlpipe.algorithms.naive_bayes import BinnedNaiveBayes
from mlpipe.algorithms.neural_network import NeuralNetwork
from mlpipe.algorithms.policies import BoostedPolicy, LinearPolicy
from mlpipe.algorithms.random_forest import RandomForest
from mlpipe.algorithms.svm import SupportVectorMachine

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
