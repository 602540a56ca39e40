"""Pickles from 0.1.0 name the estimators by this path."""

from trainers.api.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
