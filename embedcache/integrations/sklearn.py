"""Cached vectors as a scikit-learn transformer."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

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
        named = {"pool": self.pool, "layer": self.layer, "normalize": self.normalize}
        self.cache_ = Cache(self.shards, self.model, **{**named, **(self.options or {})})
        self.width_ = self.cache_.space.spec.dim * _table(X).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.cache_.encode(_table(X).ravel()).reshape(len(X), self.width_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"vector{number}" for number in range(self.width_)], object)


def _table(texts: Any) -> np.ndarray:
    table = np.asarray(texts, object)
    if table.ndim not in (1, 2):
        raise InputError(f"expected a list or columns of texts, got {table.ndim} dimensions.")
    return table if table.ndim == 2 else table[:, None]
