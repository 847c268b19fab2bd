"""Every algorithm, by the name that a contract uses."""

from mlpipe.algorithms.apriori import APRIORI
from mlpipe.algorithms.base import Algorithm
from mlpipe.algorithms.decision_tree import DECISION_TREE
from mlpipe.algorithms.detectors import ENSEMBLE, GAUSSIAN_MIXTURE, ISOLATION_FOREST
from mlpipe.algorithms.gradient_boosting import GRADIENT_BOOSTING
from mlpipe.algorithms.kmeans import KMEANS
from mlpipe.algorithms.knn import KNN
from mlpipe.algorithms.linear import LINEAR_REGRESSION, LOGISTIC_REGRESSION
from mlpipe.algorithms.naive_bayes import NAIVE_BAYES
from mlpipe.algorithms.neural_network import NEURAL_NETWORK
from mlpipe.algorithms.policies import BOOSTED_POLICY, LINEAR_POLICY
from mlpipe.algorithms.random_forest import RANDOM_FOREST
from mlpipe.algorithms.svm import SVM

ALGORITHMS: dict[str, Algorithm] = {
    "linear_regression": LINEAR_REGRESSION,
    "logistic_regression": LOGISTIC_REGRESSION,
    "naive_bayes": NAIVE_BAYES,
    "decision_tree": DECISION_TREE,
    "random_forest": RANDOM_FOREST,
    "gradient_boosting": GRADIENT_BOOSTING,
    "svm": SVM,
    "knn": KNN,
    "neural_network": NEURAL_NETWORK,
    "kmeans": KMEANS,
    "apriori": APRIORI,
    "isolation_forest": ISOLATION_FOREST,
    "gaussian_mixture": GAUSSIAN_MIXTURE,
    "ensemble": ENSEMBLE,
    "linear_policy": LINEAR_POLICY,
    "boosted_policy": BOOSTED_POLICY,
}
