"""Pickles from 0.1.0 name `Scorer` by this path."""

from trainers.scorer import Scorer

__all__ = ["Scorer"]
