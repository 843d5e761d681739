"""One class's linear SVM, trained on more negatives than fit in memory by mining the hard ones."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

_HARD, _EASY = (
    -1.0001,
    -1.2,
)  # a negative is added above the one margin, and evicted below the other
_NEW_PER_FIT = 2000


class MinedSvm:
    def __init__(self, positives: np.ndarray, c: float, seed: int) -> None:
        self.positives = positives
        self.solver = LinearSVC(
            C=c,
            loss="hinge",
            dual=True,
            intercept_scaling=10,
            class_weight={1: 2, -1: 1},
            random_state=seed,
        )
        self.negatives, self.new = [positives[:0]], 0
        # Until it has seen both kinds, it says what it has seen. No score is so low as to show.
        self.weight = np.zeros(positives.shape[1], np.float32)
        self.bias = 1.0 if len(positives) else -100.0

    def mine(self, features: np.ndarray, is_negative: np.ndarray) -> None:
        hard = features[is_negative & (features @ self.weight + self.bias > _HARD)]
        self.negatives.append(hard)
        self.new += len(hard)
        if self.new >= _NEW_PER_FIT:
            self.fit()

    def fit(self) -> None:
        if not self.new:
            return
        features = np.concatenate([self.positives, *self.negatives])
        signs = np.where(np.arange(len(features)) < len(self.positives), 1, -1)
        with warnings.catch_warnings():  # a last few digits do not matter to a detector
            warnings.simplefilter("ignore", ConvergenceWarning)
            self.solver.fit(features, signs)
        self.weight, self.bias = (
            self.solver.coef_[0].astype(np.float32),
            float(self.solver.intercept_[0]),
        )
        negatives = features[len(self.positives) :]
        self.negatives, self.new = [negatives[negatives @ self.weight + self.bias >= _EASY]], 0
