"""Cached vectors as a scikit-learn transformer."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from embedcache.cache import Cache
from embedcache.encoders.model import ModelName
from embedcache.errors import InputError
from embedcache.files import PathLike

__all__ = ["CacheTransformer"]


class CacheTransformer(TransformerMixin, BaseEstimator):
    """Turns texts into vectors; several columns of texts give their vectors side by side.

    `options` holds any further keywords of `Cache`. Parallel workers share the one folder.
    """

    def __init__(
        self,
        shards: PathLike | None = None,
        model: ModelName | None = None,
        *,
        pool: str | None = None,
        layer: int | None = None,
        normalize: bool | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.shards = shards
        self.model = model
        self.pool = pool
        self.layer = layer
        self.normalize = normalize
        self.options = options

    def fit(self, X: Any, y: Any = None) -> Self:
        table = self._table(X, reset=True)
        named = {"pool": self.pool, "layer": self.layer, "normalize": self.normalize}
        self.cache_ = Cache(self.shards, self.model, **{**named, **(self.options or {})})
        self.width_ = self.cache_.space.spec.dim * table.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        return self.cache_.encode(table.ravel()).reshape(len(table), self.width_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"vector{number}" for number in range(self.width_)], object)

    def _table(self, X: Any, reset: bool) -> np.ndarray:
        """The texts as rows and columns. `transform` must get the columns that `fit` got."""
        table = np.asarray(X, object)
        if table.ndim not in (1, 2):
            raise InputError(f"expected a list or columns of texts, got {table.ndim} dimensions.")
        if table.ndim == 1:
            X = table = table[:, None]
        validate_data(self, X, reset=reset, skip_check_array=True)
        return table
