"""scikit-learn estimators (the sklearn extra)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, require
from evokm_node.kernels.text import parse_kernel
from evokm_node.machines.coding import Coding, numbered
from evokm_node.machines.linalg import choose_centres
from evokm_node.machines.lssvm import Basis, fit_reduced, solve_full
from evokm_node.tuning.api import MIN_ROWS, tune

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data


class _LSSVM(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        kernel: str = "rbf",
        C: float = 100.0,
        standardize: bool = True,
        centres: int | None = None,
    ) -> None:
        self.kernel, self.C, self.standardize, self.centres = kernel, C, standardize, centres

    def _fit(self, x: Array, targets: Array) -> None:
        """Outputs need no scaling: the solution is linear in them."""
        if not self.C > 0 or (self.centres is not None and self.centres < 1):
            raise EvokmError(f"C and centres must be positive, not {self.C} and {self.centres}")
        self.coding_ = Coding.fit(numbered("x", x.shape[1]), x, self.standardize)
        self.kernel_ = parse_kernel(str(self.kernel)).over(self.coding_.columns)
        z = self.coding_.encode(x)
        if self.centres is None:
            self.centres_, weights = z, solve_full(self.kernel_, self.C, z, targets)
        else:
            self.centres_ = z[choose_centres(self.kernel_, z, self.centres, 0.0)]
            basis = Basis(self.kernel_, self.centres_, features=False)
            weights = fit_reduced(basis, self.C, z, targets).weights
        self.dual_coef_, self.intercept_ = weights[:-1].copy(), weights[-1].copy()

    def _scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        z = self.coding_.encode(validate_data(self, X, reset=False, dtype=float))
        return np.asarray(self.kernel_(z, self.centres_) @ self.dual_coef_ + self.intercept_)


class LSSVMRegressor(MultiOutputMixin, RegressorMixin, _LSSVM):  # type: ignore[misc]
    """The full LS-SVM (equation 2.37), or with a number of `centres` the reduced one (2.43)."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> LSSVMRegressor:
        x, targets = validate_data(self, X, y, dtype=float, multi_output=True, y_numeric=True)
        self._flat = targets.ndim == 1
        self._fit(x, targets.reshape(len(x), -1).astype(float))
        return self

    def predict(self, X: ArrayLike) -> Array:
        scores = self._scores(X)
        return scores[:, 0] if self._flat else scores


class LSSVMClassifier(ClassifierMixin, _LSSVM):  # type: ignore[misc]
    """The LS-SVM on targets of ±1; one against the rest for more than two classes."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> LSSVMClassifier:
        x, labels = validate_data(self, X, y, dtype=float)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        columns = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self._fit(x, np.where(labels[:, None] == columns, 1.0, -1.0))
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        scores = self.decision_function(X)
        return np.asarray(self.classes_[scores.argmax(1) if scores.ndim > 1 else 1 * (scores > 0)])


class TunedLSSVMRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Finds its own hyperparameters, as `tune` does. `settings` holds any others of `tune`'s.

    After `fit`, `model_` is the `Model` and `cv_error_` its cross-validated error.
    """

    def __init__(
        self,
        kernel: str | None = None,
        optimizer: str = "cma",
        folds: str = "blocked",
        evaluations: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.kernel, self.optimizer, self.folds = kernel, optimizer, folds
        self.evaluations, self.random_state, self.settings = evaluations, random_state, settings

    def fit(self, X: ArrayLike, y: ArrayLike) -> TunedLSSVMRegressor:
        x, targets = validate_data(
            self, X, y, dtype=float, multi_output=True, y_numeric=True, ensure_min_samples=MIN_ROWS
        )
        own = {key: getattr(self, key) for key in ("kernel", "optimizer", "folds", "evaluations")}
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        own |= {"task": "regression", "seed": seed or 0}
        result = tune(x, targets.astype(float), **own | (self.settings or {}))
        self.model_, self.cv_error_, self._flat = result.model, result.cv_error, targets.ndim == 1
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        check_is_fitted(self)
        y, std, _ = self.model_.answer(validate_data(self, X, reset=False, dtype=float))
        y, std = (y[:, 0], std[:, 0]) if self._flat else (y, std)
        return (y, std) if return_std else y
