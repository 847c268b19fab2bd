"""Every algorithm, by the name that a contract uses."""

from mlpipe.algorithms.base import Algorithm
from mlpipe.algorithms.decision_tree import DECISION_TREE
from mlpipe.algorithms.gradient_boosting import GRADIENT_BOOSTING
from mlpipe.algorithms.knn import KNN
from mlpipe.algorithms.linear import LINEAR_REGRESSION, LOGISTIC_REGRESSION
from mlpipe.algorithms.naive_bayes import NAIVE_BAYES
from mlpipe.algorithms.neural_network import NEURAL_NETWORK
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
}
